"""Untrained `auto` on labels, records and tool calls: samples only while some field is in doubt."""

import math
from statistics import fmean

from antmoot.answers import get_output_type
from antmoot.core.question import Question
from antmoot.core.solution import Answer, FieldVoter, Solution
from antmoot.strategies.auto.confidence import estimate_agreement, get_label_probability
from antmoot.strategies.auto.policy import REQUIRED_LEADS, Effort, Policy
from antmoot.strategies.auto.shortlist import select_shortlist

SIMILAR_LABEL_VOTES = 2
"""The number of votes that the first label of a shortlist casts against any other label."""


class RecordVote:
    """The field-by-field vote among the valid answers to one question."""

    def __init__(
        self, question: Question, policy: Policy, voter: FieldVoter, solutions: list[Solution]
    ) -> None:
        top_votes, second_votes = voter.count_top_votes(solutions)
        self._lead = top_votes - second_votes
        merged = voter.merge(solutions, [1.0] * len(solutions)) or solutions[0]
        input_dissent = _count_input_dissent(question, policy, merged.answer) if merged.answer else 0
        self.dissent_count = max(len(solutions) - top_votes, 0) + input_dissent
        """The number of votes against the least certain field."""
        vote_count = (merged.confidence or 0) * len(solutions)
        agreement = estimate_agreement(
            vote_count, len(solutions) + input_dissent, get_label_probability(merged)
        )
        self.solution = merged.with_confidence(agreement * _compute_token_probability(solutions))
        """The merged answer, with a conservative confidence in its least certain field."""

    def is_resolved(self, effort: Effort) -> bool:
        return self._lead >= REQUIRED_LEADS[effort]


def _count_input_dissent(question: Question, policy: Policy, answer: Answer) -> int:
    """Return the votes that the question's text casts against `answer`. They lower only its confidence."""
    uses_shortlist = any(action.method == "shortlist" for action in policy.actions)
    if uses_shortlist and (shortlist := select_shortlist(question)):
        return SIMILAR_LABEL_VOTES * (answer.text != shortlist[0])
    return int(bool(get_output_type(question).find_ungrounded_fields(answer)))


def _compute_token_probability(solutions: list[Solution]) -> float:
    """Return the geometric mean probability of a generated token, which ranks answers with equal votes."""
    replies = (solution.reply for solution in solutions)
    logprobs = [reply.logprob for reply in replies if reply and reply.logprob is not None]
    return math.exp(min(fmean(logprobs or [0]), 0))
