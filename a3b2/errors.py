"""Errors that a user can mend. The command line prints them without a traceback."""

import difflib
import functools
import logging
from collections.abc import Collection, Iterable, Sequence


class UserError(Exception):
    """Bad input or a bad set-up. The message names the cause and, where it can, the remedy."""


def unknown(kind: str, name: str, choices: Iterable[str]) -> UserError:
    """The error for a mistyped name, with the nearest valid one."""
    by_lower = {choice.lower(): choice for choice in choices}
    nearest = difflib.get_close_matches(name.lower(), by_lower, n=1)
    if nearest:
        return UserError(f"Unknown {kind} '{name}'. Did you mean '{by_lower[nearest[0]]}'?")
    return UserError(f"Unknown {kind} '{name}'. Choose from: {some(sorted(by_lower.values()), 20)}.")


def require_known(kind: str, names: Iterable[str], known: Collection[str]) -> None:
    for name in names:
        if name not in known:
            raise unknown(kind, name, known)


def some(items: Sequence[object], limit: int = 5) -> str:
    """The first few items, and how many more there are."""
    shown = ", ".join(str(item) for item in items[:limit])
    return shown if len(items) <= limit else f"{shown} and {len(items) - limit:,} more"


@functools.cache
def warn_once(message: str) -> None:
    """For what every run of a sweep would say again."""
    logging.getLogger("a3b2").warning(message)
