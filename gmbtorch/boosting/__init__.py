"""The boosting algorithm and the training of one member. Nothing here imports Lightning."""
