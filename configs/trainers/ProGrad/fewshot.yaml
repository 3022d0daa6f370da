RECIPE:
  BASE: base2new.yaml
  ORIGIN: released
  FOOTNOTES:
    - The authors' recipe is for ResNet-50.
    - The projection's strength is set per data set.
  CASES:
    - {shots: [1], OPTIM.MAX_EPOCH: 50}
    - {shots: [2, 4], OPTIM.MAX_EPOCH: 100}
    - {datasets: [imagenet], OPTIM.MAX_EPOCH: 50}
    - {datasets: [oxford_flowers, dtd, eurosat], shots: [8, 16], TRAINER.PROGRAD.LAMBDA: 0.8}
OPTIM: {MAX_EPOCH: 200}
