"""What a run is: a row, a column and a draw. It follows from the run's inputs alone, never from other runs.

Tables merge only equal rows, and rank only within equal columns. A part that is as shipped is empty, and adds no tag
to the run's name. Nothing here imports torch.
"""

import re
import unicodedata
from typing import Literal

import msgspec

from a3b2.files import digest
from a3b2.papers import DEFAULT_SOURCE

SHORT = 6  # the characters of a digest that a name shows
_MAX_OWN_ID = 60  # characters

Pairs = tuple[tuple[str, str], ...]
Protocol = Literal["base2new", "fewshot", "transfer"]
Classes = Literal["all", "base", "new"]


class Row(msgspec.Struct, frozen=True, kw_only=True):
    """What is run. It is the same for every data set, number of shots and seed."""

    method: str  # an id such as "mma", or "<plug-in>:<Trainer>"
    shipped: bool = True  # whether the method comes with a3b2
    code: str = ""  # a digest of its source and of the data files that it reads; see `shipped.version_of`
    recipe: str  # the YAML file's name
    other_recipe: bool = False  # whether that is not the method's own for this protocol
    recipe_digest: str = ""  # of the whole recipe, with its settings for every data set
    overrides: Pairs = ()  # the shortest name of each key, and its value
    departures: Pairs = ()  # what no protocol would do, such as scoring an earlier epoch
    backbone: str
    weights: str = ""  # a digest, if they come from a local file

    @property
    def edited(self) -> bool:
        """Whether a shipped method's code or own recipe was changed by its user. Our own changes are numbered."""
        parts = (self.code, "" if self.other_recipe else self.recipe_digest)
        return self.shipped and any(part and not part.startswith("v") for part in parts)

    @property
    def digest(self) -> str:
        return digest(msgspec.to_builtins(self))

    @property
    def version_tags(self) -> list[str]:
        return _tags(code=self.code[:SHORT], recipe=self.recipe_digest[:SHORT], weights=self.weights[:SHORT])

    @property
    def setting_tags(self) -> list[str]:
        return [f"{name}={value}" for name, value in self.overrides + self.departures]


class Column(msgspec.Struct, frozen=True, kw_only=True):
    """What it is run on."""

    dataset: str  # an id
    benchmark: bool = True  # False for a user's own images
    split: str = ""  # a digest of the lists, the class names and any own images; empty for an official split
    template: str = ""  # the data set's own, if it is not the shipped one. `--template` is an override of the row.

    @property
    def tags(self) -> list[str]:
        template = self.template and digest([self.dataset, self.template])[:SHORT]
        return _tags(**{"splitfile" if self.benchmark else "images": self.split}, template=template)


class Identity(msgspec.Struct, frozen=True, kw_only=True):
    protocol: Protocol
    row: Row
    source: Column  # what the model was trained on
    column: Column
    is_target: bool = False  # whether those are two data sets, which can have one id if both are folders of images
    classes: Classes
    split: Literal["test", "val"] = "test"
    sample: int = 0  # how many of the split's images are scored; 0 for all
    shots: int  # -1: every training image
    seed: int

    @property
    def scoring_tags(self) -> list[str]:
        return _tags(sample=str(self.sample or ""), split="" if self.split == "test" else self.split)

    @property
    def tags(self) -> list[str]:
        """All that tells this run from the shipped method's on an official split."""
        transfers = self.protocol == "transfer" or self.is_target
        source = self.source.dataset if transfers and self.source.dataset != DEFAULT_SOURCE else ""
        data = dict.fromkeys(self.column.tags + self.source.tags)
        return [*self.row.version_tags, *self.row.setting_tags, *_tags(source=source), *self.scoring_tags, *data]


def own_id(name: str) -> str:
    """The id of a user's own images, from the name of their folder or list: `My photos` gives `own-my-photos`."""
    words = re.findall(r"\w+", unicodedata.normalize("NFC", name))
    return "-".join(["own", *words])[:_MAX_OWN_ID].lower()


def _tags(**values: str) -> list[str]:
    return [f"{name}={value}" for name, value in values.items() if value]
