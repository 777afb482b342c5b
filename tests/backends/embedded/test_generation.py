"""Generation over scripted logits, with one token per character."""

from collections import Counter
from random import Random
from types import SimpleNamespace

import numpy as np
import pytest

from antmoot import Message, Request
from antmoot.core.ports import Projection
from antmoot.core.question import Tool

pytest.importorskip("llama_cpp", reason="needs the [local] extra")

from antmoot.backends.embedded.chat_template import ChatFormat
from antmoot.backends.embedded.generation import THINKING_TOKENS, Generation
from antmoot.backends.embedded.prefix_tree import TrieNode
from antmoot.backends.embedded.sampling import SamplingParameters, TokenDistribution
from tests.backends.embedded.test_chat_template import HARMONY_TEMPLATE, SWITCHED_TEMPLATE

END = "\0"


def generate(script, template="A:", **options):
    """Return the reply of a model that writes `script`. An item with several characters is a near tie."""
    vocabulary = SimpleNamespace(
        chat_template=template,
        control_token_texts=[],
        bos=-1,
        eos=-1,
        adds_bos=False,
        get_token_text=lambda _: "",
        tokenize=lambda text, parse_special=False: list(text.encode()),
        detokenize=lambda token: bytes([token]),
        is_end_token=lambda token: token == ord(END),
    )
    logits = np.zeros(128, np.float32)
    llama = SimpleNamespace(
        vocabulary=vocabulary,
        select_context_size=lambda _: 8192,
        recommended_sampling=SamplingParameters(),
        hidden_size=1,
        get_logits=lambda _: logits,
        get_hidden_state=lambda row: np.array([row], np.float32),
    )
    request = Request((Message("user", "Hi"),), **options)
    generation = Generation(request, llama, ChatFormat(vocabulary), None, "")
    for row, candidates in enumerate([*script, END]):
        logits[:] = -50
        logits[list(candidates.encode())] = -0.01 * np.arange(len(candidates))
        if reply := generation.generate_tokens(TrieNode(-1), row):
            return reply
    raise AssertionError("the script ended before the reply")


@pytest.mark.parametrize(
    ("template", "script"),
    [
        ("A:", "<think>Hm. So</think>\n\n7. Done"),
        (SWITCHED_TEMPLATE, "Hm. So</think>\n\n7. Done"),
        (HARMONY_TEMPLATE, "Hm. So<|end|><|start|>assistant<|channel|>final<|message|>7. Done"),
    ],
)
def test_generation_separates_thinking_and_applies_stop_strings_to_the_reply(template, script):
    reply = generate(script, template, stop=(". D", ". S"))
    assert (reply.thinking, reply.text, reply.finish) == ("Hm. So", "7", "stop")


def test_generation_closes_the_thinking_at_its_budget():
    thinking = "".join(Random(0).choices("abc", k=THINKING_TOKENS["low"]))
    reply = generate(thinking + "42 and more", SWITCHED_TEMPLATE, reasoning_effort="low", max_tokens=2 + 400)
    assert (reply.thinking, reply.text) == (thinking, "42 and more")
    assert reply.usage.completion_tokens == len(thinking + "\n</think>\n42 and more" + END)


def test_generation_returns_unclosed_thinking_as_the_reply_at_an_end_token():
    script = f"Hm.\nAnswer: 7 STOP 8{END}Next question"
    reply = generate(script, SWITCHED_TEMPLATE, stop=(" STOP",), projection=Projection("identity"))
    assert (reply.thinking, reply.text, reply.finish) == ("", "Hm.\nAnswer: 7", "stop")
    assert reply.usage.completion_tokens == script.index(END) + 1


def test_generation_closes_the_thinking_if_it_is_empty_or_loops():
    assert generate(f"{END}42", SWITCHED_TEMPLATE).text == "42"
    assert generate("ab" * 80 + "42", SWITCHED_TEMPLATE).text == "42"


def test_generation_samples_reproducibly_only_when_a_greedy_request_thinks():
    assert generate(["ab"] * 20, SWITCHED_TEMPLATE, reasoning_effort="none").text == "a" * 20
    script = ["ab"] * 20 + [*"</think>7"]
    first, second, other = (generate(script, SWITCHED_TEMPLATE, seed=seed).thinking for seed in (0, 0, 1))
    assert set(first) == {"a", "b"} and first == second != other


def test_step_states_cover_each_non_blank_line_of_the_reply():
    reply = generate("x</think>ab\n\nc", SWITCHED_TEMPLATE, projection=Projection("identity"))
    assert reply.step_states[:, [0, 3]].tolist() == [[3, 10], [2, 13.5]]
    assert generate("", projection=Projection("identity")).step_states.shape == (0, 4)


def test_generation_streams_only_text_that_stays_in_the_reply():
    pieces = []
    reply = generate("<think>x</think>a STb STOP c", stop=(" STOP",), on_text=pieces.append)
    assert (pieces, reply.text) == (["a", " STb"], "a STb")


def test_generation_returns_tool_calls_with_distinct_ids():
    reply = generate(
        "Wait." + '<tool_call>{"name": "f", "arguments": {}}</tool_call>' * 2, tools=(Tool("f"),)
    )
    assert (
        reply.text == "Wait."
        and [(call.name, call.arguments) for call in reply.tool_calls] == [("f", "{}")] * 2
    )
    assert len({call.id for call in reply.tool_calls}) == 2


def test_improbable_labels_get_no_probabilities():
    assert generate("Y", labels=("Yes", "No")).labels["Yes"] == pytest.approx(1)
    assert generate("<", labels=("Yes", "No")).labels == {}


@pytest.mark.parametrize(
    ("parameters", "expected"),
    [
        (SamplingParameters(1, 1), [0.2, 0.5, 0.3]),
        (SamplingParameters(1, 0.7), [0, 0.625, 0.375]),
        (SamplingParameters(0.5, 1, top_k=2), [0, 25 / 34, 9 / 34]),
    ],
)
def test_sample_token_follows_the_truncated_distribution(parameters, expected):
    logits, random = np.log(np.array([0.2, 0.5, 0.3], np.float32)), Random(0)
    distribution = TokenDistribution(logits, parameters.top_k)
    counts = Counter(distribution.sample_token(parameters, random)[0] for _ in range(4000))
    assert [counts[token] / 4000 for token in range(3)] == pytest.approx(expected, abs=0.03)
