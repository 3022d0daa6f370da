"""A small method, to be varied."""

BASELINE = """
import torch
from a3b2.engine import TRAINER_REGISTRY, Classifier, ClipTrainer

class Shifted(Classifier):
    def build(self):
        self.shift = torch.nn.Parameter(torch.zeros(self.clip.embed_dim))

    def text_features(self):
        return self.frozen_text + self.options.GAIN * self.shift

@TRAINER_REGISTRY.register()
class Shift(ClipTrainer):
    model_class = Shifted
    options = {"GAIN": 1.0}
"""


def write_plugin(folder, *replacements):
    code = BASELINE
    for old, new in replacements:
        assert old in code
        code = code.replace(old, new)
    (folder / "mine.py").write_text(code)
    return folder / "mine.py"
