RECIPE:
  ORIGIN: released
  FOOTNOTES:
    - The number of epochs is set per data set.
  CASES:
    - {datasets: [food101, imagenet], OPTIM.MAX_EPOCH: 10}
OPTIM:
  NAME: sgd
  LR: 0.002
  MAX_EPOCH: 100
  LR_SCHEDULER: cosine
  WARMUP_EPOCH: 1
  WARMUP_TYPE: constant
DATALOADER:
  TRAIN_X: {BATCH_SIZE: 32}
