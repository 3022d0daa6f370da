from a3b2.data import DATASET_REGISTRY, Official
from a3b2.datasets._wordnet import ImageNetVariant


@DATASET_REGISTRY.register()
class ImageNetR(ImageNetVariant):
    id = "imagenet_r"
    image_dirs = ("imagenet-rendition/imagenet-r", "imagenet-r")
    some_classes = True
    official = Official(classes=200, train=0, val=0, test=30000)
