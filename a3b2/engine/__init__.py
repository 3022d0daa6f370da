"""What a method's file imports: the trainer loop, its registry and the model to subclass."""

from a3b2.engine.classifier import Classifier, Losses, cosine_distance, unit
from a3b2.engine.clip_trainer import ClipTrainer
from a3b2.engine.trainer import TRAINER_REGISTRY, TrainerX

__all__ = ["TRAINER_REGISTRY", "Classifier", "ClipTrainer", "Losses", "TrainerX", "cosine_distance", "unit"]
