"""A search environment with a fixed set of reasoning actions, for questions that have no simulator."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from antmoot.core.question import Question
from antmoot.core.run import Run
from antmoot.core.verifier import DEFAULT_SCORE, Candidate, Verifier, get_score_value, score_candidate
from antmoot.reasoning.attempts import generate_auxiliary_text
from antmoot.reasoning.prompts import join_paragraphs, opening
from antmoot.strategies.xot.mcts import get_uniform_priors
from antmoot.strategies.xot.network import PolicyValueNetwork

if TYPE_CHECKING:
    from antmoot.core.ports import Embedder, Vectors


@dataclass(frozen=True)
class ReasoningAction:
    """A type of reasoning step that the model is asked to write."""

    instruction: str
    prefix: str
    """The prefilled start of the model's sentence."""


Trajectory = tuple[tuple[ReasoningAction, str], ...]
"""The actions so far, each with the text that the model generated for it."""

DEDUCE = ReasoningAction("work out the next step", "So")
CHECK = ReasoningAction("check the last step", "To check,")
REASONING_ACTIONS = (
    ReasoningAction("state the facts that matter", "We know that"),
    DEDUCE,
    ReasoningAction("say what must be found next", "We need to find"),
    CHECK,
)


@dataclass
class ReasoningEnvironment:
    """The model performs each action. States are evaluated by `network`, or by `verifier` without one."""

    run: Run
    max_depth: int
    verifier: Verifier
    network: PolicyValueNetwork | None = None

    def list_actions(self, state: Trajectory) -> Sequence[ReasoningAction]:
        """Return the legal actions. `CHECK` cannot come first, and only `DEDUCE` can follow itself."""
        if not state:
            return [action for action in REASONING_ACTIONS if action != CHECK]
        last_action, last_text = state[-1]
        if not last_text or len(state) >= self.max_depth:
            return []
        return [action for action in REASONING_ACTIONS if action != last_action or action == DEDUCE]

    async def apply_action(self, state: Trajectory, action: ReasoningAction) -> Trajectory:
        steps = self.get_steps(state)
        task = join_paragraphs(
            format_steps(steps), f"Do not finish yet. In one sentence, {action.instruction}."
        )
        text = await generate_auxiliary_text(
            self.run, opening(self.run.question, after=task), action.prefix, purpose="think"
        )
        return (*state, (action, "" if text in steps else text))

    async def evaluate_state(
        self, state: Trajectory, actions: Sequence[ReasoningAction]
    ) -> tuple[Sequence[float], float]:
        """Use the network, or else a uniform prior and the verifier. An action without new text scores 0."""
        if state and not state[-1][1]:
            return get_uniform_priors(actions), 0.0
        steps = self.get_steps(state)
        if self.network:
            features = await encode_steps(self.run.embedder, self.run.question, steps)
            action_indexes = [self.get_action_index(state, action) for action in actions]
            return self.network.evaluate_state(features, action_indexes)
        if not state:
            return get_uniform_priors(actions), DEFAULT_SCORE
        score = await score_candidate(
            self.run, self.verifier, Candidate(opening(self.run.question), tuple(steps))
        )
        return get_uniform_priors(actions), get_score_value(score)

    def get_steps(self, state: Trajectory) -> Sequence[str]:
        return [text for _, text in state if text]

    def get_action_index(self, state: Trajectory, action: ReasoningAction) -> int:
        return REASONING_ACTIONS.index(action)


async def encode_steps(embedder: Embedder, question: Question, steps: Sequence[str]) -> Vectors:
    """Concatenate the embeddings of the question and of the steps. No steps are encoded as zeros."""
    question_vector, *step_vectors = await embedder.embed(
        [question.text, *(["\n".join(steps)] if steps else [])]
    )
    return np.concatenate([question_vector, step_vectors[0] if steps else np.zeros_like(question_vector)])


def format_steps(steps: Sequence[str]) -> str:
    """Format the steps for a prompt. Return "" if there are none."""
    return "\n".join(["Steps so far:", *steps]) if steps else ""
