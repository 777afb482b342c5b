"""The equations of ACO-ToT, against values calculated by hand."""

import numpy as np
import pytest

from antmoot.reasoning.tree import Thought
from antmoot.strategies.aco.pheromone import PheromoneTable, compute_brevity, compute_coherence


@pytest.fixture
def nodes():
    root, a, b, a1, a2, b1 = map(Thought, ["0", "a", "b", "a1", "a2", "b1"])
    root.children, a.children, b.children = [a, b], [a1, a2], [b1]
    return root, a, b, a1, a2, b1


def test_eq_2_update_evaporates_and_deposits(nodes):
    _, a, b, a1, a2, b1 = nodes
    pheromone = PheromoneTable(1.0)
    pheromone.update(0.1, [((a, a1), 0.5), ((a, a2), 0.7)])
    assert [pheromone[node] for node in (a, a1, a2, b)] == pytest.approx([2.1, 1.4, 1.6, 0.9])
    pheromone.update(0.1, [((b, b1), 0.2)])
    assert [pheromone[node] for node in (a, a1, b, Thought("new"))] == pytest.approx([1.89, 1.26, 1.01, 0.81])


def test_eq_3_transition_weighs_pheromone_and_heuristic(nodes):
    _, a, b, *_ = nodes
    pheromone = PheromoneTable(1.0)
    pheromone.update(0, [((a,), 2)])
    # 3 · 0.5² = 0.75 against 1 · 1² = 1; then 3² · 0.5 = 4.5 against 1.
    assert pheromone.compute_transition_probabilities([a, b], [0.5, 1], alpha=1, beta=2) == pytest.approx(
        [3 / 7, 4 / 7]
    )
    assert pheromone.compute_transition_probabilities([a, b], [0.5, 1], alpha=2, beta=1) == pytest.approx(
        [9 / 11, 2 / 11]
    )
    assert pheromone.compute_transition_probabilities([a, b], [0, 0], alpha=1, beta=2) == pytest.approx(
        [0.75, 0.25]
    )
    b.copies = 2
    assert pheromone.compute_transition_probabilities([a, b], [0.5, 1], alpha=1, beta=2) == pytest.approx(
        [3 / 11, 8 / 11]
    )


def test_strongest_path_is_greedy_and_has_expected_concentration(nodes):
    root, a, b, a1, a2, b1 = nodes
    pheromone = PheromoneTable(1.0)
    pheromone.update(0, [((a, a1), 1), ((a, a2), 2), ((b, b1), 2.9)])
    assert pheromone.find_strongest_path(root) == (
        a,
        a2,
    )  # The path through b has a higher total: 7.8 versus 7.
    assert pheromone.compute_concentration((a, a2)) == pytest.approx(3.5 / (9.8 / 3))


def test_eq_4_terms_match_manual_values():
    assert compute_coherence(np.array([[1, 0], [0.6, 0.8], [0, 1]])) == pytest.approx(0.7)
    assert compute_coherence(np.array([[1, 0], [-1, 0]])) == 0
    assert [compute_brevity(1), compute_brevity(6)] == pytest.approx([1, 0.358197], abs=1e-6)
