import datasets.shapes  # noqa: F401
import trainers.offset  # noqa: F401
from dassl.config import get_cfg_default
from yacs.config import CfgNode


def extend_cfg(cfg):
    cfg.TRAINER.OFFSET = CfgNode({"GAIN": 1.0})
    cfg.TASK = "B2N"


def setup_cfg(args):
    cfg = get_cfg_default()
    extend_cfg(cfg)
    for file in (args.dataset_config_file, args.config_file):
        cfg.merge_from_file(file)
    if args.some_flag_of_its_own or cfg.DATASET.NAME == "EuroSAT":
        cfg.TRAINER.OFFSET.GAIN = 3.0
    cfg.merge_from_list(args.opts)
    cfg.freeze()
    return cfg
