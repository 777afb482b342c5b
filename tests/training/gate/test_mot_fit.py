from dataclasses import replace

import numpy as np
import pytest

from antmoot import MoT
from antmoot.strategies.mot.gate import GateNetwork
from antmoot.training.gate.mot_data import ExpertDataset
from antmoot.training.gate.mot_fit import simulate_panel
from antmoot.training.gate.mot_trainer import (
    NetworkTrainer,
    build_gate_loss,
    compute_cross_entropy,
    compute_gradients,
)


def make_dataset(answers, **arrays):
    """Return an `ExpertDataset` in which answer 0 is correct."""
    answers = np.array(answers)
    count, ones = len(answers), np.ones(answers.shape)
    defaults = {"approvals": 0 * ones, "validation_costs": ones, "confidences": ones, "costs": 10 * ones}
    return ExpertDataset(
        "tokens",
        np.arange(count),
        is_baseline_correct=np.zeros(count, bool),
        baseline_costs=np.full(count, 100),
        answer_ids=answers,
        is_correct=answers == 0,
        **defaults | {name: np.array(values) for name, values in arrays.items()},
    )


def test_eq_8_loss_matches_manual_value():
    dataset = make_dataset([[0, 1]], confidences=[[1, 0.5]], costs=[[10, 30]])
    vote = (0.8 + 0.01) / (0.8 + 0.4 * 0.5 + 0.5)
    size, cost = (0.8 + 0.4) / 2, (0.8 * 10 + 0.4 * 30) / 40
    loss, _ = build_gate_loss(0.1, alpha=1)(np.array([[0.8, 0.4]]), dataset)
    assert loss == pytest.approx(-np.log(vote) + 0.1 * size + 0.1 * cost)


@pytest.mark.parametrize("loss", [compute_cross_entropy, build_gate_loss(0.1, alpha=2)])
def test_gradients_match_finite_differences(loss):
    rng = np.random.default_rng(0)
    network = GateNetwork(*(rng.normal(scale=0.5, size=shape) for shape in [(12, 5), 5, 5, ()]))
    questions, roles = rng.normal(size=(6, 4)), rng.normal(size=(3, 4))
    dataset = make_dataset(
        rng.integers(2, size=(6, 3)), confidences=rng.random((6, 3)), costs=rng.random((6, 3))
    )
    probabilities, hidden = network.forward(questions, roles)
    assert probabilities == pytest.approx(
        np.array([network.compute_probabilities(question, roles) for question in questions])
    )
    value, logit_gradient = loss(probabilities, dataset)
    gradients = compute_gradients(network, questions, roles, hidden, logit_gradient)
    for (name, tensor), gradient in zip(vars(network).items(), gradients, strict=True):
        perturbation = rng.normal(scale=1e-7, size=np.shape(tensor))
        perturbed_loss, _ = loss(
            replace(network, **{name: tensor + perturbation}).compute_probabilities(questions, roles), dataset
        )
        assert perturbed_loss - value == pytest.approx((gradient * perturbation).sum(), rel=1e-3)


def test_cost_penalty_prefers_cheaper_of_equal_experts():
    dataset, rows, roles = make_dataset([[0, 0]] * 8, costs=[[1, 99]] * 8), np.arange(8), np.eye(2)
    trainer = NetworkTrainer(
        dataset, questions := np.ones((8, 2)), roles, rows, rows, np.random.default_rng(0)
    )
    network = trainer.optimize_network(trainer.initialize_network(), build_gate_loss(0.3, 1))
    cheap_probability, expensive_probability = network.compute_probabilities(questions[0], roles)
    assert expensive_probability < 0.1 < 0.9 < cheap_probability


@pytest.mark.parametrize(
    ("answers", "accepts", "threshold", "expected"),
    [
        ([1, 0, 0], [0, 0, 0], 0, (True, 133)),
        ([1, 0, 0], [0, 0, 0], 0.55, (False, 122)),
        ([0, 1, 1], [0, 0, 0], 1, (True, 111)),
        ([-1, -1, 0], [1, 0, 0], 0, (True, 133)),
        ([0, 0, 0], [0, 1, 1], 0, (False, 103)),
    ],
)
def test_panel_simulation_matches_manual_outcome(answers, accepts, threshold, expected):
    dataset = make_dataset([answers], approvals=[accepts])
    result = simulate_panel(dataset, np.array([[0.9, 0.6, 0.5]]), MoT(), threshold, k_max=3)
    assert (result.is_correct[0], result.costs[0]) == expected
