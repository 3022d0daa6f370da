"""A method's settings for a protocol, as YAML: Dassl's keys, and a RECIPE section of our own."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from a3b2.config import CONFIGS, flatten, read_yaml
from a3b2.errors import UserError, some
from a3b2.runs.methods import Method

_CONDITIONS = ("datasets", "shots", "targets")


@dataclass(frozen=True)
class Recipe:
    name: str
    file: Path
    shipped: bool
    settings: dict[str, Any] = field(default_factory=dict)
    cases: list[dict[str, Any]] = field(default_factory=list)
    origin: str = ""  # released by the method's authors, or inferred by us
    footnotes: list[str] = field(default_factory=list)

    def for_training(self, dataset: str, shots: int) -> dict[str, Any]:
        return self._matching(
            case
            for case in self.cases
            if "targets" not in case
            and dataset in case.get("datasets", [dataset])
            and shots in case.get("shots", [shots])
        )

    def for_target(self, dataset: str) -> dict[str, Any]:
        return self._matching(case for case in self.cases if dataset in case.get("targets", ()))

    def varying_keys(self) -> set[str]:
        return set(self._matching(self.cases))

    @staticmethod
    def _matching(cases: Any) -> dict[str, Any]:
        return {key: value for case in cases for key, value in flatten(case).items() if key not in _CONDITIONS}


def find_recipe(method: Method, protocol: str, config_file: str | Path | None = None) -> Recipe:
    """The given file, or else the method's own for this protocol, or else the general one."""
    folder = (method.checkout / "configs" if method.checkout else CONFIGS) / "trainers" / method.trainer
    own = folder / f"{protocol}.yaml"
    if config_file:
        named = folder / f"{Path(config_file).name.removesuffix('.yaml')}.yaml"
        by_name = len(Path(config_file).parts) == 1 and not Path(config_file).exists() and named.exists()
        file = named if by_name else Path(config_file)
        return _read(file, shipped=not method.label and file.resolve() == own.resolve())
    if method.checkout:
        files = sorted(folder.glob("*.yaml"))
        if len(files) != 1:
            raise UserError(f"Choose {method.id}'s YAML with --config-file: {some([file.stem for file in files], 20)}")
        return _read(files[0], shipped=True)
    candidates = [
        method.file.with_suffix(".yaml"),
        *([] if method.label else [own]),
        CONFIGS / "trainers/general.yaml",
    ]
    return _read(next(filter(Path.is_file, candidates)), shipped=True)


def _read(file: Path, shipped: bool, heirs: tuple[Path, ...] = ()) -> Recipe:
    if file.resolve() in heirs:
        raise UserError(f"{file} is its own RECIPE.BASE.")
    content = read_yaml(file)
    about = content.pop("RECIPE", None) or {}
    if not isinstance(about, dict) or about.keys() - {"BASE", "ORIGIN", "FOOTNOTES", "CASES"}:
        raise UserError(f"RECIPE in {file} takes only BASE, ORIGIN, FOOTNOTES and CASES.")
    base = Recipe("", file, shipped)
    if "BASE" in about:
        base = _read(file.parent / about["BASE"], shipped, (*heirs, file.resolve()))
    return Recipe(
        name=file.stem,
        file=file,
        shipped=shipped,
        settings=base.settings | flatten(content),
        cases=about.get("CASES", base.cases),
        origin=about.get("ORIGIN", ""),
        footnotes=about.get("FOOTNOTES", base.footnotes),
    )
