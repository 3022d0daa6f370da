RECIPE:
  BASE: base2new.yaml
  ORIGIN: released
  FOOTNOTES:
    - The number of epochs and the loss weight are set per data set.
  CASES:
    - {datasets: [food101, imagenet], OPTIM.MAX_EPOCH: 10}
    - {datasets: [dtd, sun397], TRAINER.CLIPFIT.W: 8}
TRAINER:
  CLIPFIT: {W: 2}
