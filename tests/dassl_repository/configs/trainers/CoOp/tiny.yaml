OPTIM:
  NAME: "sgd"
  LR: 1e-1
  MAX_EPOCH: 3
  LR_SCHEDULER: "cosine"
INPUT:
  SIZE: (32, 32)
