"""The device, the precision that suits it, and the memory that a run used on it."""

import contextlib
import sys
from pathlib import Path

import torch
from yacs.config import CfgNode

from a3b2.engine import nvidia
from a3b2.errors import UserError

DTYPES = {"bf16": torch.bfloat16, "fp16": torch.float16, "fp32": torch.float32}


def pick_device(cfg: CfgNode) -> torch.device:
    return find_device(cfg.DEVICE if cfg.USE_CUDA or cfg.DEVICE != "auto" else "cpu")


def find_device(name: str) -> torch.device:
    """`auto` never falls back to the CPU beside an NVIDIA GPU that this torch cannot use."""
    if name == "cpu":
        return torch.device(name)
    present = ["cpu"]
    if torch.backends.mps.is_available():
        present.append("mps")
    if torch.cuda.is_available():
        present += [*(f"cuda:{index}" for index in range(torch.cuda.device_count())), "cuda"]
    elif name == "auto" or name.startswith("cuda"):
        nvidia.require_no_idle_gpu()
    if name not in ("auto", *present):
        raise UserError(f"This machine has no device '{name}'. It has: {', '.join(present)}.")
    device = torch.device(present[-1] if name == "auto" else name)
    if device.type == "cuda":
        nvidia.require_kernels(device)
    return device


def pick_precision(setting: str, device: torch.device) -> str:
    """Half precision only where the hardware multiplies in it: emulated, it is slower than fp32."""
    if setting != "auto":
        return setting
    if device.type == "cuda":
        major, _ = torch.cuda.get_device_capability(device)
        return "bf16" if major >= 8 else "fp16" if major == 7 else "fp32"
    if device.type == "mps":
        return "bf16" if torch.backends.mps.is_macos_or_newer(14, 0) else "fp32"
    return "bf16" if cpu_multiplies_bf16() else "fp32"


def cpu_multiplies_bf16() -> bool:
    if hasattr(torch.cpu, "get_capabilities"):
        return bool(torch.cpu.get_capabilities().get("avx512_bf16"))
    return getattr(torch.cpu, "_is_avx512_bf16_supported", lambda: False)()  # older torch has only this private call


def describe(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    if device.type == "cpu":
        return f"cpu ({torch.backends.cpu.get_cpu_capability()}, {torch.get_num_threads()} threads)"
    return device.type


def reset_peak_memory(device: torch.device) -> None:
    if device.type == "cuda" and torch.cuda.is_initialized():
        torch.cuda.reset_peak_memory_stats(device)
    with contextlib.suppress(OSError):  # only Linux can do this; elsewhere the peak is the process's
        Path("/proc/self/clear_refs").write_text("5")


def peak_memory(device: torch.device) -> int:
    if device.type == "cuda":
        return torch.cuda.max_memory_allocated(device)
    if sys.platform == "linux":  # there, getrusage would also count the parent process's peak
        return 1024 * int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0])
    if sys.platform == "darwin":
        import resource

        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return 0


def is_out_of_memory(error: BaseException) -> bool:
    # The CPU and MPS allocators raise a plain RuntimeError.
    phrases = ("can't allocate memory", "out of memory")
    return isinstance(error, MemoryError | torch.OutOfMemoryError) or (
        isinstance(error, RuntimeError) and any(phrase in str(error) for phrase in phrases)
    )
