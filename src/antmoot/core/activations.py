"""The activation function that the small NumPy networks share."""

from typing import Any

import numpy as np
from numpy.typing import NDArray


def sigmoid(logits: NDArray[np.floating[Any]]) -> NDArray[np.float64]:
    """Return the logistic function of `logits`, without overflow."""
    return np.asarray(np.exp(-np.logaddexp(0, -logits)))
