"""What one log of Dassl says: the arguments and config that CoOp's train.py prints, and the result."""

import re
import sys
from collections.abc import Collection, Iterable
from functools import cache, cached_property
from pathlib import Path

from a3b2.files import digest

LOG_NAME = re.compile(r"log\.txt(-[\d-]+)?")  # a rerun's log has a time stamp, so the newest sorts last
TRAINING_END = re.compile(r"Finish(?:ed)? training[ \t]*$", re.MULTILINE)
TEST_START = re.compile(r"=> result[ \t]*$", re.MULTILINE)

_CONFIG_START = re.compile(r"\n[A-Z][A-Z_]*:[ \t]*\n  [A-Z]")
_CONFIG_END = re.compile(r"\n(?![A-Z][A-Z\d_]*:|  )")
_NO_EFFECT = re.compile(
    r"\n *(?:OUTPUT_DIR|RESUME|SEED|ROOT|VERBOSE|USE_CUDA|DEVICE|GPU\w*|NUM_WORKERS|(?:PRINT|CHECKPOINT)_FREQ"
    r"|PER_CLASS_RESULT|COMPUTE_CMAT|TEST:\n    BATCH_SIZE):.*"
)
_SPLIT = re.compile(r"(?:Evaluate on the \*|Do evaluation on )(val|test)\*? set")  # Dassl's wordings, new and old


class Log:
    def __init__(self, path: Path, text: str) -> None:
        self.path, self.text = path, text
        self._starts: dict[re.Pattern[str], re.Match[str] | None] = {}

    @cached_property
    def _header(self) -> tuple[str, str]:
        """The printed arguments, and the printed config. Some repositories print neither."""
        text = f"\n{self.text}"
        start = _CONFIG_START.search(text, max(text.find("** Config **"), 0))
        if not start:
            return text, ""
        end = _CONFIG_END.search(text, start.end())
        return text[: start.start() + 1], text[start.start() : end.start() if end else None] + "\n"

    def argument(self, name: str) -> str | None:
        """None if it is not printed."""
        found = re.search(rf"\n{name}:(.*)", self._header[0])
        return found and found[1].strip()

    def setting(self, dotted_key: str) -> str:
        block, value = self._header[1], ""
        for pattern in _key_patterns(dotted_key):
            found = pattern.search(block)
            if not found:
                return ""
            value, block = found.groups()
        return value.strip()

    def message(self, pattern: str) -> str:
        found = re.search(pattern, self.text)
        return found[1].strip() if found else ""

    def settings(self) -> str:
        """The printed settings that can change a result. Each seed may load files of its own."""
        return sys.intern(re.sub(r"seed_?\d+", "seed", _NO_EFFECT.sub("", self._header[1])))

    def percentages(self, keyword: str, after: re.Pattern[str]) -> list[re.Match[str]]:
        """Each `* keyword: 12.3%` that follows the line `after`."""
        if after not in self._starts:
            self._starts[after] = after.search(self.text)
        start = self._starts[after]
        line = re.compile(rf"\* {re.escape(keyword)}: (\d{{1,3}}(?:\.\d+)?(?:[eE][+-]?\d{{1,2}})?)%")
        return list(line.finditer(self.text, start.start())) if start else []

    def percentage(self, keyword: str, after: re.Pattern[str]) -> float | None:
        """The last of them, as CoOp's parser reads it."""
        found = self.percentages(keyword, after)
        return float(found[-1][1]) if found else None

    def split_of(self, result: re.Match[str] | None) -> str:
        """Dassl scores the test split if there is no validation split, so its message outranks the config."""
        if result:
            earlier_result = self.text.rfind("* accuracy:", 0, result.start())
            start = max(self.text.rfind(words, 0, result.start()) for words in ("Evaluate on", "Do evaluation"))
            if start > earlier_result and (said := _SPLIT.match(self.text, start)):
                return said[1]
        return self.setting("TEST.SPLIT")


@cache
def _key_patterns(dotted_key: str) -> list[re.Pattern[str]]:
    """For each level of a key: its value, and the lines that are indented below it."""
    levels = [("  " * depth, key) for depth, key in enumerate(dotted_key.split("."))]
    return [re.compile(rf"\n{indent}{key}:(.*)((?:\n{indent}  .*)*)") for indent, key in levels]


def settings_digests(seeds: Collection[str], trainer: str) -> dict[str, str]:
    """By the settings of each seed of a cell. Another trainer's options may have been added between two of them."""
    nodes = {settings: {node[1]: node[0] for node in _trainer_nodes(settings)} for settings in seeds}
    digests = {}
    for settings, own in nodes.items():
        kept = settings
        for name, text in own.items():
            if name != trainer.upper() and not all(name in others for others in nodes.values()):
                kept = kept.replace(text, "")
        digests[settings] = digest(kept)
    return digests


def _trainer_nodes(settings: str) -> Iterable[re.Match[str]]:
    block = re.search(r"\nTRAINER:((?:\n  .*)*)", settings)
    return re.finditer(r"\n  (\w+):(?:\n    .*)+", block[1] if block else "")


def logs_newest_first(folder: Path, files: Iterable[str]) -> list[Log]:
    paths = [folder / name for name in sorted(files, reverse=True) if LOG_NAME.fullmatch(name)]
    return [Log(path, path.read_text(encoding="utf-8-sig", errors="replace")) for path in paths]
