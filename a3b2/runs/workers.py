"""Processes to do runs in: one that lasts for each device, and a fresh one for each Dassl trainer."""

import os
import signal
import threading
import time
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

from a3b2.errors import UserError

if TYPE_CHECKING:
    import loky

Result = TypeVar("Result")


class Worker:
    """Calls functions in a process with its own environment, or in this one if `environment` is None."""

    def __init__(self, environment: dict[str, str] | None = None) -> None:
        self._environment = environment
        self._processes: dict[bool, loky.ProcessPoolExecutor] = {}  # by whether it is for one call only
        self._closed = False

    def call(self, function: Callable[..., Result], *arguments: Any, fresh: bool = False) -> Result:
        if self._environment is None and not fresh:
            return function(*arguments)
        import loky

        if self._closed:
            raise UserError("The sweep was stopped.")
        if fresh not in self._processes:
            self._processes[fresh] = loky.ProcessPoolExecutor(
                1, initializer=_start, initargs=(os.getpid(),), env=self._environment
            )
        lasts = not fresh
        try:
            return self._processes[fresh].submit(function, *arguments).result()
        except loky.BrokenProcessPool:
            lasts = False
            raise UserError(
                "The run's process was killed, most likely for lack of memory. "
                "Use fewer runs per device, or lower DATALOADER.TRAIN_X.BATCH_SIZE."
            ) from None
        except UserError as error:
            raise error from None  # without the other process's traceback
        finally:
            if not lasts:
                self._stop(fresh)

    def close(self) -> None:
        self._closed = True
        for fresh in (True, False):
            self._stop(fresh)

    def _stop(self, fresh: bool) -> None:
        if process := self._processes.pop(fresh, None):
            process.shutdown(kill_workers=True)


def _start(parent: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent stops its workers itself

    def leave_with_parent() -> None:
        while os.getppid() == parent:
            time.sleep(0.5)
        os._exit(1)

    threading.Thread(target=leave_with_parent, daemon=True).start()


def device_environment(device: str, slots: Sequence[str]) -> dict[str, str]:
    """A worker sees one GPU, by its number among the visible ones, or none. `slots` has every worker's device."""
    environment = {"A3B2_RUNS_PER_DEVICE": str(slots.count(device))}
    if len(slots) > 1:
        environment |= {"OMP_WAIT_POLICY": "PASSIVE", "TQDM_DISABLE": "1"}
    if not device.isdigit():
        return environment | {"CUDA_VISIBLE_DEVICES": ""}
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    return environment | {"CUDA_VISIBLE_DEVICES": visible.split(",")[int(device)] if visible else device}
