# Which tower's adaptation helps on the training classes, and which hurts elsewhere?
method: a3b2
panels:
  Adapted branch:
    Neither (zero-shot): {method: zsclip}
    Text: {TRAINER.A3B2: {BRANCHES: text}}
    Image: {TRAINER.A3B2: {BRANCHES: image, LAMBDA_BIAS: 0}}
    Both: {TRAINER.A3B2: {LAMBDA_BIAS: 0}}
    Both, dampened: {}
