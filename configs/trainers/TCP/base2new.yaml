# The authors test epoch 25 on two data sets, which their 50-epoch run never saves: here those train for 25.
RECIPE:
  ORIGIN: released
  FOOTNOTES:
    - The number of epochs is set per data set.
  CASES:
    - {datasets: [sun397, imagenet], OPTIM.MAX_EPOCH: 25}
OPTIM:
  NAME: adam
  LR: 0.002
  MAX_EPOCH: 50
  LR_SCHEDULER: cosine
  WARMUP_EPOCH: 1
  WARMUP_TYPE: constant
  ADAM_EPS: 0.001
DATALOADER:
  TRAIN_X: {BATCH_SIZE: 32}
