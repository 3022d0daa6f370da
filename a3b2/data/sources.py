"""The table of download locations, and the advice that it gives when data is absent."""

import shlex
from functools import cache
from importlib import resources

import msgspec

from a3b2.data.benchmark import Benchmark
from a3b2.data.catalog import PACKAGE
from a3b2.errors import UserError, some


class Source(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    url: str
    checksum: str  # md5:... or sha256:...
    name: str = ""  # if the address does not end in it
    inner: str = ""  # an archive inside this one
    drive: bool = False  # Google Drive asks for a confirmation, which gdown gives

    @property
    def file_name(self) -> str:
        return self.name or self.url.rpartition("/")[2]


class Sources(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """Each list is tried in order."""

    credit: str = ""
    gigabytes: float = 0.0
    images: list[Source] = []
    split: list[Source] = []  # none if the split comes with the images
    note: str = ""


@cache
def source_table() -> dict[str, Sources]:
    text = resources.files(PACKAGE).joinpath("sources.yaml").read_bytes()
    return msgspec.yaml.decode(text, type=dict[str, Sources])


def sources_of(dataset_id: str) -> Sources:
    return source_table().get(dataset_id, Sources())


def by_hand(benchmark: Benchmark) -> str:
    """Where to put which file."""
    sources = sources_of(benchmark.id)
    steps = [
        f"  save {needed[0].url} as {benchmark.root / needed[0].file_name}"
        for needed in needed_sources(benchmark, sources)
    ]
    if steps:
        steps.insert(0, "Without a network here, first fetch the files elsewhere:")
    return "\n".join(filter(None, [*steps, sources.note]))


def needed_sources(benchmark: Benchmark, sources: Sources) -> list[list[Source]]:
    """For each file to fetch, its alternatives: the images' archive, the split file, or both."""
    lacks_images = not benchmark.holds_images(benchmark.image_dir)
    lacks_split = not all(benchmark.path_of(name).is_file() for name in benchmark.split_files)
    needs_archive = lacks_images or (lacks_split and not sources.split)
    wanted = [(sources.images, needs_archive), (sources.split, lacks_split)]
    return [alternatives for alternatives, needed in wanted if needed and alternatives]


def require_present(benchmark: Benchmark) -> None:
    missing = benchmark.missing()
    if not missing:
        return
    lines = [f"{benchmark.id} is not in the data root (set by --root or DATA). Missing: {some(missing)}"]
    if needed_sources(benchmark, sources_of(benchmark.id)):
        lines.append(f"Run: a3b2 data download {benchmark.id} --root {shlex.quote(str(benchmark.root))}")
    raise UserError("\n".join([*lines, by_hand(benchmark)]).rstrip())
