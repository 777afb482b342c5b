"""The live search of `auto`: makes the calls that `decision` selects, and writes them to the trace."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import count, takewhile
from typing import NamedTuple

import numpy as np

from antmoot.answers import resolve_keys
from antmoot.answers.voting import get_field_voter
from antmoot.core.run import Run
from antmoot.core.solution import Solution
from antmoot.core.verifier import Verifier
from antmoot.strategies.auto.confidence import estimate_agreement, get_label_probability
from antmoot.strategies.auto.decision import (
    UNFINISHED_REASONS,
    DecisionState,
    Observation,
    compute_weights,
    find_contested_programs,
    rank_answers,
    select_action,
    update_state,
)
from antmoot.strategies.auto.methods import Attempt, is_available, run_method
from antmoot.strategies.auto.policy import Policy
from antmoot.strategies.auto.posterior import NO_ANSWER, FloatArray, compute_overlap
from antmoot.strategies.auto.records import RecordVote
from antmoot.verifiers.features import (
    ERROR_DESCRIPTIONS,
    compute_relative_verifier_feature,
    should_abort,
    vectorize_features,
)

MAX_ABORTED = 2
"""The maximum number of aborted replies. A recurring "error" may be valid, such as base-2 arithmetic."""


class AttemptId(NamedTuple):
    """Identifies an attempt on a question, and determines its seed."""

    action_index: int
    repetition: int
    """The number of previous attempts by the same action."""


def get_last_attempt_id(schedule: Sequence[int]) -> AttemptId:
    """Return the id of the last attempt in `schedule`, a sequence of action indexes."""
    return AttemptId(schedule[-1], schedule.count(schedule[-1]) - 1)


@dataclass(frozen=True)
class RankedAnswer:
    """One distinct answer."""

    solution: Solution
    """Its best solution, with the confidence to report."""
    probability: float
    """Its posterior probability under the policy, which decides when to stop."""
    vote_count: int


class SearchState:
    """The scheduled and completed attempts on one question."""

    def __init__(self, run: Run, policy: Policy, verifier: Verifier | None) -> None:
        self.run, self.policy, self._verifier = run, policy, verifier
        self.scheduled: list[int] = []
        """The action index of every attempt, including those that are in flight or failed."""
        self.attempts: list[Attempt] = []
        """The completed attempts."""
        self.ranking: list[RankedAnswer] = []
        """In descending order of probability."""
        self.is_calibrated = policy.is_calibrated and bool(policy.kinds) and not (run.check or run.key)
        self.record_vote: RecordVote | None = None
        """Replaces the ranking if the answers are records, unless the policy was fitted on whole records."""
        self.best_solution = Solution("", None)
        self._state = DecisionState.create_empty(np.array([len(run.question.choices)]))

    @property
    def confidence(self) -> float:
        return self.best_solution.confidence or 0.0

    @property
    def probability(self) -> float:
        """The posterior probability of the best answer."""
        return self.ranking[0].probability if self.ranking else 0.0

    @property
    def dissent_count(self) -> int:
        """The number of answers that differ from the best one, or from its least certain field."""
        if self.record_vote:
            return self.record_vote.dissent_count
        return sum(answer.vote_count for answer in self.ranking[1:])

    @property
    def vote_lead(self) -> int:
        """The number of votes by which the best answer is ahead of every other."""
        best_count, *other_counts = [answer.vote_count for answer in self.ranking] or [0]
        return best_count - max(other_counts, default=0)

    @property
    def has_contested_program(self) -> bool:
        return bool(find_contested_programs(self.policy, self._state)[0])

    def select_next_action(self, schedule: Sequence[int], excluded_index: int | None) -> tuple[int, float]:
        """Return the best available action after those in `schedule`, and its expected gain per unit cost."""
        run, actions, solutions = self.run, self.policy.actions, self._get_ranked_solutions()
        availability = [
            index != excluded_index
            and is_available(run, action.method, run.pool[action.model_index], self.attempts, solutions)
            for index, action in enumerate(actions)
        ]
        attempt_counts = [schedule.count(index) for index in range(len(actions))]
        indexes, gains = select_action(
            self.policy, self._state, np.array([attempt_counts]), np.array([availability])
        )
        return int(indexes[0]), float(gains[0])

    def iterate_schedule(self) -> Iterator[int]:
        """Yield the indexes of `scheduled` lazily, including those that are appended during iteration."""
        return takewhile(lambda index: index < len(self.scheduled), count())

    async def run_attempt(self, schedule_index: int) -> tuple[int, Attempt]:
        """Make a scheduled attempt, and return it with its action index."""
        attempt_id = get_last_attempt_id(self.scheduled[: schedule_index + 1])
        return attempt_id.action_index, await self.run_action(attempt_id)

    async def run_action(self, attempt_id: AttemptId) -> Attempt:
        """Make an attempt, which need not be scheduled."""
        action = self.policy.actions[attempt_id.action_index]
        aborted_count = sum(attempt.finish == "abandoned" for attempt in self.attempts)
        return await run_method(
            self.run,
            action.method,
            self.run.pool[action.model_index],
            repetition=attempt_id.repetition,
            history=self.attempts,
            ranking=self._get_ranked_solutions(),
            should_abort=should_abort if self.policy.early_abort and aborted_count < MAX_ABORTED else None,
            verifier=self._verifier,
            controls_thinking=any(other.method == "think" for other in self.policy.actions),
            # A trained policy was fitted on independent attempts.
            constrains_retries=not self.policy.kinds,
        )

    def record_attempt(self, action_index: int, attempt: Attempt) -> None:
        """Update the ranking with a completed attempt, and write an `evidence` note."""
        self.attempts.append(attempt)
        # A new answer may change the key of a previous one, as when a bare number joins the leading unit.
        keys = resolve_keys([other.valid_answer for other in self.attempts])
        answer_ids = np.array([[keys.index(key) if key else NO_ANSWER for key in keys]])
        features = self._build_features()
        observation = Observation(
            action_indexes=np.array([action_index]),
            answer_ids=answer_ids[:, -1],
            has_answer=np.array([attempt.solution.answer is not None]),
            is_unfinished=np.array([attempt.finish in UNFINISHED_REASONS]),
            features=features[:, -1],
            overlaps=np.array([[compute_overlap(attempt.text, other.text) for other in self.attempts]]),
        )
        weights = compute_weights(self.policy, self._state.action_indexes, features[:, :-1])
        previous_state = replace(self._state, answer_ids=answer_ids[:, :-1], weights=weights)
        self._state = update_state(self.policy, previous_state, observation)
        self.ranking = self._rank_answers(keys)
        self._update_best_solution()
        self._write_note(action_index, attempt)

    def _build_features(self) -> FloatArray:
        """Return the features of every attempt, with shape (1, attempt, feature)."""
        features = [dict(attempt.features) for attempt in self.attempts]
        scores = {index: attempt.score for index, attempt in enumerate(self.attempts) if attempt.score}
        if not self.policy.kinds and any(score.raw_weight for score in scores.values()):
            max_weight = max(score.weight for score in scores.values())
            for index, score in scores.items():
                features[index]["verifier"] = compute_relative_verifier_feature(score, max_weight)
        return np.array([list(map(vectorize_features, features))])

    def _rank_answers(self, keys: list[str | None]) -> list[RankedAnswer]:
        answers: dict[str, RankedAnswer] = {}
        answer_count = sum(key is not None for key in keys)
        for index in rank_answers(self.policy, self._state)[0].tolist():
            if (key := keys[index]) and key not in answers:
                attempt, probability = self.attempts[index], float(self._state.probabilities[0, index])
                agreement = estimate_agreement(
                    keys.count(key), answer_count, get_label_probability(attempt.solution)
                )
                confidence = probability if self.is_calibrated else probability * agreement
                answers[key] = RankedAnswer(
                    attempt.solution.with_confidence(confidence), probability, keys.count(key)
                )
        return list(answers.values())

    def _update_best_solution(self) -> None:
        solutions = [attempt.solution for attempt in self.attempts]
        voter = get_field_voter(solutions)
        if not self.ranking:
            self.best_solution = solutions[0]
        elif voter and not self.policy.kinds and not self.run.check:  # A merged record is not checked.
            valid_solutions = [solution for solution in solutions if solution.is_valid]
            self.record_vote = RecordVote(self.run.question, self.policy, voter, valid_solutions)
            self.best_solution = self.record_vote.solution
        else:
            votes = [
                (answer.text, ranked.vote_count / len(solutions))
                for ranked in self.ranking
                if (answer := ranked.solution.answer)
            ]
            self.best_solution = replace(self.ranking[0].solution, votes=votes)

    def _get_ranked_solutions(self) -> list[Solution]:
        return [answer.solution for answer in self.ranking]

    def _write_note(self, action_index: int, attempt: Attempt) -> None:
        action = self.policy.actions[action_index]
        self.run.note(
            "evidence",
            call=attempt.solution.call,
            expert=action.method,
            model=self.run.pool[action.model_index],
            answer=self._get_answer_text(attempt.solution),
            faults=[
                description
                for name, description in ERROR_DESCRIPTIONS.items()
                if attempt.features.get(name) and self.policy.feature_weights.get(name)
            ],
            weight=float(self._state.weights[0, -1]),
            parent=attempt.parent_call,
            beliefs=[
                {"answer": self._get_answer_text(solution), "probability": solution.confidence}
                for solution in self._get_ranked_solutions()
            ],
        )

    def _get_answer_text(self, solution: Solution) -> str | None:
        """Return the answer as it was first written, so that the trace has one text for each answer."""
        if not solution.answer:
            return None
        answers = (attempt.solution.answer for attempt in self.attempts)
        return next(answer.text for answer in answers if answer and answer.key == solution.answer.key)
