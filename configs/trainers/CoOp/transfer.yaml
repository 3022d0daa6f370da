# As CoOp is run in the CoCoOp paper. CoOp's own scripts use 16 vectors from noise.
RECIPE:
  BASE: base2new.yaml
  ORIGIN: released
  CASES: []
OPTIM: {MAX_EPOCH: 50}
