RECIPE:
  BASE: base2new.yaml
  ORIGIN: released
  FOOTNOTES:
    - Beta is changed for each target at test time, so these are not the results of one fixed model.
  CASES:
    - {targets: [caltech101], TRAINER.MMRLpp.BETA: 0.6}
    - {targets: [oxford_pets], TRAINER.MMRLpp.BETA: 0.6}
    - {targets: [stanford_cars], TRAINER.MMRLpp.BETA: 0.3}
    - {targets: [oxford_flowers], TRAINER.MMRLpp.BETA: 0.4}
    - {targets: [food101], TRAINER.MMRLpp.BETA: 0.3}
    - {targets: [fgvc_aircraft], TRAINER.MMRLpp.BETA: 0.9}
    - {targets: [sun397], TRAINER.MMRLpp.BETA: 0.7}
    - {targets: [dtd], TRAINER.MMRLpp.BETA: 0.5}
    - {targets: [eurosat], TRAINER.MMRLpp.BETA: 0.3}
    - {targets: [ucf101], TRAINER.MMRLpp.BETA: 0.9}
    - {targets: [imagenetv2], TRAINER.MMRLpp.BETA: 0.9}
    - {targets: [imagenet_sketch], TRAINER.MMRLpp.BETA: 0.7}
    - {targets: [imagenet_a], TRAINER.MMRLpp.BETA: 0.8}
    - {targets: [imagenet_r], TRAINER.MMRLpp.BETA: 0.9}
OPTIM: {MAX_EPOCH: 1, WARMUP_EPOCH: 0}
DATALOADER:
  TRAIN_X: {BATCH_SIZE: 32}
TRAINER:
  MMRLpp: {REG_WEIGHT: 0.1, BETA: 0.9}
