"""Against a loopback server. Our table is replaced, so no public host is ever asked."""

import hashlib
import io
import multiprocessing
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

from a3b2.data import all_datasets, check_files, ensure_dataset, find_dataset, sources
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
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        return self.wfile.write(body[: len(body) // 2] if self.path.startswith("/cut/") else body)

    def log_message(self, *args):
        pass


class Server(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.files, self.requests, self.table = {}, [], {}

    def offer(self, path, body, **fields):
        self.files[path] = body
        return Source(self.url + path, f"sha256:{hashlib.sha256(body).hexdigest()}", **fields)


@pytest.fixture
def server(monkeypatch):
    with Server() as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setattr(sources, "source_table", lambda: server.table)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.delenv("A3B2_NO_DOWNLOAD", raising=False)
        monkeypatch.delenv("A3B2_MIRROR", raising=False)
        yield server
        server.shutdown()


def tarred(folder, name):
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w:gz", compresslevel=1, dereference=True) as tar:
        tar.add(folder, name, filter=lambda member: member.replace(mode=0o755, deep=False))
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
    return sorted(path.name for path in root.iterdir() if path.suffix != ".lock")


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
            "IncompleteRead": f"{server.url}/cut",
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


def test_when_all_fail_nothing_is_left_and_the_manual_route_works(server, caltech, faulty, tmp_path):
    caltech.images[:] = faulty.values()
    result = download(tmp_path)
    assert result.exit_code == 1
    assert all(why in result.output for why in faulty)
    assert contents(tmp_path) == []
    for path in map(Path, re.findall(r"save \S+ as (.+)", result.output)):
        path.write_bytes(server.files.pop(f"/{path.name}"))
    assert download(tmp_path).exit_code == 0
    assert contents(tmp_path) == ["caltech-101", "caltech-101.zip", SPLIT]
    check_files(load("caltech101", tmp_path).test)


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


def tar_of(name, **fields):
    member = tarfile.TarInfo(name).replace(**fields)
    member.type = tarfile.SYMTYPE if fields else tarfile.REGTYPE
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w") as tar:
        tar.addfile(member, io.BytesIO())
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("name", "body"),
    [
        ("a.zip", zipped({"../../../../escaped": b""})),
        ("a.tar", tar_of("../../../../escaped")),
        ("a.tar", tar_of("101_ObjectCategories", linkname="../../../..")),
    ],
    ids=["zip", "tar", "link"],
)
def test_an_archive_that_escapes_is_refused(server, caltech, tmp_path, name, body):
    caltech.images[:] = [server.offer(f"/{name}", body)]
    result = download(tmp_path / "root")
    assert (result.exit_code, "outside the destination" in result.output) == (1, True)
    assert (contents(tmp_path), contents(tmp_path / "root")) == (["root"], [])


def ensure_in_a_new_process(table, root, barrier):
    sources.source_table = lambda: table
    barrier.wait(60)
    ensure_dataset(find_dataset("caltech101"), root)


def test_two_processes_download_once(server, caltech, tmp_path):
    (tmp_path / ".caltech101.partial/staged").mkdir(parents=True)  # as a killed download leaves it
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
