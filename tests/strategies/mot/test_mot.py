import json
import re

import numpy as np
import pytest

from antmoot import Config, Engine, Expert, InputError, MoT
from antmoot.reasoning.gate_file import KNOWLEDGE_FILE, MANIFEST_FILE, NETWORK_FILE, ModelReference
from antmoot.strategies import build_strategy
from antmoot.strategies.mot.gate import GateNetwork
from antmoot.strategies.mot.trained_gate import MotGateConfig, serialize_network
from antmoot.training.gate.stages import Gate
from tests.support.scripted import (
    DIMENSIONS,
    HashingEmbedder,
    ScriptedModel,
    get_last_prompt,
    get_purposes,
    get_reviewed_text,
    solve_with,
)

QUESTION = "How many red pears?"
# Cosines with the question's four words are 1, 1/2 and 0, so the gate's scores are 1, 0.75 and 0.5.
EXPERTS = [Expert(role="How many red pears"), Expert(role="pears"), Expert(role="Baker")]
FIRST, SECOND, THIRD = (expert.role for expert in EXPERTS)


def make_panel_script(accepts=(), answers=None, after_debate=None, ratings=None):
    """Return a script whose baseline answers 1. Other replies depend on the role in the prompt."""

    def script(request):
        role = ["", *re.findall(r"Your role: ([\w ]+)", get_last_prompt(request))][-1]
        if request.labels:
            is_validation = get_reviewed_text(request).endswith("Answer: 1") and role != "Careful reader"
            probability = float(role in accepts) if is_validation else (ratings or {}).get(role, 1.0)
            return dict(zip(request.labels, (probability, 1 - probability), strict=True))
        if "Do not solve" in get_last_prompt(request):
            return f"The count, for a {role}."
        is_debate = "Solution 1:" in get_last_prompt(request)
        return f"Answer: {((is_debate and after_debate) or answers or {}).get(role, 1)}"

    return script


def get_notes(result, kind):
    return [note.data for note in result.trace.notes if note.kind == kind]


@pytest.mark.parametrize(
    ("accepts", "stop"),
    [((SECOND, THIRD), "accepted"), ((FIRST,), "unanimous"), ((FIRST, THIRD), "accepted")],
)
async def test_eq_12_early_stop_needs_more_than_half_the_weight(accepts, stop):
    result = await solve_with(
        make_panel_script(accepts, dict.fromkeys((FIRST, SECOND, THIRD), 7)),
        QUESTION,
        MoT(verifier="judge", experts=EXPERTS),
    )
    assert [note["weight"] for note in get_notes(result, "validation")] == pytest.approx(
        [4 / 9, 3 / 9, 2 / 9]
    )
    assert (result.stop, result.answer) == (stop, "1" if stop == "accepted" else "7")
    assert "debate" not in get_purposes(result)
    assert "untrained" in get_notes(result, "gate")[0]["ranking"]


async def test_validation_rejects_tie_and_unreadable_reply():
    def script(request):
        return ("Yes." if "Cook" in get_last_prompt(request) else "Hmm") if request.labels else "Answer: 1"

    result = await solve_with(script, QUESTION, MoT(verifier="judge", experts=["Cook", "Baker"]))
    assert [note["accepts"] for note in get_notes(result, "validation")] == [True, False]
    assert result.stop == "unanimous"


async def test_eq_14_vote_weighs_gate_score_and_confidence():
    answers = {FIRST: 7, SECOND: 8, THIRD: 8}
    result = await solve_with(
        make_panel_script(answers=answers), QUESTION, MoT(verifier="judge", experts=EXPERTS)
    )
    assert (result.answer, result.confidence, result.stop) == ("8", pytest.approx(5 / 9), "vote")
    assert get_purposes(result).count("debate") == 6

    # 1 · 1 against 0.75 · 0.4 + 0.5 · 0.6.
    script = make_panel_script(answers=answers, ratings={SECOND: 0.4, THIRD: 0.6})
    result = await solve_with(script, QUESTION, MoT(verifier="judge", experts=EXPERTS, debate=False))
    assert (result.answer, result.confidence) == ("7", pytest.approx(1 / 1.6))
    assert "debate" not in get_purposes(result)


