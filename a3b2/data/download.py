"""Fetching a benchmark into a data root: checked, once, and whole or not at all."""

import shutil
from collections.abc import Sequence
from pathlib import Path

from a3b2.data.benchmark import Benchmark
from a3b2.data.catalog import DatasetInfo, class_of
from a3b2.data.sources import Source, by_hand, needed_sources, require_present, sources_of
from a3b2.data.transfer import Unavailable, downloads_forbidden, fetch
from a3b2.errors import UserError
from a3b2.locks import locked

AUTOMATIC_GIGABYTES = 1.0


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
    if benchmark.missing() and needed_sources(benchmark, sources_of(benchmark.id)):
        with locked(benchmark.root / f".{benchmark.id}.lease", f"downloading {benchmark.id}"):
            _fetch_and_install(benchmark)
    require_present(benchmark)


def _fetch_and_install(benchmark: Benchmark) -> None:
    """What was transferred is kept until it is installed, so that a second attempt goes on from there."""
    work = benchmark.root / f".{benchmark.id}.partial"
    store, building = work / "transfers", work / "building"
    shutil.rmtree(building, ignore_errors=True)  # left by a killed process
    # Asked again: another process may have finished while we waited.
    needed = needed_sources(benchmark, sources_of(benchmark.id))
    try:
        fetched = [fetch(alternatives, benchmark.root, store) for alternatives in reversed(needed)]
        _install(benchmark, fetched, building)
    except (Unavailable, UserError, OSError) as error:
        cause = f"Could not download {benchmark.id}:\n{error}\n{by_hand(benchmark)}"
        if not isinstance(error, Unavailable):
            cause = f"Could not install {benchmark.id}: {error}"
        if any(path.stat().st_size for path in store.glob("*/*")):
            cause += f"\nWhat was downloaded is kept in {work}, and the same command goes on from there."
        else:
            shutil.rmtree(work, ignore_errors=True)
        raise UserError(cause) from None
    finally:
        shutil.rmtree(building, ignore_errors=True)
    shutil.rmtree(work, ignore_errors=True)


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
