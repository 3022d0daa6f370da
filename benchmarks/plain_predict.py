"""Zero-shot prediction as open_clip's README shows it: ARCHITECTURE WEIGHTS IMAGE_FOLDER CLASSES."""

import sys
from pathlib import Path

import open_clip
import torch
from PIL import Image

if __name__ == "__main__":
    architecture, weights, folder, classes = sys.argv[1:]
    device = "cuda" if torch.cuda.is_available() else "cpu"
    model, _, preprocess = open_clip.create_model_and_transforms(architecture, weights, device=device)
    with torch.no_grad():
        prompts = open_clip.tokenize([f"a photo of a {name}." for name in classes.split(",")])
        text = model.encode_text(prompts.to(device), True)
        images = torch.stack([preprocess(Image.open(path)) for path in sorted(Path(folder).iterdir())])
        print((model.encode_image(images.to(device), True) @ text.T).argmax(1))
