"""Against a loopback server. Our table is replaced, so no public host is ever asked."""

import contextlib
import errno
import hashlib
import io
import multiprocessing
import random
import re
import shutil
import socket
import tarfile
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import msgspec
import pytest

from a3b2.data import all_datasets, archives, check_files, ensure_dataset, find_dataset, sources, transfer
from a3b2.data.download import benchmark_at
from a3b2.data.sources import Source, Sources, sources_of
from a3b2.errors import UserError
from tests.data.support import data_command, load, move

SPLIT = "split_zhou_Caltech101.json"


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append(self.path)
        body = self.server.files.get(self.path)
        if body is None:
            return self.send_error(404)
        resumed = re.fullmatch(r"bytes=(\d+)-", self.headers.get("Range", "")) if self.server.resumes else None
        start = int(resumed[1]) if resumed else 0
        self.send_response(206 if resumed else 200)
        if resumed:
            self.server.resumed_at.append(start)
            self.send_header("Content-Range", f"bytes {start}-{len(body) - 1}/{len(body)}")
        self.send_header("Content-Length", str(len(body) - start))
        self.end_headers()
        faults = self.server.faults.get(self.path)
        fault = "cut" if self.path.startswith("/cut/") else faults.pop(0) if faults else ""
        with contextlib.suppress(ConnectionError):  # the client may hang up after the headers
            self.wfile.write(body[start : len(body) // 2] if fault else body[start:])
            if fault == "silence":
                self.rfile.read()  # until the client gives up
        return None

    def log_message(self, *args):
        pass


class Server(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.files, self.requests, self.table = {}, [], {}
        self.faults, self.resumes, self.resumed_at = {}, True, []

    def offer(self, path, body, **fields):
        self.files[path] = body
        return Source(self.url + path, f"sha256:{hashlib.sha256(body).hexdigest()}", **fields)


@pytest.fixture
def server(monkeypatch):
    with Server() as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setattr(sources, "source_table", lambda: server.table)
        monkeypatch.setattr(transfer, "RETRIES", 0)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.delenv("A3B2_NO_DOWNLOAD", raising=False)
        monkeypatch.delenv("A3B2_MIRROR", raising=False)
        yield server
        server.shutdown()


def readable(member):
    member.mode = 0o755
    return member


def tarred(folder, name):
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w:gz", compresslevel=1, dereference=True) as tar:
        tar.add(folder, name, filter=readable)
    return buffer.getvalue()


def zipped(files):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for name, body in files.items():
            archive.writestr(name, body)
    return buffer.getvalue()


def publish_caltech(server, folder):
    """As its publisher packs it: an archive inside a zip, beside a Mac's leftovers."""
    inner = "101_ObjectCategories.tar.gz"
    images = tarred(folder / "101_ObjectCategories", "101_ObjectCategories")
    archive = zipped({f"__MACOSX/caltech-101/._{inner}": b"", f"caltech-101/{inner}": images})
    server.table["caltech101"] = Sources(
        gigabytes=0.14,
        images=[server.offer("/caltech-101.zip", archive, inner=inner)],
        split=[server.offer(f"/{SPLIT}", (folder / SPLIT).read_bytes())],
    )
    return server.table["caltech101"]


@pytest.fixture
def caltech(server, trees):
    return publish_caltech(server, trees / "caltech-101")


def download(root, name="caltech101"):
    return data_command("download", name, "--root", root)


def contents(root):
    return sorted(path.name for path in root.iterdir())


def assert_installed(root, name="caltech101", folder="caltech-101"):
    dataset = load(name, root)
    check_files(dataset.train_x + dataset.val + dataset.test)
    assert contents(root) == [folder]


def test_a_download_installs_coops_layout_once(server, caltech, tmp_path):
    assert download(tmp_path).exit_code == download(tmp_path).exit_code == 0
    assert_installed(tmp_path)
    assert contents(tmp_path / "caltech-101") == ["101_ObjectCategories", SPLIT]
    assert len(server.requests) == 2


@pytest.mark.slow
def test_the_real_caltech101_installs_and_passes_the_check(server, data_root, tmp_path):
    publish_caltech(server, data_root / "caltech-101")
    assert download(tmp_path).exit_code == 0
    result = data_command("check", "caltech101", "--root", tmp_path)
    assert (result.exit_code, "(the official split)" in result.output) == (0, True)


@pytest.mark.parametrize(
    ("name", "packed", "top"),
    [
        ("oxford_pets", "oxford_pets/images", "images"),
        ("stanford_cars", "stanford_cars", "stanford_cars"),
        ("stanford_cars", "stanford_cars", "."),
        ("fgvc_aircraft", "fgvc_aircraft", "fgvc-aircraft-2013b/data"),
        ("sun397", "sun397", "sun397"),
        ("eurosat", "eurosat/2750", "EuroSAT_RGB"),
        ("imagenet_sketch", "imagenet-sketch/images", "sketch"),
    ],
)
def test_each_way_of_packing_gives_coops_layout(server, trees, tmp_path, name, packed, top):
    original = benchmark_at(find_dataset(name), trees)
    server.table[name] = Sources(
        images=[server.offer("/images.tar.gz", tarred(trees / packed, top))],
        split=[server.offer(f"/{path.name}", path.read_bytes()) for path in original.folder.glob("*.json")],
    )
    assert download(tmp_path, name).exit_code == 0

    def files(folder):
        return {path.relative_to(folder) for path in folder.rglob("*") if path.name != "classnames.txt"}

    assert files(tmp_path / original.folder.name) == files(original.folder)


@pytest.fixture
def faulty(server, caltech):
    """Sources of the right archive that fail, with what the user is told."""
    good = caltech.images[0]
    server.files["/cut/caltech-101.zip"] = server.files["/caltech-101.zip"]
    server.files["/other/caltech-101.zip"] = b"<html>Sign in</html>"
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        urls = {
            "refused": f"http://127.0.0.1:{unheard.getsockname()[1]}",
            "404": f"{server.url}/gone",
            "incomplete": f"{server.url}/cut",
            "wrong checksum": f"{server.url}/other",
        }
        yield {why: msgspec.structs.replace(good, url=f"{url}/caltech-101.zip") for why, url in urls.items()}


def test_faulty_sources_are_passed_over_in_order(server, caltech, faulty, tmp_path):
    caltech.images[:0] = faulty.values()
    assert download(tmp_path).exit_code == 0
    assert_installed(tmp_path)
    assert [path.split("/")[1] for path in server.requests] == [
        SPLIT,
        "gone",
        "cut",
        "other",
        "caltech-101.zip",
    ]


def test_when_all_fail_nothing_is_installed_and_the_manual_route_works(server, caltech, faulty, tmp_path):
    caltech.images[:] = faulty.values()
    result = download(tmp_path)
    assert result.exit_code == 1
    assert all(why in result.output for why in faulty)
    assert contents(tmp_path) == [".caltech101.partial"]
    for path in map(Path, re.findall(r"save \S+ as (.+)", result.output)):
        path.write_bytes(server.files.pop(f"/{path.name}"))
    assert download(tmp_path).exit_code == 0
    assert contents(tmp_path) == ["caltech-101", "caltech-101.zip", SPLIT]
    check_files(load("caltech101", tmp_path).test)


@pytest.fixture
def large(server, caltech):
    """An archive of which half is more than the downloader holds back in memory."""
    with zipfile.ZipFile(buffer := io.BytesIO(server.files["/caltech-101.zip"]), "a") as archive:
        archive.writestr("padding", random.Random(0).randbytes(3 << 20))
    caltech.images[:] = [server.offer("/large.zip", buffer.getvalue(), inner=caltech.images[0].inner)]
    return "/large.zip"


@pytest.mark.parametrize("fault", ["cut", "silence"])
def test_a_transfer_that_stops_is_resumed(server, large, tmp_path, monkeypatch, fault):
    monkeypatch.setattr(transfer, "RETRIES", 1)
    monkeypatch.setattr(transfer, "TIMEOUT_SECONDS", (15, 2))
    server.faults[large] = [fault]
    assert download(tmp_path).exit_code == 0
    assert_installed(tmp_path)
    assert len(server.resumed_at) == 1 and server.resumed_at[0] >= 1 << 20


@pytest.mark.parametrize("resumes", [True, False])
def test_the_next_command_goes_on_where_the_server_can(server, large, tmp_path, resumes):
    server.faults[large], server.resumes = ["cut"], resumes
    assert "goes on from there" in download(tmp_path).output
    assert download(tmp_path).exit_code == 0
    assert_installed(tmp_path)
    assert (server.requests.count(f"/{SPLIT}"), len(server.resumed_at)) == (1, resumes)


def test_a_verified_archive_survives_a_failed_unpacking(server, caltech, faulty, tmp_path, monkeypatch):
    def full_disk(*files):
        raise OSError(errno.ENOSPC, "No space left on device")

    caltech.images.insert(0, faulty["404"])
    with monkeypatch.context() as patch:
        patch.setattr(archives.shutil, "copyfileobj", full_disk)
        result = download(tmp_path)
    assert (result.exit_code, "No space left" in result.output) == (1, True)
    server.requests.clear()
    assert download(tmp_path).exit_code == 0
    assert_installed(tmp_path)
    assert server.requests == []


def test_a_file_with_two_known_checksums_is_fetched_once(server, caltech, tmp_path):
    caltech.images.insert(0, msgspec.structs.replace(caltech.images[0], checksum="md5:" + "0" * 32))
    assert download(tmp_path).exit_code == 0
    assert server.requests.count("/caltech-101.zip") == 1


def test_hf_endpoint_stands_for_hugging_face(server, caltech, tmp_path, monkeypatch):
    caltech.images[0] = msgspec.structs.replace(caltech.images[0], url="https://huggingface.co/caltech-101.zip")
    monkeypatch.setenv("HF_ENDPOINT", f"{server.url}/")
    assert caltech.images[0].address == f"{server.url}/caltech-101.zip"
    assert download(tmp_path).exit_code == 0
    assert_installed(tmp_path)


def repacked(folder):
    """The images of Caltech101 as someone else might pack them."""
    images = {f"caltech-101/{path.relative_to(folder)}": path.read_bytes() for path in folder.rglob("*.jpg")}
    others = ("101_ObjectCategories/Faces_easy/1.jpg", "101_ObjectCategories/ant/._1.jpg", "split_fewshot/shot_1.pkl")
    return dict(reversed(images.items())) | {f"caltech-101/{name}": b"" for name in others}


@pytest.mark.parametrize("change", ["", "edited", "renamed", "removed"])
def test_another_packing_must_hold_the_same_images(server, caltech, trees, tmp_path, change):
    images = trees / "caltech-101/101_ObjectCategories"
    paths = sorted(path.relative_to(images).as_posix() for path in images.rglob("*.jpg"))
    listing = "".join(f"{hashlib.sha256((images / path).read_bytes()).hexdigest()}  {path}\n" for path in paths)
    files = repacked(images.parent)
    if change:
        body = files.pop(name := next(iter(files)))
        files |= {"edited": {name: body + b"\0"}, "renamed": {f"{name}.jpg": body}, "removed": {}}[change]
    source = server.offer("/caltech-101.zip", zipped(files), folder=images.name, unused=("Faces_easy",))
    checksum = f"images:{hashlib.sha256(listing.encode()).hexdigest()}"
    caltech.images.append(msgspec.structs.replace(source, checksum=checksum))
    result = download(tmp_path)
    assert (result.exit_code, "wrong checksum (images:" in result.output) == ((1, True) if change else (0, False))
    assert (tmp_path / "caltech-101").exists() != bool(change)
    assert not any(tmp_path.rglob("*.pkl"))


def test_the_checksum_of_caltech101s_images_is_that_of_the_real_ones(data_root, tmp_path):
    (archive := tmp_path / "caltech-101.zip").write_bytes(zipped(repacked(data_root / "caltech-101")))
    alternatives = sources_of("caltech101").images
    assert transfer.fetch(alternatives, tmp_path, tmp_path / "unused") == (alternatives[-1], archive)


def test_links_in_an_archive_become_copies_and_modes_are_dropped(tmp_path):
    (packed := tmp_path / "packed").mkdir()
    (packed / "file").write_text("contents")
    (packed / "file").chmod(0o4777)
    (packed / "hard").hardlink_to(packed / "file")
    (packed / "soft").symlink_to("file")
    archives.unpack(Path(shutil.make_archive(tmp_path / "a", "tar", packed)), tmp_path / "out")
    found = {path.name: (path.read_text(), path.lstat().st_mode & 0o7111) for path in (tmp_path / "out").iterdir()}
    assert found == dict.fromkeys(("file", "hard", "soft"), ("contents", 0))


def test_a_drive_source_goes_through_gdown(server, caltech, tmp_path):
    body = server.files.pop(f"/{SPLIT}")
    dead = Source(f"{server.url}/uc?id=gone", caltech.split[0].checksum, name=SPLIT, drive=True)
    caltech.split.extend([dead, server.offer("/uc?id=1", body, name=SPLIT, drive=True)])
    assert download(tmp_path).exit_code == 0
    assert_installed(tmp_path)


def test_a_mirror_is_tried_first(server, caltech, tmp_path, monkeypatch):
    server.files["/mirror/caltech-101.zip"] = server.files.pop("/caltech-101.zip")
    monkeypatch.setenv("A3B2_MIRROR", f"{server.url}/mirror/")
    assert download(tmp_path).exit_code == 0
    assert server.requests == [f"/mirror/{SPLIT}", f"/{SPLIT}", "/mirror/caltech-101.zip"]


def tar_of(name, linkname=""):
    member = tarfile.TarInfo(name)
    member.type, member.linkname = tarfile.SYMTYPE if linkname else tarfile.REGTYPE, linkname
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w") as tar:
        tar.addfile(member, io.BytesIO())
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("name", "body"),
    [
        ("a.zip", zipped({"../../../../escaped": b""})),
        ("a.tar", tar_of("../../../../escaped")),
        ("a.tar", tar_of("..\\..\\escaped")),
        ("a.tar", tar_of("101_ObjectCategories", linkname="../../../..")),
    ],
    ids=["zip", "tar", "windows", "link"],
)
def test_an_archive_that_escapes_is_refused(server, caltech, tmp_path, name, body):
    caltech.images[:] = [server.offer(f"/{name}", body)]
    result = download(tmp_path / "root")
    assert (result.exit_code, "outside the destination" in result.output) == (1, True)
    assert (contents(tmp_path), contents(tmp_path / "root")) == (["root"], [".caltech101.partial"])
    assert not any(tmp_path.rglob("*escaped"))


def ensure_in_a_new_process(table, root, barrier):
    sources.source_table = lambda: table
    barrier.wait(60)
    ensure_dataset(find_dataset("caltech101"), root)


def test_two_processes_download_once(server, caltech, tmp_path):
    (tmp_path / ".caltech101.partial/building/staged").mkdir(parents=True)  # as a killed download leaves it
    context = multiprocessing.get_context("spawn")
    arguments = (server.table, tmp_path, context.Barrier(2))
    processes = [context.Process(target=ensure_in_a_new_process, args=arguments) for _ in range(2)]
    for process in processes:
        process.start()
    for process in processes:
        process.join(60)
    assert [process.exitcode for process in processes] == [0, 0]
    assert len(server.requests) == 2
    assert_installed(tmp_path)


def test_only_the_split_is_fetched_for_images_from_elsewhere(server, caltech, copy_of):
    root = copy_of("caltech-101")
    (root / "caltech-101" / SPLIT).unlink()
    move(root, "caltech-101", "caltech101")
    assert download(root).exit_code == 0
    assert server.requests == [f"/{SPLIT}"]
    check_files(load("caltech101", root).test)


def test_an_existing_split_is_not_replaced(server, caltech, copy_of):
    root = copy_of("caltech-101")
    shutil.rmtree(root / "caltech-101/101_ObjectCategories")
    split = root / "caltech-101" / SPLIT
    split.write_text(split.read_text().replace('"apple"', '"lemon"'))
    assert download(root).exit_code == 0
    assert_installed(root)
    assert load("caltech101", root).classnames[0] == "lemon"


@pytest.mark.parametrize("reason", ["large", "forbidden", "has a folder"])
def test_a_run_does_not_download_by_itself(server, caltech, tmp_path, monkeypatch, reason):
    if reason == "large":
        server.table["caltech101"] = msgspec.structs.replace(caltech, gigabytes=1.3)
    elif reason == "forbidden":
        monkeypatch.setenv("A3B2_NO_DOWNLOAD", "1")
        assert "A3B2_NO_DOWNLOAD" in download(tmp_path).output
    else:
        (tmp_path / "caltech-101/something").mkdir(parents=True)
    with pytest.raises(UserError, match="a3b2 data download caltech101"):
        ensure_dataset(find_dataset("caltech101"), tmp_path)
    assert server.requests == []


def test_imagenet_says_where_to_register(tmp_path):
    result = download(tmp_path / "root", "imagenet")
    assert (result.exit_code, "needs a registration" in result.output) == (1, True)
    assert contents(tmp_path) == []


def test_the_docs_hold_exactly_the_source_table():
    page = (Path(__file__).parents[2] / "docs/data.md").read_text()
    listed = []
    for info in all_datasets():
        entry, benchmark = sources_of(info.id), benchmark_at(info, "data")
        assert entry.credit and entry.credit in page
        assert all(f"`{place}`" in page for place in benchmark.image_dirs)
        listed += [(info.id, source.url, source.checksum) for source in entry.images + entry.split]
    assert re.findall(r"^\| `(\w+)` \| \[[^]]+\]\((\S+)\) \| `(\S+)` \|$", page, re.MULTILINE) == listed
