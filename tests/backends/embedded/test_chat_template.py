"""Chat templates of other model families, over a character-level vocabulary."""

from types import SimpleNamespace

import pytest

from antmoot import Message, Request
from antmoot.core.errors import FatalError
from antmoot.core.question import Tool, ToolCall

pytest.importorskip("llama_cpp", reason="needs the [local] extra")

from antmoot.backends.embedded.chat_template import ChatFormat

MESSAGE_TEMPLATE = "[{{ m.role }} {{ m.content }}]"
MESSAGES = Message("system", "Be brief."), Message("user", "Hi")


def loop_over_messages(body):
    return "{% for m in messages %}" + body + "{% endfor %}"


def render_prompt(template, messages=MESSAGES, architecture="", **request_options):
    vocabulary = SimpleNamespace(
        chat_template=template,
        control_token_texts=[],
        bos=-1,
        eos=-1,
        adds_bos=False,
        get_token_text=lambda _: "",
        tokenize=lambda text, parse_special: list(text),
    )
    return "".join(
        ChatFormat(vocabulary, architecture).encode_prompt(Request(messages, **request_options)).tokens
    )


@pytest.mark.parametrize(
    "body",
    [
        "{% if m.role == 'system' %}{{ raise_exception('no system role') }}{% endif %}" + MESSAGE_TEMPLATE,
        "{% if m.role != 'system' %}" + MESSAGE_TEMPLATE + "{% endif %}",
    ],
)
def test_system_message_is_merged_if_the_template_lacks_the_role(body):
    assert render_prompt(loop_over_messages(body)) == "[user Be brief.\n\nHi]"


def test_template_supports_tools_and_generation_tags():
    template = "{% if tools is not none %}{{ tools | tojson }}{% endif %}"
    template += loop_over_messages("{%- generation %}" + MESSAGE_TEMPLATE + "{% endgeneration -%}")
    assert render_prompt(template) == "[system Be brief.][user Hi]"


def test_thinking_is_closed_before_a_label_or_a_prefill():
    assert render_prompt("<think>") == "<think>"
    assert render_prompt("<think>", labels=("Yes",)) == "<think>\n</think>\n\n"
    assert render_prompt("<think>", prefill="So").endswith("</think>\n\nSo")


@pytest.mark.parametrize("template", ["{% broken %}", "{{ 1 / 0 }}", "{{ ''.__class__.__mro__ }}"])
def test_invalid_template_raises_a_fatal_error(template):
    with pytest.raises(FatalError, match="chat template"):
        render_prompt(template)


SWITCHED_TEMPLATE = "A:{% if enable_thinking is false %}<think></think>{% endif %}"
HARMONY_TEMPLATE = (
    "{# <|channel|>analysis<|message|> #}{{ reasoning_effort | default('medium') }}<|end|><|start|>assistant"
)


@pytest.mark.parametrize(
    ("template", "options", "expected"),
    [
        (SWITCHED_TEMPLATE, {}, "A:<think>\n"),
        (SWITCHED_TEMPLATE, {"reasoning_effort": "none"}, "A:<think></think>"),
        (SWITCHED_TEMPLATE, {"architecture": "smollm3"}, "A:<think></think>"),
        (SWITCHED_TEMPLATE, {"architecture": "smollm3", "reasoning_effort": "low"}, "A:<think>\n"),
        ("A:{# <seed:think> #}", {}, "A:"),
        ("A:{# <seed:think> #}", {"prefill": "So"}, "A:<seed:think>\n</seed:think>\n\nSo"),
        ("A:", {"reasoning_effort": "high"}, "A:"),
        (
            HARMONY_TEMPLATE,
            {"reasoning_effort": "high"},
            "high<|end|><|start|>assistant<|channel|>analysis<|message|>",
        ),
        (HARMONY_TEMPLATE, {"prefill": "1."}, "medium<|end|><|start|>assistant<|channel|>final<|message|>1."),
    ],
)
def test_reasoning_effort_opens_or_closes_the_thinking(template, options, expected):
    assert render_prompt(template, **options) == expected


def test_template_date_is_constant():
    assert render_prompt("{{ strftime_now('%d %B %Y') }}") == "01 January 2027"


TOOLS = (Tool("get_time", "Returns the <time>."),)
TOOL_MESSAGES = (
    Message("user", "Hi"),
    Message("assistant", "", (ToolCall("get_time", '{"zone": "UTC"}', "call_1"),)),
    Message("tool", "noon", tool_call_id="call_1"),
)


def test_tools_are_written_as_text_if_the_template_ignores_them():
    prompt = render_prompt(loop_over_messages(MESSAGE_TEMPLATE), TOOL_MESSAGES, tools=TOOLS)
    assert prompt.startswith("[system You may call") and '"description": "Returns the <time>."' in prompt
    assert prompt.endswith(
        '[assistant <tool_call>\n{"name": "get_time", "arguments": {"zone": "UTC"}}\n</tool_call>]'
        "[user <tool_response>\nnoon\n</tool_response>]"
    )


def test_tools_are_rendered_by_a_template_that_supports_them():
    template = (
        "{% for t in tools or () %}{{ t.function.name }}{{ t.function.description | tojson }}{% endfor %}"
    )
    calls = "{% for c in m.tool_calls %}{{ c.function.arguments | tojson }}{% endfor %}"
    template += loop_over_messages(MESSAGE_TEMPLATE + calls)
    conversation = '[user Hi][assistant ]{"zone": "UTC"}[tool noon]'
    assert (
        render_prompt(template, TOOL_MESSAGES, tools=TOOLS) == 'get_time"Returns the <time>."' + conversation
    )
    assert render_prompt(template, TOOL_MESSAGES, tools=TOOLS, tool_choice="none") == conversation
