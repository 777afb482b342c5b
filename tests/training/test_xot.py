"""`antmoot train xot`, and `xot` with the network that it trains."""

import json
from itertools import combinations_with_replacement
from pathlib import Path

import numpy as np
import pytest

from antmoot import AntmootError, Budget, InputError, XoT
from antmoot.answers.game24 import Puzzle
from antmoot.backends.embeddings import LocalEncoder
from antmoot.batch.options import RunOptions
from antmoot.batch.results import load_results
from antmoot.cli import main
from antmoot.evaluation.benchmarks import open_benchmark
from antmoot.evaluation.splits import exclude_training_rows
from antmoot.reasoning.prompts import SOLUTION_REVIEW_QUESTION, STEPS_REVIEW_QUESTION
from antmoot.strategies.xot.game24_environment import (
    Game24Environment,
    Game24State,
    encode_state,
)
from antmoot.strategies.xot.network import NETWORK_FILE
from antmoot.training.xot import XotOptions, train_xot
from antmoot.training.xot.self_play import Game24SelfPlay
from tests.support.arithmetic_questions import make_solution, make_sum_questions
from tests.support.scripted import HashingEmbedder, ScriptedModel, get_last_prompt, solve_with

pytest.importorskip("torch", reason="needs the [train] extra")

PUZZLES = list(combinations_with_replacement((2, 3, 4, 6, 8), 4))


@pytest.fixture(scope="module")
def command(tmp_path_factory):
    """Run the training command once, and return its arguments. The last is the output directory."""
    directory = tmp_path_factory.mktemp("xot")
    (directory / "24.csv").write_text(
        "Puzzles\n" + "".join(" ".join(map(str, numbers)) + "\n" for numbers in PUZZLES)
    )
    options = ["-o", "rounds=1", "-o", "simulations=60", "-o", "held_out=12"]
    arguments = [
        "train",
        "xot",
        "game24",
        "--data",
        str(directory / "24.csv"),
        *options,
        "--out",
        str(directory / "net"),
    ]
    assert main(arguments) == 0
    return arguments


async def test_trained_network_needs_fewer_simulations(command, tmp_path):
    puzzles = open_benchmark("game24", path=command[4])
    rollouts, guided = [
        sum(
            await Game24SelfPlay(RunOptions()).grade_rows(
                puzzles, XoT(simulations=3, network=network), tmp_path
            )
        )
        for network in (None, command[-1])
    ]
    assert guided > 1.5 * rollouts > 0


def test_evaluation_excludes_training_puzzles(command):
    assert (
        len(exclude_training_rows(open_benchmark("game24", path=command[4]), [XoT(network=command[-1])]))
        == 12
    )


def test_repeated_training_changes_no_file(command, capsys):
    original_bytes = {name: Path(command[-1], name).read_bytes() for name in (NETWORK_FILE, "training.json")}
    assert main([*command, "--json"]) == 0
    assert json.loads(capsys.readouterr().out) == json.loads(original_bytes["training.json"])
    assert Path(command[-1], NETWORK_FILE).read_bytes() == original_bytes[NETWORK_FILE]


async def test_xot_rejects_mismatched_missing_or_damaged_network(command, tmp_path):
    question, xot = Puzzle((4, 4, 6, 8)).question, XoT(network=command[-1])
    result = await solve_with(lambda _: "Answer: 24", question, xot)
    assert result.stop == "accepted" and "trained network" in result.details["form"]
    with pytest.raises(InputError, match="trained for the Game of 24"):
        await solve_with(lambda _: "", "How many legs have 3 cats?", xot)
    with pytest.raises(InputError, match="antmoot train xot"):
        await solve_with(lambda _: "", question, XoT(network=tmp_path))
    (tmp_path / NETWORK_FILE).write_text("cut")
    with pytest.raises(InputError, match="damaged"):
        await solve_with(lambda _: "", question, XoT(network=tmp_path))


def test_game24_encoding_is_order_invariant_and_action_indexes_are_unique():
    states = [Game24State.from_puzzle(Puzzle(numbers)) for numbers in [(3, 5, 7, 13), (13, 5, 3, 7)]]
    environment = Game24Environment(None)
    first, second = (
        [environment.get_action_index(state, action) for action in environment.list_actions(state)]
        for state in states
    )
    assert sorted(first) == sorted(set(second)) and np.array_equal(*map(encode_state, states))


def reply_correctly_after_deduction(request):
    """Answer correctly only after a deduction, score stated facts highest, and reject every solution."""
    prompt = get_last_prompt(request)
    if SOLUTION_REVIEW_QUESTION in prompt:
        return "No"
    if request.labels:
        return "1" if "Yes" not in request.labels else "Yes" if "We know that" in prompt else "Maybe"
    if request.prefill:
        return f" thought {len(prompt)}."
    return make_solution(prompt) if "Steps so far:\nSo" in prompt else "Answer: 0"


def test_train_xot_learns_from_rewards_and_replaces_judge(tmp_path, monkeypatch):
    monkeypatch.setattr(LocalEncoder, "encode", HashingEmbedder.embed)
    model = ScriptedModel(reply_correctly_after_deduction, prefills=True)
    recipe = XotOptions(rounds=1, held_out=4, epochs=100)
    with pytest.raises(AntmootError, match="max-total-calls"):
        train_xot(make_sum_questions(16), tmp_path, recipe, model=model, total=Budget(calls=200))
    assert len(model.requests) == 200
    report = train_xot(make_sum_questions(16), tmp_path, recipe, model=model)
    guided = [row.result for row in load_results(tmp_path / "round-1" / "held-out")]
    assert not any(
        STEPS_REVIEW_QUESTION in get_last_prompt(call) for result in guided for call in result.trace.calls
    )
    assert any(STEPS_REVIEW_QUESTION in get_last_prompt(request) for request in model.requests)
    assert [metrics.accuracy for metrics in report.rounds] == [0, 1]
    assert (
        report.usage.calls
        == len(model.requests)
        == train_xot(make_sum_questions(16), tmp_path, recipe, model=model).usage.calls
    )


def test_train_xot_rejects_mixed_task_types(tmp_path):
    with pytest.raises(InputError, match="mixes"):
        train_xot([*make_sum_questions(12), {"question": "Use 4 4 6 8 to make 24.", "answer": "x"}], tmp_path)
