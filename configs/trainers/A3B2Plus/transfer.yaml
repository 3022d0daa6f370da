# On ImageNet, one epoch in large batches, as in A3B2.
RECIPE:
  BASE: base2new.yaml
  ORIGIN: released
  CASES:
    - {datasets: [imagenet], OPTIM.MAX_EPOCH: 1, DATALOADER.TRAIN_X.BATCH_SIZE: 32}
