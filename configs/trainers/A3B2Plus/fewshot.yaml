RECIPE:
  BASE: base2new.yaml
  ORIGIN: released