async def test_eq_13_debate_shows_previous_round_and_stops_on_unanimity():
    script = make_panel_script(
        answers={FIRST: 7, SECOND: 8, THIRD: 9}, after_debate=dict.fromkeys((FIRST, SECOND, THIRD), 9)
    )
    result = await solve_with(script, QUESTION, MoT(verifier="judge", experts=EXPERTS, rounds=5))
    debates = [call.messages[-1].content for call in result.trace.calls if call.purpose == "debate"]
    assert [re.findall(r"Answer: (\d)", text) for text in debates] == [["7", "8", "9"]] * 3
    assert debates[2].endswith(f"{THIRD}. Your answer was: 9\n\nThe question again: {QUESTION}")
    assert (result.answer, result.stop) == ("9", "unanimous")


async def test_eq_5_examples_match_question_and_role_and_exclude_question(tmp_path):
    rows = ["How many red pears ?", "How many loaves", "How many baker", "Name a river"]
    path = tmp_path / "solved.jsonl"
    path.write_text("\n".join(json.dumps({"Question": row, "answer": 55}) for row in rows))
    strategy = MoT(verifier="judge", experts=["Baker"], knowledge=path, examples=1, early_stop=False)
    result = await solve_with(make_panel_script(), QUESTION, strategy)
    assert next(call for call in result.trace.calls if call.purpose == "think").messages[-1].content == (
        f"Solved example: How many baker\nAnswer: 55\n\nNow solve:\n\n{QUESTION}\n\n"
        "Your role: Baker\nIn other words: The count, for a Baker."
    )


@pytest.mark.parametrize(
    "content", ["", "not json", '{"question": "only"}', '{"answer": "4"}', "[" * 100_000]
)
async def test_invalid_knowledge_file_is_rejected_before_any_call(tmp_path, content):
    (tmp_path / "solved.jsonl").write_text(content)
    model = ScriptedModel(make_panel_script())
    with pytest.raises(InputError, match=r"solved\.jsonl"):
        await solve_with(model, QUESTION, MoT(verifier="judge", knowledge=tmp_path / "solved.jsonl"))
    assert not model.requests


async def test_table_4_ablation_options_disable_stages():
    assert (
        len((await solve_with(make_panel_script(), QUESTION, MoT(verifier="judge"))).details["experts"]) == 4
    )
    ablated_result = await solve_with(
        make_panel_script(),
        QUESTION,
        MoT(verifier="judge", sparse=False, early_stop=False, expert_trees=False),
    )
    assert get_purposes(ablated_result) == ["solve"] * 12


@pytest.fixture
async def gate(tmp_path):
    hidden = np.zeros((3 * DIMENSIONS, 1))
    hidden[2 * DIMENSIONS :] = 1  # So the logit is 4 · cosine - 1: probabilities 0.95, 0.73 and 0.27.
    network = GateNetwork(hidden, np.zeros(1), np.array([4.0]), np.array(-1.0))
    roles = await HashingEmbedder().embed([expert.profile for expert in EXPERTS])
    (tmp_path / NETWORK_FILE).write_bytes(serialize_network(network, roles))
    (tmp_path / KNOWLEDGE_FILE).write_text('{"question": "How many plums?", "answer": 55}')
    config = MotGateConfig(experts=EXPERTS, embedder="bag-of-words", threshold=0.5, k_max=3, knowledge=True)
    manifest = Gate(models=[{"name": "scripted", "identity": "scripted"}], mot=config)
    (tmp_path / MANIFEST_FILE).write_text(manifest.model_dump_json())
    return tmp_path


@pytest.mark.parametrize(
    ("options", "active"), [({}, 2), ({"threshold": 0.8}, 1), ({"threshold": 0.2}, 3), ({"k_max": 1}, 1)]
)
async def test_trained_gate_supplies_threshold_and_examples(gate, options, active):
    result = await solve_with(
        make_panel_script(), QUESTION, MoT(verifier="judge", experts=EXPERTS, gate=gate, **options)
    )
    assert result.details == {"gate": "network", "experts": [FIRST, SECOND, THIRD][:active]}
    assert any("How many plums?" in call.messages[-1].content for call in result.trace.calls)


def write_gate_options(gate, **options):
    manifest = json.loads((gate / MANIFEST_FILE).read_text())
    manifest["mot"]["options"] = options
    (gate / MANIFEST_FILE).write_text(json.dumps(manifest))


