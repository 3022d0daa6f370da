"""Studies: variants declared in configs/studies/, planned as ordinary sweeps."""

import dataclasses
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from a3b2.config import CONFIGS, flatten, read_yaml, require, require_choice
from a3b2.runs.methods import find_methods
from a3b2.runs.planning import Plan, make_plan
from a3b2.runs.protocols import Sweep
from a3b2.runs.run import Chain

STUDIES = sorted(path.stem for path in (CONFIGS / "studies").glob("*.yaml"))


@dataclass(frozen=True)
class Variant:
    method: str
    settings: dict[str, Any]


@dataclass(frozen=True)
class Study:
    panels: dict[str, dict[str, Variant]]  # by title, then by row label
    split: str | None
    analysis: str | None


def read_study(name: str) -> Study:
    require_choice("study", name, STUDIES)
    content = read_yaml(CONFIGS / "studies" / f"{name}.yaml")
    panels = content.get("panels", {})
    for title, swept in content.get("sweeps", {}).items():
        panels[title] = {str(value): {key: value} for key, values in swept.items() for value in values}

    def variant(row: dict[str, Any]) -> Variant:
        return Variant(row.pop("method", content["method"]), flatten(row))

    variants = {title: {label: variant(row) for label, row in rows.items()} for title, rows in panels.items()}
    return Study(variants, content.get("split"), content.get("analysis"))


def plan_study(study: Study, sweep: Sweep, output: Path) -> tuple[Plan, dict[str, dict[str, list[Path]]]]:
    """The runs, each once, and their folders by panel and row."""
    catalog, plan = find_methods(), Plan()
    variants = [variant for rows in study.panels.values() for variant in rows.values()]
    clashes = {key.upper() for key in sweep.overrides} & {key.upper() for v in variants for key in v.settings}
    require(not clashes, f"This study varies {', '.join(sorted(clashes))} itself.")
    methods = [catalog.find(variant.method) for variant in variants]
    chains: dict[Path, Chain] = {}
    folders: dict[str, dict[str, list[Path]]] = {title: {} for title in study.panels}
    for title, rows in study.panels.items():
        for label, variant in rows.items():
            varied = dataclasses.replace(sweep, overrides={**sweep.overrides, **variant.settings})
            part = make_plan([catalog.find(variant.method)], varied, output, beside=methods)
            plan.refused += part.refused
            chains.update((chain.training.folder, chain) for chain in part.chains)
            folders[title][label] = [run.folder for run in part.runs]
    plan.chains = list(chains.values())
    return plan, folders
