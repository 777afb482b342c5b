"""Operations on a model's raw text: thinking tags, repeated lines, stop strings and JSON size."""

import re
from collections.abc import Iterable
from itertools import takewhile
from typing import NamedTuple

THINK_OPEN, THINK_CLOSE = "<think>", "</think>"
MAX_REPEAT_LENGTH = 1_000_000
"""Characters. Splitting more than this into lines could take seconds and gigabytes."""


class ThinkingTags(NamedTuple):
    """The text that encloses a model's thinking and, in some formats, its reply."""

    open: str
    close: str
    reply_open: str = ""
    reply_close: str = ""


_HARMONY_TAGS = ThinkingTags(
    "<|channel|>analysis<|message|>", "<|end|><|start|>assistant", "<|channel|>final<|message|>"
)
_FIXED_TAGS = (
    _HARMONY_TAGS,
    ThinkingTags("<|channel>thought", "<channel|>"),
    ThinkingTags("[THINK]", "[/THINK]"),
    ThinkingTags("◁think▷", "◁/think▷"),
    ThinkingTags("<|START_THINKING|>", "<|END_THINKING|>", "<|START_TEXT|>", "<|END_TEXT|>"),
    ThinkingTags("<|START_THINKING|>", "<|END_THINKING|>", "<|START_RESPONSE|>", "<|END_RESPONSE|>"),
    ThinkingTags(
        "<|open|>think<|sep|>", "<|close|>think<|sep|>", "<|open|>response<|sep|>", "<|close|>response<|sep|>"
    ),
    ThinkingTags(
        "<|content_thinking|>", "<|end_message|><|message_model|>", "<|content_text|>", "<|end_message|>"
    ),
    ThinkingTags(" to=self<|message|>", "<|eom|><|start|>assistant", " to=user<|message|>"),
    ThinkingTags("<|think|>", "<|end|><|begin|>assistant", "<|content|>", "<|end|>"),
    ThinkingTags("<|inner_prefix|>", "<|inner_suffix|>"),
    ThinkingTags(
        "<|begin_of_thought|>", "<|end_of_thought|>", "<|begin_of_solution|>", "<|end_of_solution|>"
    ),
    ThinkingTags("Here are my reasoning steps:", "[BEGIN FINAL RESPONSE]", "", "[END FINAL RESPONSE]"),
)
_ELEMENT_NAME = r"(?:\w{1,20}[:|])?think(?:[:_]\w{1,20})?"
"""`think` with an optional namespace or suffix, as in `seed:think` and `ifm|think_fast`."""
_OPEN_ELEMENT = re.compile(rf"<({_ELEMENT_NAME}|Think|[Tt]hinking|[Tt]hought)>")
_OPEN_TAG = re.compile(
    "|".join([_OPEN_ELEMENT.pattern, *(re.escape(tags.open.strip()) for tags in _FIXED_TAGS)])
)
_CLOSE_TAG = re.compile("|".join([f"</{_ELEMENT_NAME}>", *(re.escape(tags.close) for tags in _FIXED_TAGS)]))
_LATE_OPEN_TAG = re.compile(rf"\n<{_ELEMENT_NAME}>")
_HARMONY_FINAL_CHANNEL = re.compile(
    r"(?:<\|end\|>)?(?:<\|start\|>)?(?:assistant)?<\|channel\|>final(?: ?<\|constrain\|> ?\w+)?<\|message\|>"
)
_END_TOKENS = re.compile(
    r"(?:\s{0,9}(?:<[|｜][\w▁]{0,30}(?:end|eo[mst]|return)[\w▁]{0,30}[|｜]>"
    r"|\[\|endofturn\|\]|<end_of_turn>|<(?:\w{1,20}:)?eos>|<turn\|>|</s>))+\Z",
    re.IGNORECASE,
)
_WRAPPER_TOKEN = re.compile(r"<\|(?:begin|end)_of_solution\|>")
_BOX_TOKENS = re.compile(r"<\|begin_of_box\|>((?:(?!<\|).){0,10000}+)<\|end_of_box\|>", re.DOTALL)
_BARE_HARMONY_START = re.compile(r"(?:assistant)?analysis(?=[A-Z][a-z'’]*[,:]? [^=({]|[^\W_a-zA-Z])")
"""A server that drops special tokens joins the channel's name to the first word of the thinking."""


def find_thinking_tags(text: str) -> ThinkingTags | None:
    """Return the thinking tags that occur in `text`, such as a chat template, or None if there are none."""
    candidates = [tags for tags in _FIXED_TAGS if tags.open in text]
    if element := _OPEN_ELEMENT.search(text):
        candidates.append(ThinkingTags(element[0], f"</{element[1]}>"))
    return max(candidates, key=lambda tags: tags.reply_open in text, default=None)


