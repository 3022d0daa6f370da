"""Getting one checked file from the first of its sources that has it."""

import os
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path

import a3b2
from a3b2.data.sources import Source
from a3b2.files import STORED_CHARACTERS, digest, hash_file

RETRIES = 5  # of a broken or silent connection, each going on from the last byte
TIMEOUT_SECONDS = (15, 60)  # to connect, and between two bytes


class Unavailable(Exception):
    """Says, a line for each place, why it did not give the file."""


def downloads_forbidden() -> bool:
    return os.environ.get("A3B2_NO_DOWNLOAD", "") not in ("", "0")


def fetch(alternatives: Sequence[Source], root: Path, store: Path) -> tuple[Source, Path]:
    """Looks in the data root, on the mirror, and at the sources. Transfers, whole or not, are kept in `store`."""
    mirror = os.environ.get("A3B2_MIRROR", "").rstrip("/")
    places = [(f"{base}/{one.file_name}", one) for base in filter(None, (root, mirror)) for one in alternatives]
    accepted: dict[str, list[Source]] = {}  # a place is asked once, however many checksums it may have
    for place, source in [*places, *((one.address, one) for one in alternatives)]:
        accepted.setdefault(place, []).append(source)

    def path_of(place: str) -> Path:
        if "://" not in place:
            return Path(place).expanduser()
        return store / digest(place)[:STORED_CHARACTERS] / accepted[place][0].file_name

    failures = []
    for place in sorted(accepted, key=lambda place: not path_of(place).is_file()):
        path, is_remote = path_of(place), "://" in place
        try:
            if is_remote and not path.is_file():
                _transfer(place, path, as_browser=accepted[place][0].drive)
            if not path.is_file():
                continue
            for source in accepted[place]:
                if (found := _checksum(path, source)) == source.checksum:
                    return source, path
                failures.append(f"  {place}: wrong checksum ({found}, not {source.checksum})")
            if is_remote:
                path.unlink()
        except OSError as error:  # which those of requests are
            failures.append(f"  {place}: {error}")
    raise Unavailable("\n".join(failures))


def _transfer(url: str, path: Path, as_browser: bool) -> None:
    import gdown

    if downloads_forbidden():
        raise OSError("A3B2_NO_DOWNLOAD forbids downloads")
    print(f"Downloading {url}", file=sys.stderr)
    is_resumed = path.parent.is_dir() and any(part.stat().st_size for part in path.parent.iterdir())
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        gdown.download(
            url,
            str(path),
            resume=True,
            retries=RETRIES,
            timeout=TIMEOUT_SECONDS,
            use_cookies=False,
            user_agent=None if as_browser else f"a3b2/{a3b2.__version__}",
            log_messages={"start": "", "output": ""},
        )
    except gdown.exceptions.DownloadError as error:
        if "requested byte range" not in str(error):  # gdown has no class for this error
            raise OSError(" ".join(str(error).split())) from error
        shutil.rmtree(path.parent)  # this server can only start again
        if not is_resumed:
            raise OSError("the transfer broke off, and the server cannot resume it") from error
        _transfer(url, path, as_browser)


def _checksum(path: Path, source: Source) -> str:
    from a3b2.data.archives import images_checksum

    algorithm = source.checksum.partition(":")[0]
    if algorithm == "images":
        return f"images:{images_checksum(path, source.folder, source.unused)}"
    return f"{algorithm}:{hash_file(path, algorithm)}"
