"""A generative judge: the model scores a candidate by answering whether it is correct."""

from dataclasses import dataclass
from math import fsum
from typing import NamedTuple

from antmoot.core.run import Run
from antmoot.core.verifier import Candidate, Score, Verifier
from antmoot.reasoning.attempts import suppress_model_error
from antmoot.reasoning.experts import GENERALIST, Expert
from antmoot.reasoning.labels import poll_labels, request_labels
from antmoot.reasoning.prompts import build_review_prompt

GRADE_LABELS = ("Yes", "Maybe", "No")


class LabelScale(NamedTuple):
    """The score of each of `GRADE_LABELS`."""

    yes: float
    maybe: float
    no: float


LINEAR_SCALE = LabelScale(yes=1.0, maybe=0.5, no=0.0)


@dataclass(frozen=True)
class JudgeVerifier:
    """Scores a candidate by the probabilities of the model's labels.

    With an `expert`, that expert's model answers Yes or No in one greedy call. The score is the
    probability of Yes, and an unreadable reply or a failed call gives no score.

    Without one, the central model answers Yes, Maybe or No. The score is the expected value of the
    label on the scale, and counts as Maybe if no reply is readable.
    """

    expert: Expert | None = None
    model: str | None = None
    """The model that answers Yes or No, as a generalist. It overrides `expert`."""
    purpose: str = "rate"
    """The purpose of the judge's calls in the trace."""
    ballot_count: int = 1
    """The number of labels sampled from a backend without label probabilities. Unused with `expert`."""
    temperature: float = 0.0
    """The sampling temperature if `ballot_count` exceeds 1."""
    step_scale: LabelScale = LINEAR_SCALE
    """The label scores for a partial path. Unused with `expert`."""
    solution_scale: LabelScale = LINEAR_SCALE
    """The label scores for a complete solution. Unused with `expert`."""

    @property
    def name(self) -> str:
        return self.model or (self.expert.role if self.expert else "evaluator")

    @property
    def identity(self) -> str:
        return repr(self)

    def prepare(self, run: Run) -> None:
        pass

    async def score(self, run: Run, candidate: Candidate) -> Score | None:
        if self.model:
            return await self._request_approval(
                run, candidate, GENERALIST.model_copy(update={"model": self.model})
            )
        if self.expert:
            return await self._request_approval(run, candidate, self.expert)
        return await self._request_grade(run, candidate)

    async def _request_approval(self, run: Run, candidate: Candidate, expert: Expert) -> Score | None:
        work = candidate.solution or candidate.text
        messages = build_review_prompt(candidate.messages, work, f"Say Yes or No.\n{expert.introduction}")
        model = expert.select_model(run.pool)
        probabilities = await suppress_model_error(
            run, request_labels(run, messages, ("Yes", "No"), model=model, purpose=self.purpose)
        )
        return Score(probabilities.get("Yes", 0.0)) if probabilities else None

    async def _request_grade(self, run: Run, candidate: Candidate) -> Score:
        work = candidate.solution or candidate.text
        messages = build_review_prompt(candidate.messages, work, "Say Yes, Maybe or No.")
        scale = self.solution_scale if candidate.solution else self.step_scale
        shares = await poll_labels(
            run, messages, GRADE_LABELS, self.ballot_count, self.temperature, purpose=self.purpose
        )
        if not shares:
            return Score(scale.maybe)
        expected = fsum(value * shares[label] for label, value in zip(GRADE_LABELS, scale, strict=True))
        return Score(min(1.0, expected))


def is_self_judge(verifier: Verifier | None) -> bool:
    """Return whether `verifier` is the papers' evaluator: the pool's own models as judges."""
    return isinstance(verifier, JudgeVerifier) and verifier.model is None
