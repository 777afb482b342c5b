"""L-BFGS, for the small, smooth models that gates and verifier heads fit."""

from collections import deque
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

type Vector = NDArray[Any]

HISTORY_LENGTH = 10
GRADIENT_TOLERANCE = 1e-5
RELATIVE_LOSS_TOLERANCE = 1e-12
SUFFICIENT_DECREASE = 1e-4
MAX_STEP_HALVINGS = 30


def minimize_loss(
    compute_loss: Callable[[Vector], tuple[float, Vector]], initial: Vector, max_iterations: int = 1000
) -> Vector:
    """Return a local minimum of `compute_loss`, which returns the loss and its gradient."""
    point = initial
    loss, gradient = compute_loss(point)
    history: deque[tuple[Vector, Vector]] = deque(maxlen=HISTORY_LENGTH)
    for _ in range(max_iterations):
        if np.abs(gradient).max() <= GRADIENT_TOLERANCE:
            break
        step = -_apply_inverse_hessian(gradient, history)
        for _ in range(MAX_STEP_HALVINGS):
            next_loss, next_gradient = compute_loss(point + step)
            if next_loss <= loss + SUFFICIENT_DECREASE * (gradient @ step):
                break
            step /= 2
        else:
            break
        if step @ (next_gradient - gradient) > 0:
            history.append((step, next_gradient - gradient))
        else:
            # The loss is not convex here, so the next step follows the gradient.
            history.clear()
        has_converged = loss - next_loss <= RELATIVE_LOSS_TOLERANCE * max(abs(loss), 1)
        point, loss, gradient = point + step, next_loss, next_gradient
        if has_converged:
            break
    return point


def _apply_inverse_hessian(gradient: Vector, history: Sequence[tuple[Vector, Vector]]) -> Vector:
    """Apply the two-loop recursion to `history`: the recent steps, each with its change of the gradient."""
    if not history:
        return gradient / float(np.linalg.norm(gradient))
    direction, coefficients = gradient.copy(), []
    for step, change in reversed(history):
        coefficients.append(step @ direction / (step @ change))
        direction -= coefficients[-1] * change
    step, change = history[-1]
    direction *= step @ change / (change @ change)
    for (step, change), coefficient in zip(history, reversed(coefficients), strict=True):
        direction += (coefficient - change @ direction / (step @ change)) * step
    return direction
