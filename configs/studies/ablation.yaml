# What does each part add? The inverted adapter is to be read against A3, as in the paper.
method: a3b2
panels:
  Variant:
    A3B2: {}
    No dampening: {TRAINER.A3B2: {LAMBDA_BIAS: 0}}
    No load balancing: {TRAINER.A3B2: {LAMBDA_BAL: 0}}
    Neither (A3): {TRAINER.A3B2: {LAMBDA_BIAS: 0, LAMBDA_BAL: 0}}
    Inverted A3: {TRAINER.A3B2: {INVERTED: true, LAMBDA_BIAS: 0, LAMBDA_BAL: 0}}
