"""Reading records and checkpoints of format 1, whose identity was one string of tags. No file is rewritten."""

import ast
import datetime
import json
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import msgspec

from a3b2.files import STORED_CHARACTERS, digest
from a3b2.identity import SHORT, Classes, Column, Identity, Protocol, Row
from a3b2.shipped import SHIPPED, own_template

# Format 1 did not write these into a folder's name.
NEW_TAGS = ("weights=", "images=", "template=")

_PLACED = ("recipe", "code", "source", "split", "sample", "splitfile")
_DEPARTURES = ("model", "epoch", "trained", "rev")


class _Identity(msgspec.Struct):
    protocol: Protocol
    method: str
    backbone: str
    recipe: str
    variant: str
    trained_on: str
    dataset: str
    classes: Classes
    shots: int
    seed: int

    def tags(self) -> list[tuple[str, str]]:
        tags = re.split(r",(?=[\w.]+=)", self.variant)  # a value may hold commas too
        return [tag.partition("=")[::2] for tag in tags if tag]

    def values(self, name: str) -> list[str]:
        return [value for key, value in self.tags() if key == name]


class _Run(msgspec.Struct):
    identity: _Identity
    settings: dict[str, Any]
    template: str = ""
    digests: dict[str, str] = {}


class _Origin(msgspec.Struct):
    identity: _Identity
    training: str
    code: str = ""


class _Header(msgspec.Struct):
    origin: _Origin | None
    config: dict[str, Any]
    weights: str
    template: str


def migrate(stored: dict[str, Any], path: Path) -> dict[str, Any]:
    """The contents of run.json, of result.json or of a checkpoint's header, as they are written now."""
    return _header(stored, path) if "origin" in stored else _run(stored, path)


def unknown_settings(format: int) -> tuple[str, ...]:
    """Format 1 did not look at the files that options name, nor at a local backbone's config."""
    return ("files", "backbone's config") if format == 1 else ()


def names_differ(format: int, stored: Identity, wanted: Identity) -> bool:
    """Format 1 kept no whole recipe, so its identities cannot be compared."""
    return format > 1 and stored != wanted


def code_digest(edited_sources: Iterable[Path]) -> str:
    """What a checkpoint of format 1 holds if it was trained with these files."""
    return digest([ast.unparse(ast.parse(file.read_bytes())) for file in edited_sources])[:STORED_CHARACTERS]


def _run(stored: dict[str, Any], path: Path) -> dict[str, Any]:
    old = msgspec.convert(stored, _Run)
    settings = {"code" if key == "plug-in code" else key: value for key, value in old.settings.items()}
    identity = _identity(old.identity, settings, old.template)
    started = datetime.datetime.fromtimestamp(path.stat().st_mtime, datetime.timezone.utc)  # the best that is known
    settings["template"] = identity.column.template
    if identity.row.shipped and old.digests and not old.digests.get("checkpoint"):  # zero-shot: the recipe is no input
        stored = stored | {"digests": old.digests | {"training": identity.row.digest}}
    return stored | {"identity": msgspec.to_builtins(identity), "settings": settings, "started": started}


def _header(stored: dict[str, Any], path: Path) -> dict[str, Any]:
    old = msgspec.convert(stored, _Header)
    if old.origin is None:
        return stored
    was, start = old.origin.identity, path.with_name("run.json")
    if start.is_file():  # the only place that says which of a user's images were used
        data = json.loads(start.read_bytes())["settings"].get("data")
    else:
        data = next(iter(was.values("splitfile")), "official" if was.dataset in SHIPPED.templates else "unknown")
    local = old.config["MODEL.BACKBONE.WEIGHTS"] or old.config["MODEL.BACKBONE.NAME"].lower() != was.backbone.lower()
    settings = old.config | {"data": data, "code": old.origin.code, "MODEL.BACKBONE.WEIGHTS": local and old.weights}
    identity = msgspec.to_builtins(_identity(was, settings, old.template))
    return stored | {"origin": {"identity": identity, "training": old.origin.training}}


def _identity(old: _Identity, settings: dict[str, Any], template: str) -> Identity:
    data = str(settings.get("data") or "official")
    split = "" if data == "official" else data[:SHORT]
    column = source = Column(
        dataset=old.dataset,
        benchmark=not split or split in old.values("splitfile"),
        split=split,
        template=own_template(old.dataset, template) if template and not settings.get("DATASET.TEMPLATE") else "",
    )
    if old.protocol == "transfer" or old.trained_on != old.dataset:
        # A target knew no more of its source than an unofficial split file, so the source's own run says no more.
        splits = [value for value in old.values("splitfile") if value != split or old.trained_on == old.dataset]
        source = Column(dataset=old.trained_on, benchmark=not old.trained_on.startswith("own-"), split="".join(splits))
    return Identity(
        protocol=old.protocol,
        row=_row(old, str(settings.get("code") or ""), str(settings.get("MODEL.BACKBONE.WEIGHTS") or "")),
        source=source,
        column=column,
        is_target=old.trained_on != old.dataset,
        classes=old.classes,
        split="val" if old.values("split") else "test",
        sample=int(next(filter(str.isdecimal, old.values("sample")), 0)),
        shots=old.shots,
        seed=old.seed,
    )


def _row(old: _Identity, code: str, weights: str) -> Row:
    shipped = ":" not in old.method and (not code or bool(old.values("code")))
    scored_with = old.values("code")[bool(shipped and code) :]  # an edited shipped method had the first such tag
    return Row(
        method=old.method,
        shipped=shipped,
        code=code,
        recipe=old.recipe,
        other_recipe=bool(old.values("recipe")),
        overrides=tuple(tag for tag in old.tags() if tag[0] not in _PLACED + _DEPARTURES),
        departures=(*(tag for tag in old.tags() if tag[0] in _DEPARTURES), *(("test.code", c) for c in scored_with)),
        backbone=old.backbone,
        weights=weights[:STORED_CHARACTERS],
    )
