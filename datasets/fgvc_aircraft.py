from a3b2.data import DATASET_REGISTRY, Benchmark, Official
from a3b2.data.limits import read_list_text
from a3b2.data.lists import read_pairs
from a3b2.data.split import PARTS, Row, Split
from a3b2.errors import UserError


@DATASET_REGISTRY.register()
class FGVCAircraft(Benchmark):
    id = "fgvc_aircraft"
    template = "a photo of a {}, a type of aircraft."
    image_dirs = ("fgvc_aircraft/images", "fgvc_aircraft/data/images", "fgvc-aircraft-2013b/data/images")
    split_files = ("variants.txt", *(f"images_variant_{part}.txt" for part in PARTS))
    official = Official(classes=100, train=3334, val=3333, test=3333, digest="337dfdfd43697f4e")

    def read_split(self) -> Split:
        variants, *lists = map(self.path_of, self.split_files)
        labels = {name.strip(): label for label, name in enumerate(read_list_text(variants).splitlines())}
        try:
            train, val, test = (
                [Row(f"{image}.jpg", labels[name], name) for image, name in read_pairs(path)] for path in lists
            )
        except KeyError as error:
            raise UserError(f"{variants} lacks the variant {error}.") from None
        return Split(train, val, test, variants.parent)
