"""Synthetic outcomes for tests of the comparison."""

import random

from antmoot.core.usage import Price, Usage
from antmoot.evaluation.comparison import compare
from antmoot.evaluation.outcomes import Outcome

PRICE = Price(input=1, output=2)


def make_outcomes(grades, *, calls=1, price=None, **fields):
    """Return one outcome per character: 1 is correct, 0 incorrect, ! failed. A space skips the row."""
    usage = Usage(
        calls=calls, prompt_tokens=100 * calls, cached_tokens=40 * calls, completion_tokens=40 * calls
    )
    return [
        Outcome(
            **{
                "index": index,
                "question": f"How many legs have {index + 1} ants?",
                "gold": str(6 * (index + 1)),
                "answer": {"1": str(6 * (index + 1)), "0": "seven", "!": None}[grade],
                "correct": grade == "1",
                "error": "the server hung up" if grade == "!" else None,
                "stop": "error" if grade == "!" else "finished",
                "usage": usage.with_cost(price),
                "seconds": calls / 2,
                "reasoning": f"An ant has six legs.\nSo multiply {index + 1} by six.",
                **fields,
            }
        )
        for index, grade in enumerate(grades)
        if grade != " "
    ]


def make_comparison(outcomes_by_name, **options):
    return compare(outcomes_by_name, **{"title": "legs.csv", "models": ["small"], **options})


def make_many_outcomes(question_count=200, price=PRICE, **fields):
    """Return the outcomes of sixteen strategies, many of them close in both accuracy and cost."""
    settings = {
        "cot": (1, 0.55),
        **{f"sc[samples={n}]": (n, 0.55 + 0.04 * n.bit_length()) for n in (2, 4, 8, 16)},
        **{"adaptive": (5, 0.71), "tot": (14, 0.66), "fot": (32, 0.74), "bot": (3, 0.57), "xot": (15, 0.64)},
        **{"got": (13, 0.66), "debate": (9, 0.67), "moa": (9, 0.68), "mot": (15, 0.80), "aco": (26, 0.73)},
        "auto": (6, 0.78),
    }
    rng = random.Random(0)
    difficulties = [rng.random() for _ in range(question_count)]
    return {
        name: make_outcomes(
            ["1" if difficulty + rng.gauss(0, 0.1) < accuracy_level else "0" for difficulty in difficulties],
            calls=calls,
            price=price,
            **fields,
        )
        for name, (calls, accuracy_level) in settings.items()
    }
