"""Write an ONNX file, once onnxruntime has shown that it predicts as the library does."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from numpy.typing import NDArray
from torch import Tensor

from gmbtorch.utils.files import PathLike, atomic_write

# The exported median stops a little early, and a quantile or a vote can jump on a tie.
# So the check allows a small error in every row, and any error in a few.
_MAX_ERROR, _MAX_WRONG_SHARE = 0.02, 0.1  # The error is a share of the output's deviation.
_ROUNDING = 1e-4  # As a share of the output's size.
_ONLY_FATAL_LOGS = 4


def write_checked(
    model: onnx.ModelProto,
    path: PathLike,
    inputs: dict[str, NDArray[Any]],
    expected: Iterable[Tensor],
) -> None:
    """Write `model`, unless its first outputs for these `inputs` are not the `expected` ones.

    The rows are tried as one batch, and one at a time.
    """
    contents = model.SerializeToString()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, _ONLY_FATAL_LOGS
    try:
        session = onnxruntime.InferenceSession(contents, options, ["CPUExecutionProvider"])
        together = session.run(None, inputs)
        rows = zip(*(np.split(cells, len(cells)) for cells in inputs.values()), strict=True)
        alone = [session.run(None, dict(zip(inputs, row, strict=True))) for row in rows]
    except Exception as error:  # Its errors have no common base.
        raise ValueError(f"onnxruntime cannot run the exported model: {error}") from error

    for number, wanted in enumerate(expected):
        runs = together[number], np.concatenate([outputs[number] for outputs in alone])
        if (share := max(_wrong_share(found, wanted.numpy()) for found in runs)) > _MAX_WRONG_SHARE:
            raise ValueError(
                f"the exported {model.graph.output[number].name!r} differs from the model's in "
                f"{share:.0%} of the trial rows, so nothing was written. A learner must not mix "
                "the rows of a batch, nor be random in eval mode"
            )
    with atomic_write(Path(path).expanduser()) as scratch:
        scratch.write_bytes(contents)


def _wrong_share(found: NDArray[Any], wanted: NDArray[Any]) -> float:
    finite = np.nan_to_num(wanted, posinf=0, neginf=0)  # The quantiles at 0 and 1 may be infinite.
    tolerance = _MAX_ERROR * finite.std(0) + _ROUNDING * np.abs(finite).max()
    is_right = np.isclose(found, wanted, rtol=0, atol=tolerance)
    return 1 - float(is_right.reshape(len(wanted), -1).all(1).mean())
