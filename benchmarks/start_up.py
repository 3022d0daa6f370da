"""Runs `a3b2 ARGUMENTS`, then prints as JSON where its CPU time went and which modules it imported."""

import importlib
import json
import sys
import time
from typing import Any

_load = importlib._bootstrap._find_and_load  # type: ignore[attr-defined]  # every first import passes through it


class ImportClock:
    seconds, running = 0.0, False

    def __call__(self, *arguments: Any) -> Any:
        if self.running:
            return _load(*arguments)
        self.running, started = True, time.thread_time()
        try:
            return _load(*arguments)
        finally:
            self.running, self.seconds = False, self.seconds + time.thread_time() - started


if __name__ == "__main__":
    importlib._bootstrap._find_and_load = clock = ImportClock()  # type: ignore[attr-defined]
    importlib.import_module("torch")
    torch_seconds = clock.seconds
    importlib.import_module("a3b2.cli").main(sys.argv[1:], standalone_mode=False)
    seconds = {"torch": torch_seconds, "other imports": clock.seconds - torch_seconds, "all": time.process_time()}
    print(json.dumps({"seconds": seconds, "modules": list(sys.modules)}))
