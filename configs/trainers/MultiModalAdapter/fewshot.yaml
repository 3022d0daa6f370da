# None was released for this protocol, so this is the base-to-novel recipe, with every step taken.
RECIPE:
  BASE: base2new.yaml
  ORIGIN: inferred
  FOOTNOTES: []
  CASES:
    - {datasets: [imagenet], DATALOADER.TRAIN_X.BATCH_SIZE: 128}
