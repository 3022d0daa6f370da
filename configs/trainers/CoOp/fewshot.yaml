# 16 context vectors from noise.
RECIPE:
  BASE: base2new.yaml
  ORIGIN: released
  CASES:
    - {shots: [1], OPTIM.MAX_EPOCH: 50}
    - {shots: [2, 4], OPTIM.MAX_EPOCH: 100}
    - {datasets: [imagenet], OPTIM.MAX_EPOCH: 50}
TRAINER:
  COOP: {CTX_INIT: ""}
