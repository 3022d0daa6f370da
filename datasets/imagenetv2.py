from a3b2.data import DATASET_REGISTRY, Official
from a3b2.datasets._wordnet import ImageNetVariant


@DATASET_REGISTRY.register()
class ImageNetV2(ImageNetVariant):
    id = "imagenetv2"
    image_dirs = (
        "imagenetv2/imagenetv2-matched-frequency-format-val",
        "imagenetv2-matched-frequency-format-val",
    )
    numbered_folders = True
    official = Official(classes=1000, train=0, val=0, test=10000)
