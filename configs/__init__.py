"""Recipes and data set files, as YAML."""
