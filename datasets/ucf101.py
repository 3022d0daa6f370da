from a3b2.data import DATASET_REGISTRY, Benchmark, Official


@DATASET_REGISTRY.register()
class UCF101(Benchmark):
    id = "ucf101"
    template = "a photo of a person doing {}."
    image_dirs = ("ucf101/UCF-101-midframes", "UCF-101-midframes")
    official = Official(classes=101, train=7639, val=1898, test=3783, digest="0134fedd2870cbb3")
