"""The stages that the activated experts run together: validation, debate and vote."""

from dataclasses import dataclass, replace

from antmoot.answers import get_output_type, vote
from antmoot.core.run import Run
from antmoot.core.solution import Solution
from antmoot.core.verifier import Candidate, score_candidate
from antmoot.reasoning.attempts import attempt, suppress_model_error
from antmoot.reasoning.experts import Expert
from antmoot.reasoning.prompts import build_merge_prompt, opening
from antmoot.reasoning.selection import describe_stance
from antmoot.strategies.mot.gate import compute_weights, is_accepting, is_baseline_accepted
from antmoot.verifiers.judge import JudgeVerifier


@dataclass(frozen=True)
class ActiveExpert:
    """An expert that the gate activated, with its gate score."""

    expert: Expert
    gate_score: float


@dataclass(frozen=True)
class ExpertSolution:
    """The current solution of one active expert."""

    author: ActiveExpert
    solution: Solution
    confidence: float
    """The score of the path that its tree search selected. Debate does not change it."""
    model: str

    @property
    def note_data(self) -> dict[str, object]:
        return describe_stance(self.author.expert.role, self.solution)


async def request_approval(run: Run, expert: Expert, baseline: Solution) -> float | None:
    """Return the probability that `expert` accepts `baseline`, or None if there is no readable reply."""
    candidate = Candidate.from_solution(opening(run.question), baseline)
    score = await score_candidate(run, JudgeVerifier(expert, purpose="validate"), candidate)
    return score.value if score else None


async def validate_baseline(run: Run, panel: list[ActiveExpert], baseline: Solution) -> Solution | None:
    """Eq. 11 and 12: return `baseline`, with the mean approval as its confidence, if the panel accepts it."""

    async def request_member_approval(member: ActiveExpert) -> tuple[ActiveExpert, float | None]:
        return member, await request_approval(run, member.expert, baseline)

    responses = dict(await run.map(request_member_approval, panel))
    weights = compute_weights([member.gate_score for member in panel])
    # A missing approval counts as a rejection, but is excluded from the confidence.
    approvals = [responses.get(member) or 0.0 for member in panel]
    for member, approval, weight in zip(panel, approvals, weights.tolist(), strict=True):
        run.note(
            "validation",
            expert=member.expert.role,
            approval=responses.get(member),
            accepts=bool(is_accepting(approval)),
            weight=weight,
        )
    if not is_baseline_accepted(weights, approvals):
        return None
    response_weight = weights @ [responses.get(member) is not None for member in panel]
    return baseline.with_confidence(min(float(weights @ approvals / response_weight), 1.0))


async def run_debate_round(
    run: Run, entries: list[ExpertSolution], round_number: int
) -> list[ExpertSolution]:
    """Eq. 13: revise all solutions concurrently, given the previous round's. A failed revision is ignored."""
    solutions = [entry.solution for entry in entries]

    async def revise_solution(index: int) -> tuple[int, ExpertSolution]:
        entry = entries[index]
        answer = entry.solution.answer
        reminder = (
            f". Your answer was: {answer.text}"
            if answer and not get_output_type(run.question).is_whole_reply
            else ""
        )
        messages = build_merge_prompt(run.question, solutions, entry.author.expert.introduction + reminder)
        revision = await suppress_model_error(
            run, attempt(run, messages, revising=True, model=entry.model, purpose="debate")
        )
        return index, replace(entry, solution=revision) if revision and revision.is_valid else entry

    revisions = dict(await run.map(revise_solution, range(len(entries))))
    revised_entries = [revisions.get(index, entry) for index, entry in enumerate(entries)]
    run.note("debate", round=round_number, answers=[entry.note_data for entry in revised_entries])
    return revised_entries


def run_weighted_vote(run: Run, entries: list[ExpertSolution], alpha: float) -> Solution:
    """Eq. 9 and 14: return the solution whose answer has the most weight."""
    scores = [entry.author.gate_score for entry in entries]
    weights = compute_weights(scores, [entry.confidence for entry in entries], alpha).tolist()
    ballots = [entry.note_data | {"weight": weight} for entry, weight in zip(entries, weights, strict=True)]
    run.note("vote", ballots=ballots)
    return vote([entry.solution for entry in entries], weights)
