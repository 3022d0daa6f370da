from a3b2.data import DATASET_REGISTRY, Official
from a3b2.datasets._wordnet import ImageNetVariant


@DATASET_REGISTRY.register()
class ImageNetA(ImageNetVariant):
    id = "imagenet_a"
    image_dirs = ("imagenet-adversarial/imagenet-a", "imagenet-a")
    some_classes = True
    official = Official(classes=200, train=0, val=0, test=7500)
