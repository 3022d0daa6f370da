# None was released. The first block and the single epoch are the paper's, at second hand.
RECIPE:
  BASE: fewshot.yaml
  ORIGIN: inferred
OPTIM: {MAX_EPOCH: 1}
TRAINER:
  MMADAPTER: {ADAPTER_START: 9}
