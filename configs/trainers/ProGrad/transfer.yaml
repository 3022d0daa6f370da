# None was released for ViT-B/16. The epochs are CoOp's.
RECIPE:
  BASE: base2new.yaml
  ORIGIN: inferred
  FOOTNOTES: []
OPTIM: {MAX_EPOCH: 50}
