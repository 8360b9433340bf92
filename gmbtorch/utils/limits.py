"""Upper limits on the sizes that a user or a model file may request. See docs/format.md."""

MAX_BINS = 4096
MAX_POINT_MASSES = 256
MAX_CLASSES = 10_000
MAX_ROUNDS = 10_000
MAX_HORIZON = 2048
MAX_CONTEXT = 20_000  # The number of past steps that a forecaster reads.
MAX_DEPTH = 256  # The number of hidden layers in a built-in learner.
MAX_LEARNER_SIZE = 1_000_000  # The limit on every other integer argument of a built-in learner.


def check_limit(name: str, size: int, limit: int) -> None:
    if size > limit:
        raise ValueError(f"{name} must be at most {limit}, got {size}")
