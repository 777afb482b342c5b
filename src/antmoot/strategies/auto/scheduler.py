"""Decides which attempt comes next in a live search, and when the search stops."""

import math
from dataclasses import dataclass

from antmoot.answers.wording import OPEN_KEY_PREFIX
from antmoot.strategies.auto.confidence import count_required_attempts
from antmoot.strategies.auto.first_answers import FirstAnswerStatistics
from antmoot.strategies.auto.methods import METHODS
from antmoot.strategies.auto.policy import REQUIRED_LEADS, Effort
from antmoot.strategies.auto.search import SearchState

MAX_VOTED_LENGTH = 200
"""The number of characters above which a reply without a value does not recur."""
THINKING_PROBABILITY = 0.8
"""The posterior probability of the best answer below which the model thinks."""
FITTED_THINKING_PROBABILITY = 0.7
"""The same for a fitted policy, whose probabilities are lower than those of the untrained one."""
MIN_CHEAP_ATTEMPTS = 2
"""The number of attempts without thinking after which remaining doubt leads to thinking."""
MAX_THINKING_ATTEMPTS: dict[Effort, int] = {"low": 0, "medium": 1, "high": 3}


@dataclass
class AttemptScheduler:
    """Applies the policy's threshold, and the rules that training does not simulate."""

    search: SearchState
    effort: Effort
    max_attempts: int
    min_confidence: float
    min_attempts: int = 1
    thinking_index: int | None = None
    """The index of an action that is scheduled by `THINKING_PROBABILITY` instead of by its gain."""
    counts_votes: bool = False
    """Whether the attempts are unweighted votes of one model, so that `REQUIRED_LEADS` can apply."""
    first_answers: FirstAnswerStatistics | None = None
    """If set, it decides whether a reasoning model's first answer is final."""

    @property
    def is_prose_reply(self) -> bool:
        """Whether the first reply is long prose without a value, with which no other reply could agree."""
        search = self.search
        if self.min_confidence or search.run.check or search.record_vote or len(search.attempts) != 1:
            return False
        answer = search.attempts[0].valid_answer
        return bool(answer and answer.key.startswith(OPEN_KEY_PREFIX) and len(answer.text) > MAX_VOTED_LENGTH)

    def schedule_wave(self, width: int) -> int:
        """Schedule up to `width` attempts, and return their number. 0 ends the search."""
        scheduled = self.search.scheduled
        if self.is_prose_reply or self._accepts_first_answer():
            return 0
        start = len(scheduled)
        while len(scheduled) < min(start + width, self.max_attempts):
            action_index = self._select_action()
            if action_index is None or self._awaits_draft(action_index, scheduled[start:]):
                break
            scheduled.append(action_index)
        return len(scheduled) - start

    def predict_schedule(self, max_count: int) -> list[int]:
        """Return the schedule, extended by up to `max_count` attempts that follow if the search continues.

        The extension ends before an attempt that reads previous ones, and before an expensive step:
        thinking, or escalation to the pool's last model.
        """
        search, schedule = self.search, list(self.search.scheduled)
        actions, last_model_index = search.policy.actions, len(search.run.pool) - 1
        has_escalated = actions[schedule[-1]].model_index == last_model_index
        max_length = min(len(schedule) + max_count, self.max_attempts)
        if self._can_think() or schedule[-1] == self.thinking_index:
            max_length = min(max_length, MIN_CHEAP_ATTEMPTS)
        while len(schedule) < max_length:
            action_index, gain = search.select_next_action(schedule, self.thinking_index)
            action = actions[action_index]
            is_escalation = action.model_index == last_model_index and not has_escalated
            awaits_draft = self._awaits_draft(action_index, schedule[len(search.scheduled) - 1 :])
            if gain < 0 or is_escalation or awaits_draft or METHODS[action.method].reads_history:
                break
            schedule.append(action_index)
        return schedule

    def record_outcome(self) -> None:
        """Update `first_answers` after a search that made further attempts."""
        search = self.search
        if self.first_answers and len(search.attempts) > 1 and (tokens := self._get_first_thinking_length()):
            first, best = search.attempts[0].valid_answer, search.best_solution.answer
            self.first_answers.record_outcome(tokens, not (first and best and first.key == best.key))

    def _awaits_draft(self, action_index: int, wave: list[int]) -> bool:
        """Return whether the action reads a draft that is in the same `wave` of action indexes."""
        return bool(self.search.policy.prerequisites[wave, action_index].any())

    def _accepts_first_answer(self) -> bool:
        if not self.first_answers or len(self.search.scheduled) != 1:
            return False
        tokens = self._get_first_thinking_length()
        return bool(tokens) and self.first_answers.should_accept(tokens)

    def _get_first_thinking_length(self) -> int:
        """Return the token count of the first attempt if it has thinking and an answer, or else 0."""
        first = next(iter(self.search.attempts), None)
        if first and first.valid_answer and first.features.get("thought") and first.solution.reply:
            return first.solution.reply.usage.completion_tokens
        return 0

    def _select_action(self) -> int | None:
        search = self.search
        action_index, gain = search.select_next_action(search.scheduled, self.thinking_index)
        has_gain = gain >= self._get_threshold()
        if self._can_think() and search.attempts:
            is_due = len(search.scheduled) >= MIN_CHEAP_ATTEMPTS or not has_gain
            min_probability = FITTED_THINKING_PROBABILITY if search.policy.kinds else THINKING_PROBABILITY
            if is_due and search.probability < min_probability:
                return self.thinking_index
        return action_index if has_gain else None

    def _can_think(self) -> bool:
        index = self.thinking_index
        return index is not None and self.search.scheduled.count(index) < MAX_THINKING_ATTEMPTS[self.effort]

    def _get_threshold(self) -> float:
        search = self.search
        if len(search.scheduled) < self.min_attempts or self._can_reach_min_confidence():
            return 0
        if search.record_vote:
            return math.inf if search.record_vote.is_resolved(self.effort) else 0
        return 0 if self._lacks_required_lead() else search.policy.thresholds[self.effort]

    def _lacks_required_lead(self) -> bool:
        """Return whether a reasoning model's best answer is fewer than `REQUIRED_LEADS` votes ahead.

        The untrained policy assumes that errors recur, so it stops early in a close vote. A reasoning
        model's majority is usually correct even then.
        """
        search = self.search
        has_thinking = any(attempt.features.get("thought") for attempt in search.attempts)
        return self.counts_votes and has_thinking and search.vote_lead < REQUIRED_LEADS[self.effort]

    def _can_reach_min_confidence(self) -> bool:
        """Return whether the confidence is too low, and the remaining attempts could raise it enough."""
        search = self.search
        if search.confidence >= self.min_confidence:
            return False
        required_count = count_required_attempts(self.min_confidence, search.dissent_count)
        return search.is_calibrated or required_count <= self.max_attempts
