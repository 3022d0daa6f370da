"""Runs the authors' unchanged train.py on the real Dassl: python authors_train.py DASSL WEIGHTS [their arguments].

Call it from their checkout. It patches only what keeps their code from running today, and imports nothing of ours.
"""

import functools
import runpy
import sys
from pathlib import Path
from unittest import mock

import torch

dassl, weights = sys.argv.pop(1), sys.argv.pop(1)
sys.path[:1] = [str(Path.cwd()), dassl]
sys.modules["wilds"] = mock.Mock()  # Dassl imports it for data sets that nobody here uses

# torch's schedulers no longer take `verbose`, and torch.load no longer reads any pickle by default.
start = torch.optim.lr_scheduler.LRScheduler.__init__
torch.optim.lr_scheduler._LRScheduler.__init__ = lambda self, optimizer, last=-1, _=None: start(self, optimizer, last)
torch.load = functools.partial(torch.load, weights_only=False)

if not torch.cuda.is_available():  # some trainers call these whatever their settings say
    for kind in (torch.Tensor, torch.nn.Module):
        kind.cuda = kind.half = lambda self: self

from clip import clip  # noqa: E402

clip._download = lambda *arguments: weights
runpy.run_path("train.py", run_name="__main__")
