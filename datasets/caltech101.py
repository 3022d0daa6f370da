from a3b2.data import DATASET_REGISTRY, Benchmark, Official


@DATASET_REGISTRY.register()
class Caltech101(Benchmark):
    id = "caltech101"
    image_dirs = ("caltech-101/101_ObjectCategories", "caltech101/101_ObjectCategories")
    official = Official(classes=100, train=4128, val=1649, test=2465, digest="218e9d1c52c12e6a")
