"""Zero-shot CLIP (Radford et al., 2021), with the data set's own template."""

from a3b2.engine import TRAINER_REGISTRY, ClipTrainer


@TRAINER_REGISTRY.register()
class ZeroshotCLIP(ClipTrainer):
    display_name = "CLIP"
    trains = False
    frozen_images = True
