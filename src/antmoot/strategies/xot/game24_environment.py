"""An exact simulator of the Game of 24, as a search environment."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction
from itertools import permutations
from operator import add, mul, sub, truediv
from random import Random
from typing import TYPE_CHECKING, Self

import numpy as np

from antmoot.answers.game24 import TARGET, Puzzle
from antmoot.strategies.xot.mcts import get_uniform_priors
from antmoot.strategies.xot.network import PolicyValueNetwork

if TYPE_CHECKING:
    from antmoot.core.ports import Vectors

GOAL = (Fraction(TARGET),)
OPERATIONS = {"+": add, "-": sub, "*": mul, "/": truediv}
MAX_EXHAUSTIVE_NUMBERS = 2
"""A state with at most this many numbers is evaluated exactly, by trying every action."""
NUMBER_COUNT = 4
BUCKET_COUNT = 211
ACTION_COUNT = NUMBER_COUNT * len(OPERATIONS) * NUMBER_COUNT

Game24Action = tuple[int, str, int]
"""The index of the left operand, an operator, and the index of the right operand."""


@dataclass(frozen=True)
class Game24State:
    """The remaining numbers of a puzzle, and how they were computed."""

    numbers: tuple[Fraction, ...]
    expressions: tuple[str, ...]
    """The expression that produced each number."""
    steps: tuple[str, ...] = ()

    @classmethod
    def from_puzzle(cls, puzzle: Puzzle) -> Self:
        """Return the initial state of `puzzle`."""
        return cls(tuple(map(Fraction, puzzle.numbers)), tuple(map(str, puzzle.numbers)))

    @property
    def is_solved(self) -> bool:
        return self.numbers == GOAL


@dataclass
class Game24Environment:
    """The Game of 24. States are evaluated by `network`, or by a random rollout without one."""

    rng: Random
    network: PolicyValueNetwork | None = None

    def list_actions(self, state: Game24State) -> Sequence[Game24Action]:
        """Return one action for each distinct multiset of resulting numbers."""
        transitions = _iterate_transitions(state.numbers)
        return list({tuple(sorted(successor)): action for action, successor in transitions}.values())

    async def apply_action(self, state: Game24State, action: Game24Action) -> Game24State:
        left_index, operator, right_index = action
        numbers = _combine_numbers(state.numbers, action)
        left, right = (_parenthesize(state.expressions[index]) for index in (left_index, right_index))
        expression = f"{left} {operator} {right}"
        expressions = (*_remove_operands(state.expressions, action), expression)
        return Game24State(numbers, expressions, (*state.steps, f"{expression} = {numbers[-1]}"))

    async def evaluate_state(
        self, state: Game24State, actions: Sequence[Game24Action]
    ) -> tuple[Sequence[float], float]:
        """Use the network, or else a uniform prior and a random rollout whose last action is optimal."""
        numbers = state.numbers
        if self.network and len(numbers) > MAX_EXHAUSTIVE_NUMBERS:
            action_indexes = [self.get_action_index(state, action) for action in actions]
            return self.network.evaluate_state(encode_state(state), action_indexes)
        while len(numbers) > MAX_EXHAUSTIVE_NUMBERS:
            numbers = self.rng.choice([successor for _, successor in _iterate_transitions(numbers)])
        reaches_goal = state.is_solved or any(
            successor == GOAL for _, successor in _iterate_transitions(numbers)
        )
        return get_uniform_priors(actions), float(reaches_goal)

    def get_steps(self, state: Game24State) -> Sequence[str]:
        return state.steps

    def get_action_index(self, state: Game24State, action: Game24Action) -> int:
        """Return an index that does not depend on the order of the state's numbers."""
        left_index, operator, right_index = action
        ranks = [sorted(state.numbers).index(state.numbers[index]) for index in (left_index, right_index)]
        first_rank, second_rank = sorted(ranks) if operator in "+*" else ranks
        return (list(OPERATIONS).index(operator) * NUMBER_COUNT + first_rank) * NUMBER_COUNT + second_rank


def encode_state(state: Game24State) -> Vectors:
    """Encode each sorted number as a hashed one-hot vector, since nearby values need unrelated actions."""
    one_hot = np.zeros((NUMBER_COUNT, BUCKET_COUNT), np.float32)
    for rank, number in enumerate(sorted(state.numbers)):
        one_hot[rank, (number.numerator + 59 * (number.denominator - 1)) % BUCKET_COUNT] = 1
    return one_hot.ravel()


def _iterate_transitions(
    numbers: tuple[Fraction, ...],
) -> Iterator[tuple[Game24Action, tuple[Fraction, ...]]]:
    """Yield each legal action with its resulting numbers. Commutative operators take one operand order."""
    for left_index, right_index in permutations(range(len(numbers)), 2):
        for operator in "+-*/" if left_index < right_index else "-/":
            if operator != "/" or numbers[right_index]:
                action = (left_index, operator, right_index)
                yield action, _combine_numbers(numbers, action)


def _combine_numbers(numbers: tuple[Fraction, ...], action: Game24Action) -> tuple[Fraction, ...]:
    left_index, operator, right_index = action
    return (
        *_remove_operands(numbers, action),
        OPERATIONS[operator](numbers[left_index], numbers[right_index]),
    )


def _remove_operands[T](items: tuple[T, ...], action: Game24Action) -> list[T]:
    left_index, _, right_index = action
    return [item for index, item in enumerate(items) if index not in (left_index, right_index)]


def _parenthesize(expression: str) -> str:
    return expression if expression.isdigit() else f"({expression})"
