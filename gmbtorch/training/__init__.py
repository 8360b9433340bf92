"""The boosting rounds, inside Lightning."""
