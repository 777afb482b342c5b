"""The binomial and Student distributions. SciPy would add 140 MB to the installation for these functions."""

import math
from itertools import count

RELATIVE_TOLERANCE = 1e-15
MIN_DENOMINATOR = 1e-300
BISECTION_STEPS = 60


def compute_binomial_cdf(success_count: float, trial_count: float, probability: float) -> float:
    """Return the probability of at most `success_count` successes. The counts may be fractional."""
    if success_count >= trial_count:
        return 1.0
    return _compute_beta_cdf(trial_count - success_count, success_count + 1, 1 - probability)


def compute_student_critical_value(alpha: float, degrees_of_freedom: int) -> float:
    """Return the value that the magnitude of Student's t exceeds with probability `alpha`."""
    # With t = sqrt(degrees_of_freedom) * tan(angle), the search interval is finite.
    low, high = 0.0, math.pi / 2
    for _ in range(BISECTION_STEPS):
        angle = (low + high) / 2
        if _compute_beta_cdf(degrees_of_freedom / 2, 0.5, math.cos(angle) ** 2) > alpha:
            low = angle
        else:
            high = angle
    return math.sqrt(degrees_of_freedom) * math.tan(low)


def _compute_beta_cdf(a: float, b: float, x: float) -> float:
    """Return the regularized incomplete beta function, from its continued fraction (DLMF 8.17.22)."""
    # The fraction converges quickly only below this point, so the other side uses the symmetry.
    if x > (a + 1) / (a + b + 2):
        return 1 - _compute_lower_beta_tail(b, a, 1 - x)
    return _compute_lower_beta_tail(a, b, x)


def _compute_lower_beta_tail(a: float, b: float, x: float) -> float:
    if x == 0:
        return 0.0
    # Lentz's method updates the ratios of consecutive numerators and denominators.
    fraction, numerator_ratio, denominator_ratio = 1.0, 1.0, 0.0
    for index in count(1):
        m = index // 2
        term = x * (-(a + m) * (a + b + m) if index % 2 else m * (b - m)) / ((a + index - 1) * (a + index))
        numerator_ratio = 1 + term / numerator_ratio or MIN_DENOMINATOR
        denominator_ratio = 1 / (1 + term * denominator_ratio or MIN_DENOMINATOR)
        fraction *= (factor := numerator_ratio * denominator_ratio)
        if not abs(factor - 1) > RELATIVE_TOLERANCE:
            break
    log_beta = math.lgamma(a) + math.lgamma(b) - math.lgamma(a + b)
    return math.exp(a * math.log(x) + b * math.log1p(-x) - log_beta) / (a * fraction)
