RECIPE:
  BASE: base2new.yaml
  ORIGIN: inferred
  CASES: []
OPTIM: {MAX_EPOCH: 50}
