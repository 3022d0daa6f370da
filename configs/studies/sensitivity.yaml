# One option at a time. Scored on validation, because people choose settings from such a table.
method: a3b2
split: val
sweeps:
  Experts: {TRAINER.A3B2.N_EXPERTS: [1, 3, 6]}
  Rank: {TRAINER.A3B2.RANK: [8, 32, 64]}
  Scale: {TRAINER.A3B2.SCALE: [0.001, 0.01, 0.1]}
  Dampening weight: {TRAINER.A3B2.LAMBDA_BIAS: [0, 1, 3, 10]}
  Balance weight: {TRAINER.A3B2.LAMBDA_BAL: [0, 0.1, 1]}
