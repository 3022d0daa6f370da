from a3b2.data import DATASET_REGISTRY, Official
from a3b2.datasets._wordnet import ImageNetVariant


@DATASET_REGISTRY.register()
class ImageNetSketch(ImageNetVariant):
    id = "imagenet_sketch"
    image_dirs = ("imagenet-sketch/images", "imagenet-sketch/sketch", "sketch")
    official = Official(classes=1000, train=0, val=0, test=50889)
