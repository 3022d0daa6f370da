"""A search over a grid: every point is scored on validation, and only the chosen one on the test split."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from a3b2.config import flatten, require
from a3b2.errors import some
from a3b2.output_parser import names
from a3b2.output_parser.aggregating.naming import AVERAGE
from a3b2.output_parser.aggregating.studies import StudyRuns, panels_of
from a3b2.runs.planning import Plan
from a3b2.runs.settings import of_row
from a3b2.studies.declaration import Settings, Variant
from a3b2.studies.recipe_file import write_recipe
from a3b2.studies.variants import Planned, Planner

SEARCH, CHOSEN = "Search", "Chosen"  # the titles of its panels
_BACKBONE_KEYS = ("MODEL.BACKBONE.NAME", "MODEL.BACKBONE.WEIGHTS")


class Choice(NamedTuple):
    label: str
    account: str  # how it was made, in words


@dataclass(frozen=True)
class Search:
    planner: Planner
    validation: Planned
    without_validation: list[str]  # data sets that take no part in the choice

    @property
    def runs(self) -> StudyRuns:
        return StudyRuns(self.validation.folders, self.planner.sweep.protocol, _on_seen_classes(self.planner))

    @property
    def footnote(self) -> str:
        """For the tables of the winner's runs. One that mentions labels is shown even without notes."""
        if self.planner.sweep.protocol == "fewshot":
            return "Its settings were chosen on the validation split."
        if _on_seen_classes(self.planner):
            return "Its settings were chosen on validation images of the training classes only."
        return "Its settings were chosen with validation labels of the novel classes."

    def choose(self) -> Choice:
        """The best mean over data sets and seeds, as the table shows it. Of equals, the first in the file."""
        ((_, board),), _ = panels_of(self.runs)
        metric = board.metrics[-1]
        means = {row.method: row.stats[AVERAGE, metric].mean for row in board.rows}
        best, *ties = [label for label, mean in means.items() if max(means.values()) - mean < 1e-9]
        over = f"{names.counted(len(board.averaged), 'data set')} and {names.counted(len(board.rows[0].seeds), 'seed')}"
        account = [f"Chosen: {best}, with {names.METRICS[metric]} {means[best]:.2f} on validation, over {over}."]
        if ties:
            account.append(f"It ties with {some(ties)}, and comes first in the grid.")
        if self.planner.sweep.protocol == "base2new" and not board.base_only:
            account.append("The choice saw novel-class labels. To choose without them, add --choose-on base.")
        elif self.planner.sweep.protocol != "fewshot":
            account.append("The choice saw no novel-class labels.")
        if self.without_validation:
            account.append(f"For lack of a validation split, it left out {some(self.without_validation)}.")
        return Choice(best, "\n".join(account))

    def write_recipe(self, choice: Choice, file: Path) -> Settings:
        """The method's whole recipe, with the chosen point and the settings of the command line.

        Returns the pairs to give beside it: a repository's train.py may replace any value of a YAML, but no pair.
        """
        folder = self.validation.folders[SEARCH][choice.label][0]
        run = next(run for run in self.validation.plan.runs if run.folder == folder)
        resolved = flatten(run.cfg)
        typed = (*self.planner.sweep.overrides, *self.planner.study.grid[choice.label])
        given = {key.upper().replace("-", "_") for key in typed}
        kept = of_row(resolved) | {key: resolved[key] for key in _BACKBONE_KEYS}
        chosen = {key: value for key, value in kept.items() if key.upper() in given}
        recipe = run.method.recipe(run.request.protocol, run.request.config_file)
        # A repository's train.py refuses a YAML with one of its flags, or with a key that it does not declare.
        only_as_pairs = run.added_keys if recipe.varies_all else []
        in_yaml = {key: value for key, value in chosen.items() if key not in only_as_pairs}
        write_recipe(file, recipe, in_yaml, self.footnote, choice.account)
        return of_row(chosen) if recipe.varies_all else {}

    def plan_test(self, choice: Choice, recipe: Path, name: str | None) -> Planned:
        """The winner and, starting from it, the study's panels. Its runs find the checkpoints that were validated."""
        planner, study = self.planner, self.planner.study
        point, own = study.grid[choice.label], planner.catalog.find(study.method)

        def from_winner(variant: Variant) -> Variant:
            inherits = planner.catalog.find(variant.method) == own and not variant.config_file
            return replace(variant, settings=point | variant.settings, config_file=recipe) if inherits else variant

        winner = {choice.label: Variant(point, study.method, recipe, name)}
        panels = {title: {label: from_winner(v) for label, v in rows.items()} for title, rows in study.panels.items()}
        return planner.plan({CHOSEN: winner} | panels)


def plan_search(planner: Planner) -> Search:
    """Everything that would stop the search, or the test after it, is refused here, before any work."""
    study, sweep = planner.study, planner.sweep
    points = {label: Variant(point, study.method) for label, point in study.grid.items()}
    keys = next(iter(study.grid.values()))
    fixed = [key for key in keys if key not in of_row(keys)]
    require(not fixed, f"A grid cannot vary {some(fixed)}: it compares settings on one backbone and one task.")
    require(CHOSEN not in study.panels, f"Beside a grid, no panel can be called {CHOSEN}.")

    first = _whole(planner.plan({"": dict([next(iter(points.items()))])} | study.panels).plan)
    trainings = {chain.training.request.dataset: chain.training.has_validation for chain in first.chains}
    lacking = [dataset.id for dataset, has_validation in trainings.items() if not has_validation]
    require(
        len(lacking) < len(trainings),
        f'A grid chooses on validation, but there is no validation split of {some(lacking)}. ImageNet\'s "val" is its '
        "test split. Choose on other data sets, and give the recipe that this writes to `a3b2 run`.",
    )
    overrides = {key: value for key, value in sweep.overrides.items() if key.upper() != "TEST.SPLIT"}
    on_validation = replace(
        sweep,
        overrides=overrides | {"TEST.SPLIT": "val"},
        datasets=[dataset.spec for dataset, has_validation in trainings.items() if has_validation],
        stage="train" if _on_seen_classes(planner) else "all",
    )
    validation = replace(planner, sweep=on_validation).plan({SEARCH: points})
    require(
        all(run.cfg.TEST.FINAL_MODEL != "best_val" for run in _whole(validation.plan).runs),
        "With best_val, each point would choose its epoch on the images that the grid scores. "
        "Add TEST.FINAL_MODEL last_step, and put OPTIM.MAX_EPOCH into the grid.",
    )
    return Search(planner, validation, lacking)


def _on_seen_classes(planner: Planner) -> bool:
    """A transfer is always chosen on its source, since its targets are meant to be unseen."""
    return planner.sweep.protocol != "base2new" or planner.study.choose_on == "base"


def _whole(plan: Plan) -> Plan:
    require(not plan.refused, "\n".join(plan.refused))
    return plan
