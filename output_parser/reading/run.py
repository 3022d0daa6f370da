"""What the tables keep of one run, whether it came from a record or from a Dassl log."""

from pathlib import Path

import msgspec

from a3b2.records import Cost, Digests, Identity

NO_DIGESTS = Digests(weights="", split="", shots="", scored="", checkpoint="", training="")


class Run(msgspec.Struct, frozen=True, kw_only=True):
    identity: Identity
    folder: Path
    name: str = ""  # the method's display name
    state: str = "done"  # or why it has no score: unfinished, failed, damaged or stale
    accuracy: float = float("nan")
    images: int | None = None
    macro_f1: float | None = None
    calibration_error: float | None = None
    official_split: bool = True
    zero_shot: bool = False  # it scored CLIP without trained weights, so shots and seed do not matter
    footnotes: tuple[str, ...] = ()
    digests: Digests = msgspec.field(default_factory=lambda: NO_DIGESTS)
    cost: Cost | None = None  # None unless the run has a record
    device: str = ""

    @property
    def done(self) -> bool:
        return self.state == "done"

    @property
    def is_evaluation(self) -> bool:
        """Whether it scores a model that another run trained."""
        return self.identity.classes == "new" or self.identity.dataset != self.identity.trained_on

    def renamed(self, **identity: object) -> "Run":
        return msgspec.structs.replace(self, identity=msgspec.structs.replace(self.identity, **identity))


def only_tags(variant: str, *keys: str) -> str:
    """The `key=value` parts of a variant that have one of these keys."""
    return join_tags(*(tag for tag in variant.split(",") if tag.partition("=")[0] in keys))


def without_tags(variant: str, *keys: str) -> str:
    return join_tags(*(tag for tag in variant.split(",") if tag.partition("=")[0] not in keys))


def join_tags(*tags: str) -> str:
    return ",".join(tag for tag in tags if tag)
