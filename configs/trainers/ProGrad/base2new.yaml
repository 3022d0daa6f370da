RECIPE:
  ORIGIN: released
  FOOTNOTES:
    - The authors' recipe is for ResNet-50, and its base-to-novel script for 4 shots.
OPTIM:
  NAME: sgd
  LR: 0.002
  MAX_EPOCH: 100
  LR_SCHEDULER: cosine
  WARMUP_EPOCH: 1
  WARMUP_TYPE: constant
DATALOADER:
  TRAIN_X: {BATCH_SIZE: 32}
