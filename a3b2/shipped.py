"""What comes with a3b2, as configs/shipped.json lists it. `scripts/update_shipped.py` writes that file."""

from collections.abc import Iterable
from pathlib import Path

import msgspec

from a3b2 import configs
from a3b2.files import STORED_CHARACTERS, digest
from a3b2.task import PHOTO

SHIPPED_FILE = Path(configs.__file__).with_name("shipped.json")


class Part(msgspec.Struct, omit_defaults=True):
    digest: str
    changes: int = 0  # how often we have changed it in a way that changes results


class Shipped(msgspec.Struct):
    parts: dict[str, Part]  # source files, data files, recipes and the defaults
    templates: dict[str, str]  # by data set: the first that was shipped


SHIPPED = msgspec.json.decode(SHIPPED_FILE.read_bytes(), type=Shipped)


def is_shipped(name: str, part_digest: str) -> bool:
    return name in SHIPPED.parts and SHIPPED.parts[name].digest == part_digest


def version_of(parts: Iterable[tuple[str, str]]) -> str:
    """From the names and digests of some parts: empty if all are as shipped, and otherwise a digest of the others.

    So runs stay valid when we rewrite a file without changing its results. If we do change them, this is "v2", "v3"...
    """
    parts = list(parts)
    own = [part_digest for name, part_digest in parts if not is_shipped(name, part_digest)]
    changes = sum(SHIPPED.parts[name].changes for name, part_digest in parts if is_shipped(name, part_digest))
    if own:
        return digest([own, changes])[:STORED_CHARACTERS]
    return f"v{changes + 1}" if changes else ""


def own_template(dataset: str, template: str) -> str:
    """Empty if the data set is shipped with this template."""
    return "" if template == SHIPPED.templates.get(dataset, PHOTO) else template
