"""open_clip's tokenizer and tables, without importing the whole package.

Its `__init__` imports every model, and with them timm, torchvision and torch's compiler: more than torch itself takes.
"""

import functools
import importlib
import importlib.util
import json
import sys
from pathlib import Path
from types import ModuleType
from typing import Any

_ALIAS = "_open_clip_parts"  # a second name for its folder, so that `import open_clip` is not affected


@functools.cache
def _folder() -> Path:
    spec = importlib.util.find_spec("open_clip")
    if spec is None or spec.origin is None:
        raise ModuleNotFoundError("No module named 'open_clip'", name="open_clip")
    return Path(spec.origin).parent


def open_clip_module(name: str) -> ModuleType:
    if _ALIAS not in sys.modules:
        sys.modules[_ALIAS] = package = ModuleType(_ALIAS)
        package.__path__ = [str(_folder())]
    return importlib.import_module(f"{_ALIAS}.{name}")


@functools.cache
def _config_files() -> dict[str, Path]:
    return {path.stem: path for path in (_folder() / "model_configs").glob("*.json")}


def shipped_config(architecture: str) -> dict[str, Any] | None:
    paths = _config_files()
    return json.loads(paths[architecture].read_bytes()) if architecture in paths else None
