"""A method's settings for a protocol, as YAML: Dassl's keys, and a RECIPE section of our own."""

import functools
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

import msgspec

from a3b2.config import flatten, read_yaml
from a3b2.data import find_dataset
from a3b2.errors import UserError


class _About(msgspec.Struct, rename="upper", forbid_unknown_fields=True):
    base: str = ""
    origin: Literal["", "released", "inferred"] = ""
    footnotes: list[str] | None = None
    cases: list[dict[str, Any]] | None = None


class Case(msgspec.Struct):
    """Settings that hold for some data sets or shots in training, or for some targets of a transfer."""

    settings: dict[str, Any]
    datasets: list[str] = []
    shots: list[int] = []
    targets: list[str] = []


@dataclass(frozen=True)
class Recipe:
    file: Path
    own: bool = False  # whether the method would use it without --config-file
    varies_all: bool = False  # whether any key may differ by data set, and not only those of the cases
    settings: dict[str, Any] = field(default_factory=dict)
    cases: list[Case] = field(default_factory=list)
    origin: str = ""  # released by the method's authors, or inferred by us
    footnotes: list[str] = field(default_factory=list)

    def for_training(self, dataset: str, shots: int) -> dict[str, Any]:
        return _joined(
            case
            for case in self.cases
            if not case.targets and dataset in (case.datasets or [dataset]) and shots in (case.shots or [shots])
        )

    def for_target(self, dataset: str) -> dict[str, Any]:
        return _joined(case for case in self.cases if dataset in case.targets)

    def varies(self, key: str) -> bool:
        return self.varies_all or key.upper() in map(str.upper, _joined(self.cases))

    def with_options_of(self, other: "Recipe") -> "Recipe":
        def options(settings: dict[str, Any]) -> dict[str, Any]:
            return {key: value for key, value in settings.items() if key.startswith("TRAINER.")}

        cases = [msgspec.structs.replace(case, settings=options(case.settings)) for case in other.cases]
        return replace(self, settings=self.settings | options(other.settings), cases=cases, footnotes=other.footnotes)


def _joined(cases: Iterable[Case]) -> dict[str, Any]:
    return {key: value for case in cases for key, value in case.settings.items()}


def read_recipe(config_file: str | Path | None, folder: Path, own: Path | None) -> Recipe:
    """`config_file` is a path, or a name in `folder`. Without it, the method's `own` file is read."""
    file = Path(config_file or str(own))
    named = folder / f"{file.name.removesuffix('.yaml')}.yaml"
    if len(file.parts) == 1 and not file.exists() and named.exists():
        file = named
    return replace(_read(file), own=own is not None and file.resolve() == own.resolve())


def _read(file: Path, heirs: tuple[Path, ...] = ()) -> Recipe:
    if file.resolve() in heirs:
        raise UserError(f"{file} is its own RECIPE.BASE.")
    content = read_yaml(file)
    try:
        about = msgspec.convert(content.pop("RECIPE", None) or {}, _About)
        cases = [_case(entry) for entry in about.cases or ()]
    except (msgspec.ValidationError, UserError) as error:
        raise UserError(f"In the RECIPE section of {file}: {error}") from None
    base = _read(file.parent / about.base, (*heirs, file.resolve())) if about.base else Recipe(file)
    return Recipe(
        file=file,
        settings=base.settings | flatten(content),
        cases=base.cases if about.cases is None else cases,
        origin=about.origin,
        footnotes=base.footnotes if about.footnotes is None else about.footnotes,
    )


def _case(entry: dict[str, Any]) -> Case:
    conditions: dict[str, Any] = {name: entry.pop(name) for name in ("datasets", "shots", "targets") if name in entry}
    case = msgspec.convert({**conditions, "settings": flatten(entry)}, Case)
    case.datasets, case.targets = ([_dataset_id(name) for name in names] for names in (case.datasets, case.targets))
    return case


@functools.cache
def _dataset_id(name: str) -> str:
    return name if name.startswith("own-") else find_dataset(name).id
