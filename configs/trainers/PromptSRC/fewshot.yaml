RECIPE:
  BASE: base2new.yaml
  ORIGIN: released
  FOOTNOTES:
    - The weighting of epochs is set per data set.
  CASES:
    - datasets: [stanford_cars, oxford_flowers, fgvc_aircraft, dtd, eurosat]
      TRAINER.PROMPTSRC: {GPA_MEAN: 45, GPA_STD: 5}
OPTIM: {MAX_EPOCH: 50}
TRAINER:
  PROMPTSRC: {GPA_MEAN: 30, GPA_STD: 30}
