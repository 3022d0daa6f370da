from a3b2.data import DATASET_REGISTRY, Benchmark, Official


@DATASET_REGISTRY.register()
class EuroSAT(Benchmark):
    id = "eurosat"
    template = "a centered satellite photo of {}."
    image_dirs = ("eurosat/2750", "eurosat/EuroSAT_RGB", "EuroSAT_RGB")
    official = Official(classes=10, train=13500, val=5400, test=8100, digest="06f3e2e5d863e3b7")
