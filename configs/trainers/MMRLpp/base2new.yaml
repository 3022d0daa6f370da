# ImageNet's rate is stated again so that it also holds in the few-shot recipe.
RECIPE:
  ORIGIN: released
  FOOTNOTES:
    - The loss weight and beta are set per data set.
  CASES:
    - {datasets: [imagenet], TRAINER.MMRLpp: {REG_WEIGHT: 0.2, BETA: 0.9}}
    - {datasets: [caltech101], TRAINER.MMRLpp: {REG_WEIGHT: 3, BETA: 0.6}}
    - {datasets: [oxford_pets], TRAINER.MMRLpp: {REG_WEIGHT: 0.01, BETA: 0.7}}
    - {datasets: [stanford_cars], TRAINER.MMRLpp: {REG_WEIGHT: 6, BETA: 0.7}}
    - {datasets: [oxford_flowers], TRAINER.MMRLpp: {REG_WEIGHT: 7, BETA: 0.4}}
    - {datasets: [food101], TRAINER.MMRLpp: {REG_WEIGHT: 1, BETA: 0.1}}
    - {datasets: [fgvc_aircraft], TRAINER.MMRLpp: {REG_WEIGHT: 2, BETA: 0.9}}
    - {datasets: [sun397], TRAINER.MMRLpp: {REG_WEIGHT: 3, BETA: 0.5}}
    - {datasets: [dtd], TRAINER.MMRLpp: {REG_WEIGHT: 7, BETA: 0.9}}
    - {datasets: [eurosat], TRAINER.MMRLpp: {REG_WEIGHT: 0.01, BETA: 0.2}}
    - {datasets: [ucf101], TRAINER.MMRLpp: {REG_WEIGHT: 3, BETA: 0.9}}
    - {datasets: [imagenet], OPTIM: {MAX_EPOCH: 5, LR: 0.001}, DATALOADER.TRAIN_X.BATCH_SIZE: 32}
OPTIM:
  NAME: adamw
  LR: 0.001
  MAX_EPOCH: 10
  LR_SCHEDULER: cosine
  WARMUP_EPOCH: 1
  WARMUP_TYPE: constant
DATALOADER:
  TRAIN_X: {BATCH_SIZE: 4}
INPUT:
  RRCROP_SCALE: [0.5, 1.0]
