# On ImageNet, one epoch in large batches, as in MMA and MMRL.
RECIPE:
  BASE: base2new.yaml
  ORIGIN: inferred
  CASES:
    - {datasets: [imagenet], OPTIM.MAX_EPOCH: 1, DATALOADER.TRAIN_X.BATCH_SIZE: 32}
