from a3b2.data import DATASET_REGISTRY, Benchmark, Official


@DATASET_REGISTRY.register()
class SUN397(Benchmark):
    id = "sun397"
    image_dirs = ("sun397/SUN397", "SUN397")
    official = Official(classes=397, train=15880, val=3970, test=19850, digest="254eaeeea265a9ee")
