"""The table of download locations, and the advice that it gives when data is absent."""

import os
import shlex
from functools import cache
from importlib import resources

import msgspec

from a3b2.data.benchmark import Benchmark
from a3b2.data.catalog import PACKAGE
from a3b2.errors import UserError, some

_HUGGING_FACE = "https://huggingface.co"


class Source(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    url: str
    checksum: str  # md5:... or sha256:... of the file, or images:... (see archives.images_checksum)
    name: str = ""  # if the address does not end in it
    inner: str = ""  # an archive inside this one
    drive: bool = False  # Google Drive, which is asked as a browser would
    folder: str = ""  # the folder that a checksum of images covers
    unused: tuple[str, ...] = ()  # folders in that one which no split uses

    @property
    def address(self) -> str:
        """`url`, or its place on the mirror of Hugging Face that HF_ENDPOINT names."""
        if not self.url.startswith(f"{_HUGGING_FACE}/"):
            return self.url
        return (os.environ.get("HF_ENDPOINT") or _HUGGING_FACE).rstrip("/") + self.url.removeprefix(_HUGGING_FACE)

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
        f"  save {needed[0].address} as {benchmark.root / needed[0].file_name}"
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
