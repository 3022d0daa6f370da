RECIPE:
  ORIGIN: released
  FOOTNOTES: ["On the benchmarks at 16 shots, it drops the steps that overflow in its authors' fp16."]
  CASES:
    - {datasets: [imagenet], DATALOADER.TRAIN_X.BATCH_SIZE: 128}
    # Only as the authors ran it: with fewer images, no step might be left.
    - datasets: [imagenet, caltech101, oxford_pets, stanford_cars, oxford_flowers, food101, fgvc_aircraft, sun397, dtd,
                 eurosat, ucf101]
      shots: [16]
      TRAINER.MMADAPTER.DROP_OVERFLOWS: true
OPTIM:
  NAME: sgd
  LR: 0.0015
  MAX_EPOCH: 5
  LR_SCHEDULER: cosine
DATALOADER:
  TRAIN_X: {BATCH_SIZE: 16}
