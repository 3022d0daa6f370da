from a3b2.data import DATASET_REGISTRY, Benchmark, Official


@DATASET_REGISTRY.register()
class OxfordPets(Benchmark):
    id = "oxford_pets"
    template = "a photo of a {}, a type of pet."
    image_dirs = ("oxford_pets/images", "oxford-iiit-pet/images")
    official = Official(classes=37, train=2944, val=736, test=3669, digest="74df30c3129744d6")
