"""The thought generator and the search algorithms, on a tree with scripted steps and scores."""

from collections import defaultdict
from itertools import count

import pytest

from antmoot import ACO, Question, Solution, Strategy, ToT
from antmoot.core.verifier import Score
from antmoot.reasoning.prompts import opening
from antmoot.reasoning.search import Search
from antmoot.reasoning.tree import ThoughtTree
from tests.support.scripted import ScriptedModel, get_last_prompt, solve_with

QUESTION = "How many are left?"
GREEDY = {"": "left\nAnswer: 1", "right\n": "Answer: 3"}
SAMPLED = {"": "right\nAnswer: 9", "left\n": "Answer: 2", "right\n": "Answer: 4"}


def reply_by_prefill(request):
    return (SAMPLED if request.temperature else GREEDY)[request.prefill]


class LookupVerifier:
    """Scores a candidate by its last step."""

    name = identity = "lookup"

    def __init__(self, scores):
        self.scores = scores

    async def score(self, run, candidate):
        return Score(self.scores.get(candidate.steps[-1].removeprefix("Answer: "), 0.5))


async def run_search(
    algorithm, scores, script=reply_by_prefill, question=QUESTION, prefills=True, depth=2, **settings
):
    class SearchStrategy(Strategy):
        async def solve(self, run) -> Solution:
            tree = ThoughtTree(run, "tree", opening(run.question), depth=depth, branch=2)
            return await Search(tree, LookupVerifier(scores), **settings).solve(algorithm)

    return await solve_with(ScriptedModel(script, prefills=prefills), question, SearchStrategy())


MISLEADING_SCORES = {"left": 0.9, "right": 0.8, "1": 0.3, "2": 0.4, "3": 0.6, "4": 0.7}


@pytest.mark.parametrize(
    ("algorithm", "settings", "answer"),
    [
        ("bfs", {}, "2"),
        ("bfs", {"beam_width": 2}, "4"),
        ("dfs", {}, "2"),
        ("dfs", {"prune_threshold": 0.5}, "4"),
        ("dfs", {"prune_threshold": 0.5, "max_expansions": 2}, "2"),
        ("astar", {}, "4"),
        ("astar", {"prune_threshold": 0.95}, "2"),
    ],
)
async def test_search_needs_beam_or_backtracking_after_misleading_first_step(algorithm, settings, answer):
    result = await run_search(algorithm, MISLEADING_SCORES, **settings)
    assert (result.answer, result.confidence) == (answer, MISLEADING_SCORES[answer])


async def test_tree_generates_greedy_path_once():
    result = await run_search("bfs", {"left": 0.9, "1": 0.9})
    assert result.reasoning == "left\nAnswer: 1"
    assert [(call.prefill, call.temperature) for call in result.trace.calls] == [
        ("", 0),
        ("", 0.7),
        ("left\n", 0.7),
    ]


@pytest.mark.parametrize(
    ("step", "children"),
    [("So he has 3 * 4 = 12 pears.", 1), ("He has 3 + 4 = 7.", 2), ("He has 3 * 4 = 13.", 2)],
)
async def test_tree_merges_steps_with_same_arithmetic(step, children):
    result = await run_search(
        "bfs", {}, lambda request: f"{step if request.temperature else '3 * 4 = 12'}\nAnswer: 5"
    )
    thoughts = [note.data["id"] for note in result.trace.notes if note.kind == "thought"]
    assert sum(node.count(".") == 1 for node in thoughts) == children


async def test_tree_without_prefill_prompts_with_steps_and_strips_repeats():
    def script(request):
        return "left\nAnswer: 2" if "Steps so far:\nleft" in get_last_prompt(request) else "left\nAnswer: 1"

    result = await run_search("bfs", {"2": 0.9}, script, prefills=False)
    assert result.reasoning == "left\nAnswer: 2"


async def test_tree_uses_complete_replies_for_open_question():
    poems = (f"Roses {number}\nare red" for number in count())
    result = await run_search(
        "bfs", {"Roses 1\nare red": 1}, lambda _: next(poems), Question("A poem", kind="open")
    )
    assert result.answer == "Roses 1\nare red"


async def test_tree_samples_are_independent_of_search_order():
    def script(request):
        depth = request.prefill.count("\n")
        return f"Step {request.seed} + {depth}" if request.stop else f"Answer: {request.seed}"

    async def collect_seeds(strategy):
        model = ScriptedModel(lambda request: "Yes" if request.labels else script(request), prefills=True)
        await solve_with(model, QUESTION, strategy)
        seeds = defaultdict(set)
        for request in model.requests:
            if request.temperature and not request.labels:
                seeds[request.prefill].add(request.seed)
        return seeds

    all_seeds = await collect_seeds(ToT(search="bfs", depth=3, beam=9))
    for ant_count in (2, 7):
        visited_seeds = await collect_seeds(ACO(verifier="judge", depth=3, colony=ant_count))
        assert len(visited_seeds) > 2
        assert visited_seeds.items() <= all_seeds.items()