@pytest.mark.parametrize(
    ("overrides", "rephrased", "max_tokens"),
    [({}, False, 300), ({"rephrase": True, "reply_tokens": 2048}, True, 2048)],
)
async def test_gate_experts_and_options_apply_unless_overridden(gate, overrides, rephrased, max_tokens):
    write_gate_options(gate, rephrase=False, reply_tokens=300)
    model = ScriptedModel(make_panel_script())
    result = await solve_with(model, QUESTION, MoT(verifier="judge", gate=gate, **overrides))
    assert result.details["experts"] == [FIRST, SECOND]
    assert ("rephrase" in get_purposes(result), model.requests[0].max_tokens) == (rephrased, max_tokens)


async def test_gate_with_invalid_option_is_rejected(gate):
    write_gate_options(gate, depth=0)
    with pytest.raises(InputError, match=r"the gate .*: depth"):
        await solve_with(make_panel_script(), QUESTION, MoT(verifier="judge", gate=gate))


class ReversedEmbedder(HashingEmbedder):
    async def embed(self, texts):
        return (await super().embed(texts))[:, ::-1]


@pytest.mark.parametrize(
    ("name", "experts", "embedder", "message"),
    [
        ("other", EXPERTS, HashingEmbedder, "needs scripted .* has other"),
        ("scripted", EXPERTS[:2], HashingEmbedder, "needs Baker where this run has no further expert"),
        ("scripted", [*EXPERTS[:2], Expert(role="Baker", demand=0)], HashingEmbedder, r"has Baker \(demand"),
        ("scripted", EXPERTS, ReversedEmbedder, "needs the embedder bag-of-words"),
    ],
)
async def test_mismatched_gate_is_rejected_by_name_before_any_call(gate, name, experts, embedder, message):
    model = ScriptedModel(make_panel_script(), name)
    async with Engine(model, embedder=embedder()) as engine:
        with pytest.raises(InputError, match=message):
            await engine.solve(QUESTION, MoT(verifier="judge", experts=experts, gate=gate))
    assert not model.requests


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        (NETWORK_FILE, "truncated", "not a valid gate network"),
        (MANIFEST_FILE, '{"version": 3, "new": 1}', "upgrade antmoot"),
        (MANIFEST_FILE, '{"models": [{"name": "scripted", "identity": "scripted"}]}', "not trained for mot"),
        (KNOWLEDGE_FILE, "", "knowledge.jsonl"),
    ],
)
async def test_corrupt_gate_is_rejected(gate, name, content, message):
    (gate / name).write_text(content)
    with pytest.raises(InputError, match=message):
        await solve_with(make_panel_script(), QUESTION, MoT(verifier="judge", experts=EXPERTS, gate=gate))


def test_model_reference_allows_new_endpoint_or_name_but_not_new_model():
    reference = ModelReference(name="small", identity="http://a/v1 qwen-7b")
    assert reference.matches_model("small", "http://b/v1 qwen-7b")
    assert reference.matches_model("little", "http://a/v1 qwen-7b")
    assert not reference.matches_model("small", "http://a/v1 llama-8b")


async def test_demanding_roles_get_stronger_models_and_last_model_is_central():
    pool = [ScriptedModel(make_panel_script(), name) for name in ("weak", "middle", "strong")]
    strategy = build_strategy(
        "mot", {"verifier": "judge", "experts": "arithmetic tutor+natural scientist+olympiad mathematician"}
    )
    result = await solve_with(pool, QUESTION, strategy)
    assert [expert["model"] for expert in get_notes(result, "gate")[0]["experts"]] == [
        "weak",
        "middle",
        "strong",
    ]
    assert result.trace.calls[0].model == "strong"
    assert {call.model for call in result.trace.calls if call.purpose == "validate"} == {
        "weak",
        "middle",
        "strong",
    }


async def test_experts_default_to_config():
    config = Config(experts=[Expert(role="Tax accountant")])
    async with Engine(
        ScriptedModel(make_panel_script()), config=config, embedder=HashingEmbedder()
    ) as engine:
        assert (await engine.solve(QUESTION, "mot")).details["experts"] == ["Tax accountant"]
        assert (await engine.solve(QUESTION, MoT(verifier="judge", experts=["Baker"]))).details[
            "experts"
        ] == ["Baker"]


async def test_check_overrides_validation_and_vote():
    script = make_panel_script((FIRST, SECOND, THIRD), {FIRST: 7, SECOND: 7, THIRD: 8})
    result = await solve_with(
        script, QUESTION, MoT(verifier="judge", experts=EXPERTS), check=lambda answer: answer == "8"
    )
    assert (result.answer, result.stop) == ("8", "verified")
    assert not {"validate", "debate"} & set(get_purposes(result))
