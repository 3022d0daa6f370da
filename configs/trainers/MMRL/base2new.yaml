RECIPE:
  ORIGIN: released
  FOOTNOTES:
    - The loss weight, and on EuroSAT the width of the shared space, are set per data set.
  CASES:
    - {datasets: [imagenet], TRAINER.MMRL: {REG_WEIGHT: 0.5}}
    - {datasets: [caltech101], TRAINER.MMRL: {REG_WEIGHT: 0.5}}
    - {datasets: [oxford_pets], TRAINER.MMRL: {REG_WEIGHT: 0.2}}
    - {datasets: [stanford_cars], TRAINER.MMRL: {REG_WEIGHT: 7}}
    - {datasets: [oxford_flowers], TRAINER.MMRL: {REG_WEIGHT: 4}}
    - {datasets: [food101], TRAINER.MMRL: {REG_WEIGHT: 5}}
    - {datasets: [fgvc_aircraft], TRAINER.MMRL: {REG_WEIGHT: 6}}
    - {datasets: [sun397], TRAINER.MMRL: {REG_WEIGHT: 6}}
    - {datasets: [dtd], TRAINER.MMRL: {REG_WEIGHT: 6}}
    - {datasets: [eurosat], TRAINER.MMRL: {REG_WEIGHT: 0.01, REP_DIM: 2048}}
    - {datasets: [ucf101], TRAINER.MMRL: {REG_WEIGHT: 3}}
    - {datasets: [imagenet], OPTIM: {MAX_EPOCH: 5}, DATALOADER.TRAIN_X.BATCH_SIZE: 32}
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
