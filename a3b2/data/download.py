"""Fetching a benchmark into a data root: checked, once, and whole or not at all."""

import os
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path

from a3b2.data.benchmark import Benchmark
from a3b2.data.catalog import DatasetInfo, class_of
from a3b2.data.sources import Source, by_hand, needed_sources, require_present, sources_of
from a3b2.errors import UserError

AUTOMATIC_GIGABYTES = 1.0


def downloads_forbidden() -> bool:
    return os.environ.get("A3B2_NO_DOWNLOAD", "") not in ("", "0")


def benchmark_at(info: DatasetInfo, root: str | Path) -> Benchmark | None:
    cls = class_of(info)
    return cls(root) if cls is not None and issubclass(cls, Benchmark) else None


def ensure_dataset(info: DatasetInfo, root: str | Path) -> None:
    """Downloads a small benchmark that has no folder yet. For any other absent one, says what to do."""
    benchmark = benchmark_at(info, root)
    if benchmark is None or not benchmark.missing():
        return
    is_small = sources_of(benchmark.id).gigabytes < AUTOMATIC_GIGABYTES
    has_folder = any(benchmark.folder.glob("*")) or benchmark.holds_images(benchmark.image_dir)
    if is_small and not has_folder and not downloads_forbidden():
        download(benchmark)
    require_present(benchmark)


def download(benchmark: Benchmark) -> None:
    """Fetches what is missing. Nothing that is already there is replaced."""
    from filelock import FileLock

    sources = sources_of(benchmark.id)
    if benchmark.missing() and needed_sources(benchmark, sources):
        benchmark.root.mkdir(parents=True, exist_ok=True)
        work = benchmark.root / f".{benchmark.id}.partial"
        with FileLock(benchmark.root / f".{benchmark.id}.lock"):
            shutil.rmtree(work, ignore_errors=True)  # left by a killed process
            try:
                # Asked again: another process may have finished while we waited.
                needed = needed_sources(benchmark, sources)
                fetched = [_fetch(alternatives, benchmark, work) for alternatives in reversed(needed)]
                _install(benchmark, fetched, work)
            finally:
                shutil.rmtree(work, ignore_errors=True)
    require_present(benchmark)


def _fetch(alternatives: Sequence[Source], benchmark: Benchmark, work: Path) -> tuple[Source, Path]:
    """The first file with the right checksum: in the data root, on the mirror, or at the source."""
    import pooch

    mirror = os.environ.get("A3B2_MIRROR", "").rstrip("/")
    places = [
        (source, f"{base}/{source.file_name}")
        for base in filter(None, (benchmark.root, mirror))
        for source in alternatives
    ]
    places += [(source, source.url) for source in alternatives]
    failures = []
    for source, place in places:
        try:
            path = _transfer(place, source, work) if "://" in place else Path(place).expanduser()
            if not path.is_file():
                continue
            algorithm, _, expected = source.checksum.partition(":")
            found = pooch.file_hash(str(path), algorithm)
            if found == expected:
                return source, path
            failures.append(f"  {place}: wrong checksum ({algorithm} {found}, not {expected})")
        except OSError as error:  # which those of requests are
            failures.append(f"  {place}: {error}")
    raise UserError("\n".join([f"Could not download {benchmark.id}:", *dict.fromkeys(failures), by_hand(benchmark)]))


def _transfer(url: str, source: Source, work: Path) -> Path:
    import gdown
    import pooch

    if downloads_forbidden():
        raise OSError("A3B2_NO_DOWNLOAD forbids downloads")
    print(f"Downloading {url}", file=sys.stderr)
    work.mkdir(exist_ok=True)
    path = work / source.file_name
    if source.drive and url == source.url:
        try:
            gdown.download(url, str(path), use_cookies=False)
        except Exception as error:  # gdown's error classes differ between its versions
            raise OSError(" ".join(str(error).split())) from error
    else:
        pooch.HTTPDownloader(progressbar=True, chunk_size=1 << 16)(url, str(path), None)
    return path


def _install(benchmark: Benchmark, fetched: Sequence[tuple[Source, Path]], work: Path) -> None:
    """Builds CoOp's layout beside its place, then renames it there."""
    from a3b2.data.archives import find_in, unpack

    staged = type(benchmark)(work / "staged")
    staged.root.mkdir(parents=True)
    # Named like the data set's folder, for an archive that has no top folder of its own.
    unpacked = work / "unpacked" / benchmark.folder.name
    loose = {path.name: path for source, path in fetched if path.name in benchmark.split_files}
    for source, path in fetched:
        if path.name not in loose:
            unpack(path, unpacked, source.inner)
    for name in benchmark.split_files:
        if not benchmark.path_of(name).is_file() and name not in loose:
            loose[name] = Path(shutil.copyfile(find_in(unpacked, {name}, Path.is_file), work / name))
    if not benchmark.holds_images(benchmark.image_dir):
        names = {Path(place).name for place in benchmark.image_dirs}
        staged.image_dir.parent.mkdir(parents=True, exist_ok=True)
        find_in(unpacked, names, benchmark.holds_images).rename(staged.image_dir)
    for name, path in loose.items():
        staged.folder.mkdir(exist_ok=True)
        shutil.copyfile(path, staged.folder / name)
    if staged.folder.exists():
        _move_in(staged.folder, benchmark.folder)


def _move_in(staged: Path, target: Path) -> None:
    if not target.exists() or (target.is_dir() and not target.is_symlink() and not any(target.iterdir())):
        staged.replace(target)
    elif staged.is_dir():
        for child in staged.iterdir():
            _move_in(child, target / child.name)
