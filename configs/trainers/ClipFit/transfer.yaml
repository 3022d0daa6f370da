# The authors' scripts disagree on the epochs. Their test script loads epoch 10.
RECIPE:
  BASE: base2new.yaml
  ORIGIN: inferred
  FOOTNOTES: []
  CASES: []
OPTIM: {MAX_EPOCH: 10}
