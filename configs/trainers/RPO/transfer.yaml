# The authors scripted it for the ImageNet variants only.
RECIPE:
  BASE: base2new.yaml
  ORIGIN: released
OPTIM: {LR: 0.005}
