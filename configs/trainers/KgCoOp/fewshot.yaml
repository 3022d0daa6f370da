# The authors scripted 4 shots only.
RECIPE:
  BASE: base2new.yaml
  ORIGIN: released
