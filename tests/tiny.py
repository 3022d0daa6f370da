"""A seeded CLIP whose widths, depths and heads all differ from ViT-B/16's, and from each other."""

import json

import open_clip
import safetensors.torch
import torch

CONFIG = {
    "embed_dim": 24,
    "vision_cfg": {"image_size": 32, "patch_size": 8, "width": 48, "head_width": 16, "layers": 14},
    "text_cfg": {"context_length": 77, "vocab_size": 49408, "width": 32, "heads": 4, "layers": 13},
}


def open_clip_model(quick_gelu=True, seed=0, depth=None):
    config = {**CONFIG, "quick_gelu": quick_gelu}
    if depth:
        config.update({tower: {**CONFIG[tower], "layers": depth} for tower in ("vision_cfg", "text_cfg")})
    with torch.random.fork_rng():
        torch.manual_seed(seed)
        model = open_clip.CLIP(**config)
        for name, tensor in model.named_parameters():
            if "ln_" in name or name.endswith("bias"):  # left at 0 or 1, they would hide mistakes
                tensor.data += 0.05 * torch.randn_like(tensor)
    return config, model.eval()


def write_tiny_clip(folder, **options):
    config, model = open_clip_model(**options)
    folder.mkdir(parents=True)
    (folder / "open_clip_config.json").write_text(json.dumps({"model_cfg": config}))
    safetensors.torch.save_file(model.state_dict(), folder / "open_clip_model.safetensors")
    return folder
