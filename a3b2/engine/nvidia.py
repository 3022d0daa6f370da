"""Finding out that this torch cannot use the machine's NVIDIA GPU, and which build of torch can."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from typing import NamedTuple

import torch

from a3b2.errors import UserError

# The oldest driver for each major version of CUDA, from NVIDIA's "Minor Version Compatibility".
_OLDEST_DRIVER = {11: 450, 12: 525, 13: 580}


class _Build(NamedTuple):
    tag: str  # pip takes the newest torch that PyTorch has published under it
    cuda: int
    capabilities: range  # 70 stands for 7.0


_BUILDS = (  # the first that fits is advised
    _Build("cu130", 13, range(75, 130)),
    _Build("cu126", 12, range(50, 100)),
    _Build("cu128", 12, range(75, 130)),
    _Build("cu118", 11, range(50, 100)),
)


def require_no_idle_gpu() -> None:
    """For when torch finds no GPU. Raises if the driver knows one that the user has not hidden."""
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1", "NoDevFiles"):  # the last is Slurm's word for none
        return
    names = _ask_driver("name")
    if not names:
        return
    driver = _driver()
    if not torch.version.cuda:
        raise _unusable(names[0], "it was built without CUDA", _install_advice(_capabilities()))
    needed = _OLDEST_DRIVER.get(int(torch.version.cuda.partition(".")[0]), 0)
    if driver < needed:
        cause = f"it needs driver {needed}, and the machine has {driver}"
        raise _unusable(names[0], cause, _install_advice(_capabilities()))
    try:
        torch.cuda.init()
    except RuntimeError as error:
        advice = "To use the GPU, check CUDA_VISIBLE_DEVICES and the driver's installation."
        raise _unusable(names[0], f"CUDA does not start ({' '.join(str(error).split())})", advice) from None


def require_kernels(device: torch.device) -> None:
    """torch lists a GPU that it has no kernels for as available, and fails at the first operator."""
    compiled = re.findall(r"(sm|compute)_(\d+)", " ".join(torch.cuda.get_arch_list()))
    if not compiled:  # a build for AMD's GPUs
        return
    major, minor = torch.cuda.get_device_capability(device)
    capability = 10 * major + minor
    # Machine code (sm) also runs on later cards of its generation, and PTX (compute) on all later cards.
    if not any(int(code) <= capability and (kind == "compute" or int(code) // 10 == major) for kind, code in compiled):
        cause = f"it has no kernels for compute capability {major}.{minor}"
        raise _unusable(torch.cuda.get_device_name(device), cause, _install_advice([capability]))


def _unusable(name: str, cause: str, advice: str) -> UserError:
    return UserError(
        f"torch {torch.__version__} cannot use this machine's {name}: {cause}. "
        f"To run on the CPU, add DEVICE cpu. {advice}"
    )


def _install_advice(capabilities: list[int]) -> str:
    driver = _driver()

    def cards_served(build: _Build) -> int:
        return sum(capability in build.capabilities for capability in capabilities)

    startable = [build for build in _BUILDS if not driver or driver >= _OLDEST_DRIVER[build.cuda]]
    best = max(startable, key=cards_served, default=None)
    if best is None or (capabilities and not cards_served(best)):
        return "We know of no build for this card and driver: see https://pytorch.org/get-started/locally/"
    pip = f"{shlex.quote(sys.executable)} -m pip"
    # Without the first command, pip would find the requirement satisfied.
    return (
        f"To use the GPU, run: {pip} uninstall -y torch torchvision && "
        f"{pip} install torch torchvision --index-url https://download.pytorch.org/whl/{best.tag}"
    )


def _driver() -> int:
    """Its major version, or 0 if that is not known."""
    return next((int(version.partition(".")[0]) for version in _ask_driver("driver_version")), 0)


def _capabilities() -> list[int]:
    """Of every card. Old drivers do not tell."""
    return [int(answer.replace(".", "")) for answer in _ask_driver("compute_cap") if answer[0].isdigit()]


def _ask_driver(field: str) -> list[str]:
    """One answer for each GPU, from the program that comes with NVIDIA's driver."""
    if not (program := shutil.which("nvidia-smi")):
        return []
    command = [program, f"--query-gpu={field}", "--format=csv,noheader"]
    try:
        done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    except subprocess.TimeoutExpired:
        raise _unusable("NVIDIA GPU", "its driver does not answer", "To use the GPU, restart the machine.") from None
    if "version mismatch" in done.stdout + done.stderr:
        advice = "To use the GPU, restart the machine, which loads the new driver."
        raise _unusable("NVIDIA GPU", "the loaded driver and its libraries differ in version", advice)
    return [] if done.returncode else done.stdout.strip().splitlines()
