RECIPE:
  ORIGIN: released
  CASES:
    - {datasets: [imagenet], OPTIM.MAX_EPOCH: 50}
OPTIM:
  NAME: sgd
  LR: 0.002
  MAX_EPOCH: 200
  LR_SCHEDULER: cosine
  WARMUP_EPOCH: 1
  WARMUP_TYPE: constant
DATALOADER:
  TRAIN_X: {BATCH_SIZE: 32}
TRAINER:
  COOP: {CTX_INIT: a photo of a}
