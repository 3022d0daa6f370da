"""The software and hardware that a result came from."""

import functools
import importlib.metadata
import json
import platform
import subprocess
from pathlib import Path

import torch

import a3b2
from a3b2.engine.hardware import describe

_PACKAGES = ("torch", "torchvision", "open_clip_torch", "pillow", "numpy")


def environment(device: torch.device) -> dict[str, str]:
    return {**_software(), "device": describe(device)}


@functools.cache
def _software() -> dict[str, str]:
    versions = {name: importlib.metadata.version(name) for name in _PACKAGES}
    return {"a3b2": a3b2.__version__, "commit": _commit(), "python": platform.python_version(), **versions}


def _commit() -> str:
    """Of a checkout, or of the repository that pip installed from. Empty if it is not known."""
    root = Path(a3b2.__file__).parent.parent
    try:
        if (root / ".git").exists():
            command = ["git", "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
            return subprocess.run(command, cwd=root, capture_output=True, text=True).stdout.strip()
        source = json.loads(importlib.metadata.distribution("a3b2").read_text("direct_url.json") or "{}")
        return source.get("vcs_info", {}).get("commit_id", "")
    except (OSError, importlib.metadata.PackageNotFoundError):
        return ""
