"""The largest sizes that are accepted, from a user or a model file. See docs/format.md."""

MAX_BINS = 4096
MAX_POINT_MASSES = 256
MAX_CLASSES = 10_000
MAX_ROUNDS = 10_000
MAX_HORIZON = 2048
MAX_CONTEXT = 20_000
MAX_DEPTH = 256
MAX_LEARNER_SIZE = 1_000_000  # Any one argument of a built-in learner.


def check_limit(name: str, size: int, limit: int) -> None:
    if size > limit:
        raise ValueError(f"{name} must be at most {limit}, got {size}")
