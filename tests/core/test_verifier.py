import pytest

from antmoot import Strategy
from antmoot.core.verifier import DEFAULT_SCORE, Candidate, Score, get_score_value, score_candidate
from antmoot.reasoning.attempts import attempt
from antmoot.reasoning.prompts import opening
from tests.support.scripted import solve_with


class RecordingVerifier:
    name = identity = "recording"

    def __init__(self, result):
        self.result, self.candidates = result, []

    async def score(self, run, candidate):
        self.candidates.append(candidate)
        return self.result


async def solve_and_score(reply, verifier, tree_name="tree", **options):
    class ScoringStrategy(Strategy):
        async def solve(self, run):
            solution = await attempt(run)
            candidate = Candidate.from_solution(opening(run.question), solution)
            score = await score_candidate(run, verifier, candidate, tree_name=tree_name, node_id="0.1")
            return solution.with_confidence(get_score_value(score))

    return await solve_with(lambda _: reply, "How many legs have 3 cats?", ScoringStrategy(), **options)


@pytest.mark.parametrize(
    ("score", "rating", "confidence"), [(Score(0.8), 0.8, 0.8), (None, None, DEFAULT_SCORE)]
)
async def test_score_candidate_records_verifier_score(score, rating, confidence):
    verifier = RecordingVerifier(score)
    result = await solve_and_score("3 * 4 = 12\nAnswer: 12", verifier)
    [note] = result.trace.notes
    assert (note.kind, note.data) == (
        "rating",
        {"tree": "tree", "id": "0.1", "expert": "recording", "rating": rating},
    )
    assert result.confidence == confidence
    assert [candidate.steps for candidate in verifier.candidates] == [("3 * 4 = 12", "Answer: 12")]


@pytest.mark.parametrize(
    ("reply", "check", "rating"),
    [("Answer: 12", lambda _: True, 1), ("Answer: 12", lambda _: False, 0), ("Hmm.", None, 0)],
)
async def test_score_candidate_skips_verifier_for_checked_or_unanswered_solution(reply, check, rating):
    verifier = RecordingVerifier(Score(0.8))
    result = await solve_and_score(reply, verifier, check=check)
    assert ([note.data["rating"] for note in result.trace.notes], verifier.candidates) == ([rating], [])


async def test_score_candidate_writes_no_note_outside_a_tree():
    result = await solve_and_score("Answer: 12", RecordingVerifier(Score(0.8)), tree_name=None)
    assert (result.confidence, list(result.trace.notes)) == (0.8, [])
