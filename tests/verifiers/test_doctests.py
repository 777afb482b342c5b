"""The examples in a code question's docstring, as the default verifier."""

from itertools import chain, repeat

import pytest

from antmoot import Question
from antmoot.verifiers.doctests import DoctestVerifier
from tests.support.scripted import ScriptedModel, get_last_prompt, solve_with

TASK = 'Complete it.\ndef double(x):\n    """Double x.\n    >>> double(3)\n    {}\n    """'
CORRECT, SQUARED, SHIFTED = (f"def double(x):\n    return {body}" for body in ("2 * x", "x * x", "x + 1"))


def make_model(*programs):
    replies = chain(programs, repeat(programs[-1]))
    return ScriptedModel(
        lambda request: "double(5)" if "test inputs" in get_last_prompt(request) else next(replies)
    )


@pytest.mark.parametrize(
    ("docstring", "expected"),
    [
        (">>> f([1], 'a')\n[-1, None]\n>>> f(2) == 4", ("f([1], 'a') == [-1, None]", "f(2) == 4")),
        (">>> f(1) == 2\n>>> f(0) or f(1)\n  'x'", ("f(1) == 2", "(f(0) or f(1)) == 'x'")),
        (">>> f(1)\nTraceback (most recent call last):", None),
        (">>> f(1)\n2\n>>> x = 3\n>>> f(x)\n6", ("f(1) == 2",)),
        (">>> print(f(1))\n2", None),
        (">>> f(1)\ntwo", None),
        (
            "f(1) => 2\n* f('a)=') ➞ [1]\nf(x=2)  # returns -1",
            ("f(1) == 2", "f('a)=') == [1]", "f(x=2) == -1"),
        ),
        ("f(n) = f(n - 1)\nf(n) = 1\ng(1) = 2\nf(1) != 2\nf(1) >= 2\nf(1) -> two\nf(1) =", None),
        ("f(1) == 2,\nf(1) = 1,000\nf(1) = 2^10\nf(1) -> [1, ...]\nf(1)  # prints 2", None),
        (f">>> f({'1+' * 600}1)\n2", None),
        (f">>> f({'1+' * 145}1)\n2", (f"f({'1 + ' * 145}1) == 2",)),
    ],
)
def test_assertions_come_from_examples_with_literal_results(docstring, expected):
    verifier = DoctestVerifier.from_question(Question(f'def f():\n"""\n{docstring}"""', kind="code"))
    assert (verifier and verifier.assertions) == expected


def test_transcript_outside_a_docstring_is_no_example():
    assert not DoctestVerifier.from_question(Question("Fix this:\n>>> double(3)\n9", kind="code"))
    assert not DoctestVerifier.from_question(Question(TASK.format(6), kind="text"))


@pytest.mark.parametrize("strategy", ["sc", "adaptive", "auto"])
async def test_program_that_passes_the_examples_beats_a_failing_majority(strategy):
    model = make_model(SQUARED, SQUARED, CORRECT, SQUARED)
    result = await solve_with(model, Question(TASK.format(6), kind="code"), strategy)
    assert result.answer == CORRECT


async def test_majority_that_the_sandbox_cannot_run_is_not_overruled():
    unsupported = f"import numpy\n{CORRECT}"
    model = make_model("def double(x):\n    return 6", unsupported)
    assert (await solve_with(model, Question(TASK.format(6), kind="code"), "sc")).answer == unsupported


async def test_vote_is_unweighted_if_an_example_is_wrong():
    model = make_model(SHIFTED, SQUARED, CORRECT)
    result = await solve_with(model, Question(TASK.format(7), kind="code"), "sc")
    assert (result.answer, result.confidence) == (CORRECT, pytest.approx(6 / 8))
