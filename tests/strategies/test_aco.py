import pytest

from antmoot import ACO, Expert
from tests.support.scripted import ScriptedModel, get_last_prompt, get_purposes, get_reviewed_text, solve_with

QUESTION = "How many red pears?"


def reply_with_two_paths(request):
    """Make the greedy path wrong with score 0.1, and every sampled first step correct with score 0.9."""
    if request.labels:
        probability = 0.9 if "good" in get_reviewed_text(request) else 0.1
        return dict(zip(request.labels, (probability, 1 - probability), strict=True))
    if request.prefill == "Answer:":
        return request.messages[-2].content.rpartition("Answer:")[2]
    if request.prefill:
        return "Answer: 7" if "good" in request.prefill else "Answer: 3"
    return "good pears" if request.temperature else "bad plums\nAnswer: 3"


def get_iteration_notes(result):
    return [note.data for note in result.trace.notes if note.kind == "iteration"]


async def solve_with_colony(strategy, script=reply_with_two_paths, **options):
    return await solve_with(ScriptedModel(script, prefills=True), QUESTION, strategy, **options)


async def test_aco_prefers_higher_scoring_path_over_greedy_path():
    result = await solve_with_colony(ACO(verifier="judge"))
    assert (result.answer, result.stop, result.confidence) == ("7", "converged", pytest.approx(0.9))
    assert result.reasoning == "good pears\nAnswer: 7"
    assert (
        result.details["leading_paths"]
        == [{"leaf": "0.1.0", "steps": ["good pears", "Answer: 7"], "answer": "7"}] * 3
    )
    assert [result.details[key] for key in ("iterations", "path_length", "expert_agreement")] == [3, 2, 1]
    assert get_purposes(result)[-1] == "conclude"


async def test_aco_quality_and_deposit_match_equation_4():
    result = await solve_with_colony(ACO(verifier="judge", beta=100, iterations=1))
    # Cosines 1/√8 and 0; two steps; every ant scores 0.9.
    quality = 0.4 * 0.176777 + 0.3 * 0.590616 + 0.3 * 0.9
    [first_iteration] = get_iteration_notes(result)
    assert [walk["quality"] for walk in first_iteration["walks"]] == pytest.approx([quality] * 5, abs=1e-5)
    assert first_iteration["pheromone"]["0.1"] == pytest.approx(0.9 + 5 * quality, abs=1e-5)
    assert (result.stop, result.details["coherence"]) == ("iterations", pytest.approx(0.176777, abs=1e-5))

    elitist_result = await solve_with_colony(ACO(verifier="judge", beta=100, iterations=1, elitism=2))
    assert get_iteration_notes(elitist_result)[0]["pheromone"]["0.1"] == pytest.approx(
        0.9 + 7 * quality, abs=1e-5
    )


async def test_aco_expands_only_reached_nodes_and_repeats_no_call():
    result = await solve_with_colony(ACO(verifier="judge", beta=100, patience=9))
    assert not any("bad" in call.prefill for call in result.trace.calls)
    # Three proposals at two nodes; five ants rate two first steps and one leaf; one conclusion.
    assert result.usage.calls == 6 + 15 + 1


async def test_aco_uses_ant_models_and_assigns_extra_roles():
    pool = [ScriptedModel(reply_with_two_paths, name, prefills=True) for name in ("small", "central")]
    result = await solve_with(
        pool, QUESTION, ACO(verifier="judge", ants=[Expert(role="Cook", model="small")], colony=2)
    )
    assert [walk["ant"] for walk in get_iteration_notes(result)[0]["walks"]] == ["Cook", "Arithmetic tutor"]
    assert all(request.labels for request in pool[0].requests)
    assert not any("Cook" in get_last_prompt(request) for request in pool[1].requests)


async def test_aco_omits_confidence_when_final_answer_differs_from_path():
    result = await solve_with_colony(
        ACO(verifier="judge"),
        lambda request: " 8" if request.prefill == "Answer:" else reply_with_two_paths(request),
    )
    assert (result.answer, result.confidence) == ("8", None)
