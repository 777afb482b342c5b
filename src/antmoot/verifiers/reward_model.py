"""A reward model on a server as a verifier."""

import json
from dataclasses import dataclass

from antmoot.core.ports import Request
from antmoot.core.question import Message
from antmoot.core.run import Run
from antmoot.core.verifier import Candidate, Score
from antmoot.reasoning.attempts import suppress_model_error
from antmoot.reasoning.prompts import format_question, join_paragraphs


@dataclass(frozen=True)
class RewardModelVerifier:
    """Scores a candidate with an outcome or process reward model.

    The reward backend is a model whose reply is a JSON list of probabilities: one for an outcome model, or
    one per step. So its calls are budgeted, retried and journaled like any others. A path is as good as its
    worst step.
    """

    name: str
    """The name of the reward model in the config."""

    @property
    def identity(self) -> str:
        return f"reward {self.name}"

    def prepare(self, run: Run) -> None:
        pass

    async def score(self, run: Run, candidate: Candidate) -> Score | None:
        question = join_paragraphs(*run.question.context, format_question(run.question))
        messages = (*run.question.history, Message("user", question), Message("assistant", candidate.text))
        request = Request(messages, max_tokens=1)
        reply = await suppress_model_error(run, run.ask(request, model=self.name, purpose="reward"))
        step_values = tuple(json.loads(reply.text)) if reply else ()
        return Score(min(step_values), step_values) if step_values else None
