from collections.abc import Callable

from a3b2.data import DATASET_REGISTRY, Benchmark, Official


@DATASET_REGISTRY.register()
class StanfordCars(Benchmark):
    id = "stanford_cars"
    image_dirs = ("stanford_cars", "stanford-cars-dataset")
    marker = "cars_train"
    official = Official(classes=196, train=6509, val=1635, test=8041, digest="a655a8a4b9db10e1")

    def locator(self) -> Callable[[str], str]:
        locate = super().locator()
        if (self.image_dir / "cars_train/cars_train").is_dir():  # Kaggle doubles the folders
            return lambda key: locate(f"{key.partition('/')[0]}/{key}")
        return locate
