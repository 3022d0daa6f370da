from a3b2.data import DATASET_REGISTRY, Benchmark, Official


@DATASET_REGISTRY.register()
class DescribableTextures(Benchmark):
    id = "dtd"
    template = "{} texture."
    image_dirs = ("dtd/images", "dtd/dtd/images")
    official = Official(classes=47, train=2820, val=1128, test=1692, digest="f0b22503f5d9d3aa")
