"""Compares each search strategy with a majority vote (`sc`) that cost at least as much."""

import math
from collections.abc import Sequence

from antmoot.core.usage import CostUnit
from antmoot.evaluation.formatting import format_difference
from antmoot.evaluation.scores import Difference, Scores, compute_differences, get_strategy_family
from antmoot.evaluation.statistics import ALPHA
from antmoot.evaluation.verdict import MARGIN, is_significant_gain

SAMPLING_STRATEGIES = ("cot", "sc", "adaptive")
"""Every other strategy counts as a search."""
SAMPLE_HEADROOM = 1.2
"""A suggested sample count exceeds the estimate by this factor, so that the vote's cost is not too low."""
MIN_COST_RATIO = 0.75
"""Below this ratio to the vote's cost, a search that does not win has not been compared at equal cost."""


def compare_with_votes(
    all_scores: Sequence[Scores], unit: CostUnit
) -> tuple[dict[str, Difference], list[str]]:
    """Return each search's difference from the cheapest vote that cost as much, and the findings as text."""
    searches = [scores for scores in all_scores if not _is_sampling_strategy(scores)]
    pairs = [(search, vote) for search in searches if (vote := _find_vote(search, all_scores, unit))]
    differences = compute_differences(pairs, unit)
    findings = [_describe_finding(name, difference) for name, difference in differences.items()]
    if unmatched := [search for search in searches if not _is_conclusive(differences.get(search.name))]:
        sample_counts = sorted({_estimate_sample_count(search, all_scores, unit) for search in unmatched})
        findings.append(
            f"No vote matched the cost of {', '.join(search.name for search in unmatched)}. "
            f"This sweep would:\n-s sc -o sc.samples={','.join(map(str, sample_counts))}"
        )
    return differences, findings


def _is_sampling_strategy(scores: Scores) -> bool:
    return get_strategy_family(scores.name) in SAMPLING_STRATEGIES


def _find_vote(search: Scores, all_scores: Sequence[Scores], unit: CostUnit) -> Scores | None:
    votes = [scores for scores in all_scores if get_strategy_family(scores.name) == "sc"]
    candidates = [vote for vote in votes if vote.get_mean_cost(unit) >= search.get_mean_cost(unit)]
    return min(candidates, key=lambda vote: vote.get_mean_cost(unit), default=None)


def _is_conclusive(difference: Difference | None) -> bool:
    if difference is None:
        return False
    cost_ratio = difference.cost_ratio
    return is_significant_gain(difference) or cost_ratio is None or cost_ratio >= MIN_COST_RATIO


def _describe_finding(name: str, difference: Difference) -> str:
    low, high = difference.interval
    if difference.p_value < ALPHA:
        relation = "beats" if difference.gain > 0 else "loses to"
    else:
        relation = "is level with" if low > -MARGIN and high < MARGIN else "cannot be told from"
    return f"{name} {relation} {difference.against}: {format_difference(difference)}."


def _estimate_sample_count(search: Scores, all_scores: Sequence[Scores], unit: CostUnit) -> int:
    """Return the size of a vote that would cost as much as `search`.

    The sampling strategy with the most calls gives the cost per sample. Without one, the calls are matched.
    """
    samplers = [
        scores for scores in all_scores if _is_sampling_strategy(scores) and scores.get_mean_cost(unit)
    ]
    sample_count = search.mean_calls
    if samplers:
        reference = max(samplers, key=lambda scores: scores.mean_calls)
        sample_count = reference.mean_calls * search.get_mean_cost(unit) / reference.get_mean_cost(unit)
    return max(1, math.ceil(SAMPLE_HEADROOM * sample_count))
