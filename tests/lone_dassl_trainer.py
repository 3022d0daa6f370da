"""A lone trainer in the family's style, on the stock `clip`. With its offset at zero it is zero-shot CLIP."""

import torch
from clip import clip
from clip.simple_tokenizer import SimpleTokenizer
from dassl.engine import TRAINER_REGISTRY, TrainerX
from dassl.optim import build_lr_scheduler, build_optimizer
from torch import nn


class Model(nn.Module):
    def __init__(self, model, names, gain):
        super().__init__()
        self.clip, self.gain = model.requires_grad_(False), gain
        self.register_buffer("tokenized_prompts", torch.cat([clip.tokenize(f"a photo of a {name}.") for name in names]))
        self.offset = nn.Parameter(torch.zeros(model.ln_final.weight.shape[0]))

    def forward(self, images):
        model, ids = self.clip, self.tokenized_prompts
        x = (model.token_embedding(ids) + model.positional_embedding + self.gain * self.offset).type(model.dtype)
        x = model.ln_final(model.transformer(x.permute(1, 0, 2)).permute(1, 0, 2))
        text = nn.functional.normalize(x[range(len(ids)), ids.argmax(1)] @ model.text_projection)
        return model.logit_scale.exp() * nn.functional.normalize(model.encode_image(images)) @ text.T


@TRAINER_REGISTRY.register()
class Offset(TrainerX):
    def build_model(self):
        assert SimpleTokenizer().encode("a photo") == [320, 1125]
        model = clip.build_model(
            torch.jit.load(clip._download(clip._MODELS[self.cfg.MODEL.BACKBONE.NAME])).state_dict()
        )
        assert model.visual.input_resolution == self.cfg.INPUT.SIZE[0]
        if self.cfg.TRAINER.OFFSET.get("PREC") == "fp32":
            model.float()
        print(f"CLIP is in {model.dtype}")
        names = [name.replace("_", " ") for name in self.dm.dataset.classnames]
        self.model = Model(model, names, self.cfg.TRAINER.OFFSET.GAIN).to(self.device)
        optimizer = build_optimizer(self.model, self.cfg.OPTIM)
        self.register_model("offset", self.model, optimizer, build_lr_scheduler(optimizer, self.cfg.OPTIM))

    def forward_backward(self, batch):
        images, labels = self.parse_batch_train(batch)
        loss = nn.functional.cross_entropy(self.model(images), labels)
        self.model_backward_and_update(loss)
        return {"loss": loss.item()}
