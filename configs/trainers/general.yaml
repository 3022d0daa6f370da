# For a method that has no recipe of its own yet.
RECIPE:
  FOOTNOTES: ["Trained with the general recipe, which was not tuned for this method."]
OPTIM: {NAME: adamw, LR: 0.001, MAX_EPOCH: 10, LR_SCHEDULER: cosine}
DATALOADER:
  TRAIN_X: {BATCH_SIZE: 16}
