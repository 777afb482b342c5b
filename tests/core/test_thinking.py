"""The separation of a model's thinking from its reply."""

import pytest

from antmoot.core.text import find_thinking_tags, split_thinking

FORMATS = [
    ("<think>", "</think>", ""),
    ("<thinking>", "</thinking>", ""),
    ("<seed:think>", "</seed:think>", ""),
    ("<ifm|think_fast>", "</ifm|think_fast>", ""),
    ("<think:opensource>", "</think:opensource>", ""),
    ("[THINK]", "[/THINK]", ""),
    ("<|channel>thought\n", "<channel|>", ""),
    ("<|channel|>analysis<|message|>", "<|end|><|start|>assistant<|channel|>final<|message|>", "<|return|>"),
    ("analysis", "assistantfinal", ""),
    ("<|START_THINKING|>", "<|END_THINKING|><|START_RESPONSE|>", "<|END_RESPONSE|>"),
    ("<|open|>think<|sep|>", "<|close|>think<|sep|><|open|>response<|sep|>", "<|close|>response<|sep|>"),
]


@pytest.mark.parametrize(("start", "separator", "end"), FORMATS)
def test_split_thinking_separates_each_format(start, separator, end):
    assert split_thinking(f"{start}We try 5.{separator}It is 7.{end}") == ("We try 5.", "It is 7.")
    assert split_thinking(f" {start}We get\nAnswer: 5") == ("We get\nAnswer: 5", "")


@pytest.mark.parametrize(
    ("text", "expected_reply"),
    [
        ("Maybe 5</seed:think>\n7", "7"),
        ("<think>a</think><think>b</think>7", "7"),
        ("<think>a</think>\n<think>Answer: 5", ""),
        ("Let me see.\n<think>Answer: 5", "Let me see."),
        ("<|channel|>final<|message|>7", "7"),
        ("<think>a</think>Write `</think>` last.", "Write `</think>` last."),
    ],
)
def test_split_thinking_handles_missing_and_repeated_tags(text, expected_reply):
    assert split_thinking(text)[1] == expected_reply


@pytest.mark.parametrize(
    "text",
    [
        "  analysis of variance\n",
        "analysisResult = run()",
        "The `</think>` tag ends it.",
        '{"tag": "</think>"}',
        "Example:\n```\n<think>\n```",
        "See <thinking>a</thinking> here.",
    ],
)
def test_split_thinking_preserves_text_without_thinking(text):
    assert split_thinking(text) == ("", text)


def test_find_thinking_tags_reads_a_template():
    assert find_thinking_tags("{{ '<mm:think>' }}").close == "</mm:think>"
    assert find_thinking_tags("<|START_THINKING|> <|START_RESPONSE|>").reply_close == "<|END_RESPONSE|>"
    assert find_thinking_tags("{{ message.thinking }}") is None
