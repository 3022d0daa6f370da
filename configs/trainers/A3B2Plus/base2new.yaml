# One recipe for all data sets. Only ImageNet's batches are larger, as in A3B2.
RECIPE:
  ORIGIN: released
  CASES:
    - {datasets: [imagenet], OPTIM.MAX_EPOCH: 3, DATALOADER.TRAIN_X.BATCH_SIZE: 32}
OPTIM: {NAME: adamw, LR: 0.001, MAX_EPOCH: 5, LR_SCHEDULER: cosine_by_step}
DATALOADER:
  TRAIN_X: {BATCH_SIZE: 4}
