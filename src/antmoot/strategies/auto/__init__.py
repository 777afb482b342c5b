"""The `auto` strategy: adaptive sampling over several methods and models, with a calibrated confidence."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

from pydantic import BeforeValidator, Field

from antmoot.answers import get_output_type
from antmoot.core.errors import InputError
from antmoot.core.ports import get_capacity
from antmoot.core.run import Run
from antmoot.core.solution import Solution
from antmoot.core.strategy import split_list
from antmoot.core.verifier import Verifier
from antmoot.reasoning.attempts import attempt
from antmoot.reasoning.selection import find_verified
from antmoot.strategies.auto.confidence import count_required_attempts
from antmoot.strategies.auto.first_answers import get_first_answer_statistics
from antmoot.strategies.auto.methods import SAMPLING_TEMPERATURE, Attempt, Method
from antmoot.strategies.auto.policy import DEFAULT_MAX_ATTEMPTS, Effort
from antmoot.strategies.auto.policy_selection import (
    load_policies,
    select_built_in_policy,
    select_gate_policy,
)
from antmoot.strategies.auto.scheduler import AttemptScheduler
from antmoot.strategies.auto.search import SearchState
from antmoot.strategies.auto.shortlist import select_shortlist
from antmoot.strategies.auto.speculation import DEFAULT_SPECULATION_WIDTH, SpeculativeExecutor
from antmoot.verifiers.option import VerifiedStrategy

CONFIDENT_PROBABILITY = 0.5
"""The minimum posterior probability for which the stop reason is `confident`."""


class Auto(VerifiedStrategy):
    """Makes attempts while the expected accuracy gain of the next one justifies its cost.

    This is antmoot's own method, and the default strategy.
    """

    effort: Effort = "medium"
    """low, medium or high. Higher effort makes another attempt for a smaller expected gain in accuracy."""
    min_confidence: float = Field(default=0, ge=0, le=1)
    """The confidence below which the answer is withheld."""
    attempts: int | None = Field(default=None, ge=1, le=256)
    """The maximum number of attempts. Default: 4, 8 or 24 by effort, plus 2 for each additional model, and
    up to 24 if an uncalibrated min_confidence needs them."""
    width: int = Field(default=1, ge=1, le=256)
    """The number of concurrent attempts. A higher value lowers latency on a server but wastes attempts."""
    low_latency: bool = False
    """Whether to start 4 attempts at once (or `width`, if above 1) and cancel those that are not needed. It
    gives the answer of a sequential search in about the time of one call, for about twice the tokens."""
    methods: Annotated[tuple[Method, ...], BeforeValidator(split_list)] = ()
    """The methods to choose from, joined by +. Default: those of the model's policy."""
    gate: Path | None = None
    """A directory written by `antmoot train gate`."""

    async def load_resources(self, run: Run) -> None:
        await super().load_resources(run)
        if self.gate:
            load_policies(self.gate, run)

    def create_default_verifier(self, run: Run) -> Verifier | None:
        return None if self.gate else super().create_default_verifier(run)

    async def solve(self, run: Run) -> Solution:
        run.details["calibrated"] = False
        verifier = self.create_verifier(run)
        identity = verifier.identity if verifier else None
        gate_policy = select_gate_policy(run, self.gate, identity) if self.gate else None
        if not get_output_type(run.question).is_comparable:
            return await self._answer_open_question(run)
        policy = gate_policy or select_built_in_policy(run, identity)
        # A gate's targets hold only for the actions that it was fitted with.
        adds_thinking = not gate_policy and self._can_add_thinking(run)
        if self.methods:
            policy = policy.with_methods(self.methods)
        elif adds_thinking:
            policy = policy.with_thinking()
        elif not policy.kinds and len(run.pool) == 1 and not run.check and select_shortlist(run.question):
            # Samples from the whole list would repeat the draft's bias.
            policy = policy.with_methods(("draft", "shortlist"))

        search = SearchState(run, policy, verifier)
        is_verifier_fitted = policy.verifier_identity == identity
        counts_votes = len(run.pool) == 1 and not (policy.kinds or verifier or run.check)
        trusts_first_answers = counts_votes and not self.min_confidence and self.effort != "high"
        scheduler = AttemptScheduler(
            search,
            self.effort,
            self._get_max_attempts(search),
            self.min_confidence,
            # Until a verifier's weight is fitted, its approval does not replace a second attempt.
            min_attempts=2 if verifier and not is_verifier_fitted else 1,
            thinking_index=len(policy.actions) - 1 if adds_thinking else None,
            counts_votes=counts_votes,
            first_answers=get_first_answer_statistics(run) if trusts_first_answers else None,
        )
        return await self._run_search(run, scheduler)

    def _can_add_thinking(self, run: Run) -> bool:
        if self.methods or run.reasoning_effort or len(run.pool) > 1:
            return False
        can_switch = get_capacity(run.model()).default_thinking is not None
        return can_switch and get_output_type(run.question).supports_steps

    def _get_max_attempts(self, search: SearchState) -> int:
        """Return the attempt limit, and warn if an uncalibrated `min_confidence` needs more attempts."""
        max_attempts = self.attempts or search.policy.get_max_attempts(self.effort)
        if search.is_calibrated or search.run.check or not self.min_confidence:
            return max_attempts
        required_count = count_required_attempts(self.min_confidence)
        if not self.attempts:
            max_attempts = max(max_attempts, int(min(1.5 * required_count, DEFAULT_MAX_ATTEMPTS["high"])))
        if required_count > max_attempts:
            search.run.warnings.add(
                f"min_confidence={self.min_confidence:g} needs more than {max_attempts} agreeing attempts"
                " while the confidence is not calibrated: lower it, raise attempts, or train a gate"
            )
        return max_attempts

    async def _run_search(self, run: Run, scheduler: AttemptScheduler) -> Solution:
        search = scheduler.search

        def schedule_wave(_: object) -> int:
            return scheduler.schedule_wave(self.width)

        def record_attempt(action_index: int, new_attempt: Attempt) -> None:
            # The policy was fitted without the thinking action.
            search.is_calibrated &= action_index != scheduler.thinking_index
            search.record_attempt(action_index, new_attempt)
            run.details["calibrated"] = search.is_calibrated
            run.best_so_far = replace(search.best_solution, withheld=self._should_withhold(search))

        def record_wave(completed: list[tuple[int, Attempt]]) -> bool:
            for action_index, new_attempt in completed[len(search.attempts) :]:
                record_attempt(action_index, new_attempt)
            return bool(search.best_solution.verified or run.exceeded_limit)

        run.best_so_far = Solution("", None, withheld=self._should_withhold(search))
        if self.low_latency:
            width = self.width if self.width > 1 else DEFAULT_SPECULATION_WIDTH
            await SpeculativeExecutor(scheduler, width, record_attempt).run_search()
        else:
            await run.map(
                search.run_attempt, search.iterate_schedule(), until=record_wave, wave=schedule_wave
            )
        if not search.scheduled:
            raise InputError(f"none of methods={'+'.join(self.methods)} can start on this question")
        scheduler.record_outcome()
        if search.best_solution.verified:
            return search.best_solution.with_confidence(None).with_stop_reason("verified")
        if scheduler.is_prose_reply:
            return run.best_so_far.with_confidence(None).with_stop_reason("chat")
        return run.best_so_far.with_stop_reason(self._get_stop_reason(scheduler))

    def _get_stop_reason(self, scheduler: AttemptScheduler) -> str:
        search = scheduler.search
        if search.ranking and self._should_withhold(search):
            return "unsure"
        if search.record_vote:
            return "confident" if search.record_vote.is_resolved(self.effort) else "attempts"
        if search.probability >= CONFIDENT_PROBABILITY and not search.has_contested_program:
            return "confident"
        stopped_early = len(search.attempts) == len(search.scheduled) < scheduler.max_attempts
        return "hopeless" if stopped_early else "attempts"

    def _should_withhold(self, search: SearchState) -> bool:
        min_confidence = max(self.min_confidence, search.policy.min_confidence)
        return search.confidence < min_confidence and not search.best_solution.verified

    async def _answer_open_question(self, run: Run) -> Solution:
        """Return the first reply that passes the check. Open-ended replies have no answer to compare."""
        max_attempts = self.attempts or DEFAULT_MAX_ATTEMPTS[self.effort]
        solutions = await run.map(
            lambda index: attempt(run, temperature=SAMPLING_TEMPERATURE if index else 0),
            range(max_attempts if run.check else 1),
            until=lambda solutions: bool(find_verified(solutions)),
        )
        return find_verified(solutions) or solutions[0].with_stop_reason("chat")