def split_thinking(text: str) -> tuple[str, str]:
    """Return the thinking and the reply, in any known format. An unclosed block leaves an empty reply.

    Some chat templates open the block in the prompt, so a closing tag is enough, unless it is quoted as code.
    Text without thinking is returned unchanged.
    """
    text = _restore_harmony_tags(text)
    content = text.lstrip().removeprefix("<|start|>assistant")
    if open_tag := _OPEN_TAG.match(content):
        content = content[open_tag.end() :]
        close_tags = (tags.close for tags in _FIXED_TAGS if tags.open.strip() == open_tag[0])
        close_tag = next(close_tags, f"</{open_tag[1]}>")
    elif content.startswith(_HARMONY_TAGS.reply_open):
        return "", _unwrap_reply(content, _HARMONY_TAGS.close)
    elif closing := _find_unquoted(_CLOSE_TAG, content):
        close_tag = closing[0]
    else:
        return _split_unfinished_thinking("", text)
    thinking, is_closed, reply = content.partition(close_tag)
    if not is_closed:
        return thinking.strip(), ""
    # A model may think in several blocks.
    if closing := _find_unquoted(re.compile(re.escape(close_tag)), reply):
        thinking, reply = f"{thinking}\n{reply[: closing.start()]}", reply[closing.end() :]
    if _OPEN_TAG.match(reply := reply.lstrip()):
        return f"{thinking}\n{reply}".strip(), ""
    return _split_unfinished_thinking(thinking.strip(), _unwrap_reply(reply, close_tag))


def _restore_harmony_tags(text: str) -> str:
    """Rewrite harmony that lacks some or all special tokens, as in `analysis...assistantfinal...`."""
    if _HARMONY_TAGS.open in text and (final_channel := _HARMONY_FINAL_CHANNEL.search(text)):
        return text[: final_channel.start()] + _HARMONY_TAGS.close + text[final_channel.end() :]
    thinking, is_closed, reply = text.lstrip().partition("assistantfinal")
    if is_closed and (not thinking or thinking.startswith(("analysis", "assistantanalysis"))):
        thinking = thinking.removeprefix("assistant").removeprefix("analysis")
        return _HARMONY_TAGS.open + thinking + _HARMONY_TAGS.close + reply
    start = _BARE_HARMONY_START.match(thinking)
    return _HARMONY_TAGS.open + thinking[start.end() :] if start else text


def _find_unquoted(pattern: re.Pattern[str], text: str) -> re.Match[str] | None:
    """Return the last match of `pattern` that is not enclosed in backticks or quotation marks."""
    last_match = None
    for match in pattern.finditer(text):
        start, end = match.span()
        is_quoted = start > 0 and text[start - 1] in "`\"'" and text[start - 1] == text[end : end + 1]
        last_match = last_match if is_quoted else match
    return last_match


def _unwrap_reply(reply: str, close_tag: str) -> str:
    """Remove the tags around the reply of the format whose thinking ends with `close_tag`."""
    for tags in _FIXED_TAGS:
        if tags.close == close_tag:
            reply = reply.removeprefix(tags.reply_open.strip())
            reply = truncate_at_stop(reply, filter(None, [tags.reply_close, "<|return|>"]))[0]
    return reply.lstrip()


def _split_unfinished_thinking(thinking: str, reply: str) -> tuple[str, str]:
    """Move a block that opens on a later line of `reply`, outside a code fence, to the thinking."""
    open_tag = _LATE_OPEN_TAG.search(reply)
    if not open_tag or reply.count("```", 0, open_tag.start()) % 2:
        return thinking, reply
    return f"{thinking}\n{reply[open_tag.end() :]}".strip(), reply[: open_tag.start()]


def strip_special_tokens(text: str) -> str:
    """Remove the end-of-turn tokens that a server left at the end of a reply, and solution and box tokens."""
    if "<|" not in text and not text.rstrip().endswith((">", "|]")):
        return text
    text = _BOX_TOKENS.sub(r"\1", _WRAPPER_TOKEN.sub("", text)).rstrip()
    end_tokens = _END_TOKENS.search(text, max(0, len(text) - 200))
    # A token is the answer itself if it directly follows a marker or closes an element.
    if not end_tokens or "<s>" in text or text[: end_tokens.start()].endswith(":"):
        return text
    return text[: end_tokens.start()]


def strip_repeated_lines(text: str, prefix: str) -> str:
    """Remove the leading lines of `text` that already occur in `prefix`."""
    prefix_lines = {"", *(line.strip() for line in prefix.splitlines())}
    lines = text[:MAX_REPEAT_LENGTH].splitlines(keepends=True)
    remainder = text[sum(map(len, takewhile(lambda line: line.strip() in prefix_lines, lines))) :]
    return text if remainder.strip() == text.strip() else remainder


def truncate_at_stop(text: str, stops: Iterable[str]) -> tuple[str, bool]:
    """Return the text before the first stop string, and whether one occurred."""
    indexes = [index for stop in stops if (index := text.find(stop)) >= 0]
    return (text[: min(indexes)], True) if indexes else (text, False)


def exceeds_json_value_limit(document: str, max_values: int) -> bool:
    """Estimate, without parsing, whether `document` has over `max_values` commas and opening brackets."""
    if len(document) <= max_values:
        return False
    pieces = document.replace("\\\\", "").replace('\\"', "").split('"', 4 * max_values)
    return sum(map("".join(pieces[::2]).count, ",[{")) > max_values
