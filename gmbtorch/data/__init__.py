"""Turn tables and series into tensors, split them, and draw batches from them."""
