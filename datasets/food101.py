from a3b2.data import DATASET_REGISTRY, Benchmark, Official


@DATASET_REGISTRY.register()
class Food101(Benchmark):
    id = "food101"
    template = "a photo of {}, a type of food."
    image_dirs = ("food-101/images",)
    official = Official(classes=101, train=50500, val=20200, test=30300, digest="c5bce15334d074ba")
