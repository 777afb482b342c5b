"""Answers to a prompt that the caller wrote in full."""

from dataclasses import dataclass, replace

from antmoot.answers.markers import find_fenced_block
from antmoot.answers.outputs.base import OutputType
from antmoot.answers.wording import build_json_key, build_open_answer
from antmoot.core.solution import Answer


@dataclass(frozen=True)
class VerbatimOutput(OutputType):
    """The model gets the caller's messages unchanged, and the answer is a whole reply, as written."""

    inferred_type: OutputType
    """Extracts the value on which replies vote."""

    is_whole_reply = True

    async def parse_text(self, text: str) -> Answer | None:
        if key := build_json_key(find_fenced_block(text) or text):
            return Answer(text, key)
        answer = await self.inferred_type.parse_text(text)
        return replace(answer, text=text) if answer else build_open_answer(text)

    async def is_correct(self, answer: str, gold: str) -> bool:
        value = await self.inferred_type.parse_text(answer)
        return answer == gold or bool(
            value and await self.inferred_type.is_correct(value.text_with_unit, gold)
        )
