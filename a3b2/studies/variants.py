"""Planning a study's variants as ordinary sweeps."""

import dataclasses
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

from a3b2.config import require
from a3b2.files import digest
from a3b2.identity import SHORT
from a3b2.output_parser.aggregating.studies import Folders
from a3b2.runs.methods import Catalog
from a3b2.runs.naming import folder_name
from a3b2.runs.planning import Plan, make_plan
from a3b2.runs.protocols import Sweep
from a3b2.runs.run import Chain
from a3b2.studies.declaration import Study, Variant

Panels = Mapping[str, Mapping[str, Variant]]


class Planned(NamedTuple):
    plan: Plan  # with each run once
    folders: Folders


@dataclasses.dataclass(frozen=True)
class Planner:
    """A study, with what the command line adds to it."""

    study: Study
    catalog: Catalog
    sweep: Sweep
    output: Path

    def __post_init__(self) -> None:
        require(len(self.sweep.shots) == 1, "A study takes one number of shots.")
        varied = [*(variant.settings for variant in _variants(self.study.panels)), *self.study.grid.values()]
        clashes = {key.upper() for key in self.sweep.overrides} & {key.upper() for keys in varied for key in keys}
        require(not clashes, f"This study varies {', '.join(sorted(clashes))} itself.")

    def plan(self, panels: Panels) -> Planned:
        own = self.catalog.find(self.study.method)
        methods = [own, *(self.catalog.find(variant.method) for variant in _variants(self.study.panels))]
        plan, chains = Plan(), dict[Path, Chain]()
        folders: dict[str, dict[str, list[Path]]] = {title: {} for title in panels}
        for title, rows in panels.items():
            for label, variant in rows.items():
                method = self.catalog.find(variant.method)
                sweep = dataclasses.replace(
                    self.sweep,
                    overrides={**self.sweep.overrides, **variant.settings},
                    config_file=variant.config_file or (self.study.config_file if method == own else None),
                    name=variant.name,
                )
                part = make_plan([method], sweep, self.output, beside=methods)
                plan.refused += part.refused
                for chain in part.chains:
                    chains.setdefault(chain.training.folder, chain)
                folders[title][label] = [run.folder for run in part.runs]
        plan.chains = list(chains.values())
        return Planned(plan, folders)

    def folder_for(self, plan: Plan) -> Path:
        """Named after its runs, so that the same study on other data or settings overwrites nothing."""
        tag = digest(sorted(f"{run} {run.identity.row.backbone}" for run in plan.runs))[:SHORT]
        return self.output / "studies" / folder_name(self.study.name, self.sweep.protocol, tag)


def _variants(panels: Panels) -> Iterable[Variant]:
    return (variant for rows in panels.values() for variant in rows.values())
