import torch
from clip import clip
from dassl.engine import TRAINER_REGISTRY, TrainerX
from dassl.metrics import compute_accuracy
from dassl.optim import build_lr_scheduler, build_optimizer
from torch import nn


class Model(nn.Module):
    def __init__(self, patches, classes):
        super().__init__()
        self.patches, self.norm = patches, nn.BatchNorm1d(patches.out_channels)
        self.register_buffer("token_prefix", torch.eye(classes, patches.out_channels))

    def forward(self, images):
        return (
            self.norm(self.patches(images.type(self.patches.weight.dtype)).mean((2, 3)).float()) @ self.token_prefix.T
        )


@TRAINER_REGISTRY.register()
class CoOp(TrainerX):
    def build_model(self):
        archive = torch.jit.load(clip._download(clip._MODELS[self.cfg.MODEL.BACKBONE.NAME]), map_location="cpu").eval()
        patches = clip.build_model(archive.state_dict(), {"gain": self.cfg.TRAINER.OFFSET.GAIN})
        self.model = Model(patches, len(self.dm.dataset.classnames)).to(self.device)
        self.optim = build_optimizer(self.model, self.cfg.OPTIM)
        self.register_model("whole_model", self.model, self.optim, build_lr_scheduler(self.optim, self.cfg.OPTIM))
        self.model = nn.DataParallel(self.model)
        assert isinstance(self.model, Model)

    def forward_backward(self, batch):
        images, labels = self.parse_batch_train(batch)
        logits = self.model(images)
        loss = nn.functional.cross_entropy(logits, labels)
        self.model_backward_and_update(loss)
        if self.batch_idx + 1 == self.num_batches:
            self.update_lr()
        return {"loss": loss.item(), "acc": compute_accuracy(logits, labels)[0].item()}

    def load_model(self, directory, epoch=None):
        raise AssertionError("The engine loads checkpoints itself, strictly.")
