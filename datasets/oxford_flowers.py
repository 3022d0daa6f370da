from a3b2.data import DATASET_REGISTRY, Benchmark, Official


@DATASET_REGISTRY.register()
class OxfordFlowers(Benchmark):
    id = "oxford_flowers"
    template = "a photo of a {}, a type of flower."
    image_dirs = ("oxford_flowers/jpg", "flowers-102/jpg")
    official = Official(classes=102, train=4093, val=1633, test=2463, digest="0de5aa789acc0ea7")
