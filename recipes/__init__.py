"""Training recipes, installed as `gmbtorch.recipes`."""
