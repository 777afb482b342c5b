"""Monte Carlo tree search, guided by a prior over actions and a value estimate of each state."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass, field
from math import sqrt
from typing import Protocol


class Environment[StateT, ActionT](Protocol):
    """The states and actions of a search problem."""

    def list_actions(self, state: StateT) -> Sequence[ActionT]:
        """Return the legal actions. A terminal state has none."""

    async def apply_action(self, state: StateT, action: ActionT) -> StateT:
        """Return the state that results from `action`."""

    async def evaluate_state(
        self, state: StateT, actions: Sequence[ActionT]
    ) -> tuple[Sequence[float], float]:
        """Return the prior of each action, and the state's value in [0, 1]."""

    def get_steps(self, state: StateT) -> Sequence[str]:
        """Return the actions that led to `state`, as text."""

    def get_action_index(self, state: StateT, action: ActionT) -> int:
        """Return the index of `action` among the policy network's outputs."""


def get_uniform_priors(actions: Sequence[object]) -> list[float]:
    """Return an equal prior for each action."""
    return [1 / len(actions) for _ in actions]


@dataclass(eq=False)
class MctsNode[StateT, ActionT]:
    """A state, with its search statistics."""

    state: StateT
    value: float
    """The environment's estimate of the state's value."""
    priors: dict[ActionT, float]
    """The prior of each available action."""
    children: dict[ActionT, MctsNode[StateT, ActionT]] = field(default_factory=dict)
    visit_count: int = 0
    value_sum: float = 0.0

    @property
    def mean_value(self) -> float:
        return self.value_sum / self.visit_count if self.visit_count else self.value

    def get_most_visited_child(self) -> MctsNode[StateT, ActionT] | None:
        return max(
            self.children.values(), key=lambda child: (child.visit_count, child.mean_value), default=None
        )

    def prune_child(self, child: MctsNode[StateT, ActionT]) -> None:
        """Remove `child`, and make the action that leads to it unavailable."""
        action = next(action for action, node in self.children.items() if node is child)
        del self.children[action], self.priors[action]

    def get_visit_counts(self, environment: Environment[StateT, ActionT]) -> dict[int, int]:
        """Return the visit count of each available action, keyed by its action index."""
        counts = {action: child.visit_count for action, child in self.children.items()}
        return {
            environment.get_action_index(self.state, action): counts.get(action, 0) for action in self.priors
        }


@dataclass
class PUCT[StateT, ActionT]:
    """Monte Carlo tree search with the PUCT selection rule."""

    environment: Environment[StateT, ActionT]
    exploration: float

    async def create_node(self, state: StateT) -> MctsNode[StateT, ActionT]:
        """Evaluate `state`, and return an unvisited node for it."""
        actions = self.environment.list_actions(state)
        priors, value = await self.environment.evaluate_state(state, actions)
        return MctsNode(state, value, dict(zip(actions, priors, strict=True)))

    async def extend_path(
        self, path: list[MctsNode[StateT, ActionT]], initial_simulations: int, simulations_per_step: int
    ) -> None:
        """Search from the end of `path`, and append the most visited child until there is none."""
        await self._run_simulations(path[-1], initial_simulations)
        while child := path[-1].get_most_visited_child():
            path.append(child)
            await self._run_simulations(child, simulations_per_step)

    async def _run_simulations(self, root: MctsNode[StateT, ActionT], simulation_count: int) -> None:
        """In each simulation, descend to a new or terminal state and backpropagate its value."""
        for _ in range(simulation_count if root.priors else 0):
            await asyncio.sleep(0)  # An exact simulator never awaits, and would block other questions.
            path = [root]
            while (node := path[-1]).priors:
                action = self._select_action(node)
                if action not in node.children:
                    state = await self.environment.apply_action(node.state, action)
                    node.children[action] = await self.create_node(state)
                    path.append(node.children[action])
                    break
                path.append(node.children[action])
            for node in path:
                node.visit_count += 1
                node.value_sum += path[-1].value

    def _select_action(self, node: MctsNode[StateT, ActionT]) -> ActionT:
        """Maximize Q + c · prior · √N / (1 + n). An unvisited action takes its parent's Q."""
        exploration_scale = self.exploration * sqrt(node.visit_count)

        def compute_bound(action: ActionT) -> float:
            child = node.children.get(action)
            visit_count = child.visit_count if child else 0
            return (child or node).mean_value + exploration_scale * node.priors[action] / (1 + visit_count)

        return max(node.priors, key=compute_bound)
