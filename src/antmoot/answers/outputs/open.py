"""Answers that are the whole reply."""

from dataclasses import replace

from antmoot.answers.markers import find_fenced_block, find_marked_answers
from antmoot.answers.outputs.base import OutputType
from antmoot.answers.outputs.text import TextOutput
from antmoot.answers.wording import build_json_key, build_open_answer
from antmoot.core.solution import Answer

_MAX_SHORT_REPLY_WORDS = 5
_MAX_SHORT_REPLY_LENGTH = 100


class OpenOutput(OutputType):
    """Prose. The model gets the caller's messages unchanged.

    A reply that is JSON, has a few words, or ends in an answer line votes with those that say the same.
    """

    is_comparable = False
    is_whole_reply = True

    async def parse_text(self, text: str) -> Answer | None:
        if key := build_json_key(find_fenced_block(text) or text):
            return Answer(text, key)
        is_short = len(text) <= _MAX_SHORT_REPLY_LENGTH and len(text.split()) <= _MAX_SHORT_REPLY_WORDS
        is_marked = ends_in_answer(text)
        answer = await TextOutput(self.question).parse_text(text) if is_marked or is_short else None
        if answer is None:
            return build_open_answer(text)
        return replace(answer, text=text) if is_marked else Answer(text, build_open_answer(answer.key).key)

    async def is_correct(self, answer: str, gold: str) -> bool:
        return await TextOutput(self.question).is_correct(answer, gold)


def ends_in_answer(reply: str) -> bool:
    """Return whether the last line of `reply`, or a fenced block that ends it, has an answer marker."""
    if reply.endswith("```"):  # A marker inside the block is code, so a placeholder replaces the block.
        reply = reply[: reply.rfind("```", 0, -3)].rstrip() + " code"
    last_line = reply.rpartition("\n")[2]
    return any(marked_answer.text for marked_answer in find_marked_answers(last_line))
