"""A model whose searches branch and disagree, so that a page has something to draw."""

import random
import zlib

from antmoot.core.blocking import run_blocking
from antmoot.strategies import build_strategy
from tests.support.scripted import ScriptedModel, solve_with

HOSTILE = "</script></title></option><!--<script>alert(1)</script><img src=x onerror=alert(1)>\"'{{ 1 }}"
QUESTION = r"A tank of 120 litres is $\frac{1}{3}$ full. Half of the water is used. How many litres are left?"
SOLUTIONS = [
    (20, r"The tank holds \(\frac{120}{3} = 40\) litres.", "Half is used, so 40 / 2 = 20 are left."),
    (20, r"What is left is $\frac{1}{3} \times \frac{1}{2}$ of the tank.", "That is 120 / 6 = 20 litres."),
    (60, "Half of the tank is 120 / 2 = 60 litres.", "So 120 - 60 = 60 litres are left."),
    (30, "A third of the tank is 120 / 3 = 60 litres.", "Half of that is 60 / 2 = 30 litres."),
]


def make_disagreeing_reply(request, step_suffix=""):
    """Return a reply that depends only on `request`. It never accepts a baseline."""
    rng = random.Random(zlib.crc32(f"{request.messages}{request.prefill}{request.seed}".encode()))
    if request.labels:
        probability = rng.uniform(0.25, 0.49)
        return {request.labels[0]: probability, request.labels[-1]: 1 - probability}
    answer, *steps = rng.choice(SOLUTIONS)
    lines = [step + step_suffix for step in steps[request.prefill.count("\n") :]]
    return "\n".join([*lines, f"Answer: {answer}"])


def make_result(
    strategy, script=make_disagreeing_reply, question=QUESTION, *, name="scripted", seed=0, **options
):
    """Solve on a separate event loop, because playwright runs one in this thread."""
    model = ScriptedModel(
        script, name, prefills=True, latency=lambda request: 0.002 + request.seed % 5 / 1000
    )
    return run_blocking(solve_with(model, question, build_strategy(strategy, options), seed=seed))


def get_notes(result, kind):
    return [note.data for note in result.trace.notes if note.kind == kind]
