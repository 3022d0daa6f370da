"""From what a user asks for to finished runs: methods, recipes, identities, protocols and sweeps."""
