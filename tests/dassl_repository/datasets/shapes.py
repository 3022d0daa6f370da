from pathlib import Path

from dassl.data.datasets import DATASET_REGISTRY, DatasetBase, Datum
from dassl.utils import listdir_nohidden


@DATASET_REGISTRY.register()
class EuroSAT(DatasetBase):
    def __init__(self, cfg):
        raise AssertionError("Known data sets come from our loaders.")


@DATASET_REGISTRY.register()
class Shapes(DatasetBase):
    def __init__(self, cfg):
        root = Path(cfg.DATASET.ROOT, "dtd", "images")
        items = [
            Datum(impath=str(root / name / file), label=label, classname=name)
            for label, name in enumerate(listdir_nohidden(root, sort=True))
            for file in listdir_nohidden(root / name)
        ]
        super().__init__(
            train_x=self.generate_fewshot_dataset(items[::2], num_shots=cfg.DATASET.NUM_SHOTS), test=items[1::2]
        )
