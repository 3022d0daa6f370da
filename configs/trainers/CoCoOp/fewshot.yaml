# None was released for this protocol, so this is the base-to-novel recipe.
RECIPE:
  BASE: base2new.yaml
  ORIGIN: inferred
