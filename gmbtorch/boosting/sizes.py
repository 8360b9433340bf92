"""The default sizes of batches and rounds."""


def default_batch_size(n_rows: int) -> int:
    return 128 if n_rows < 2000 else 256 if n_rows < 100_000 else 512


def default_steps(n_rows: int) -> int:
    return round(18 * max(n_rows, 800) ** 0.4)
