"""L-BFGS finds the minima that SciPy finds."""

import numpy as np
import pytest
from scipy import optimize, special

from antmoot.training.optimization import minimize_loss


def compute_rosenbrock(point):
    return optimize.rosen(point), optimize.rosen_der(point)


def test_nonconvex_loss_is_minimized():
    assert minimize_loss(compute_rosenbrock, np.array([-1.2, 1])) == pytest.approx(1, abs=1e-4)


def test_logistic_regression_matches_scipy():
    generator = np.random.default_rng(0)
    features = generator.normal(size=(500, 40)) * generator.uniform(0.1, 10, 40)
    labels = generator.random(500) < special.expit(features @ generator.normal(0, 0.1, 40))

    def compute_loss(weights):
        logits = features @ weights
        loss = (np.logaddexp(0, logits) - labels * logits).sum() + weights @ weights / 2
        return loss, (special.expit(logits) - labels) @ features + weights

    expected = optimize.minimize(compute_loss, np.zeros(40), jac=True, method="BFGS").x
    assert minimize_loss(compute_loss, np.zeros(40)) == pytest.approx(expected, abs=1e-4)


def test_search_stops_at_max_iterations_and_at_a_minimum():
    assert optimize.rosen(minimize_loss(compute_rosenbrock, np.array([-1.2, 1]), max_iterations=3)) > 1
    assert minimize_loss(compute_rosenbrock, np.ones(2)).tolist() == [1, 1]
