"""Answers to a request that may have a short answer or may be open-ended."""

from dataclasses import replace

from antmoot.answers.classification import count_numbers
from antmoot.answers.keys import NUMBER_KEY_PREFIX
from antmoot.answers.languages import is_english
from antmoot.answers.markers import find_labeled_answer
from antmoot.answers.outputs.base import OutputType
from antmoot.answers.outputs.number import NumberOutput
from antmoot.answers.outputs.open import OpenOutput, ends_in_answer
from antmoot.answers.outputs.text import TextOutput
from antmoot.core.solution import Answer

_MAX_STATEMENT_LENGTH = 80


class UndeterminedOutput(OutputType):
    """The model decides: a reply that ends in an answer line has a short answer, and any other is prose."""

    has_paraphrases = True

    @property
    def instructions(self) -> str:
        return (
            "Reply in the language of the request. If it has one short correct answer, work in short steps "
            'and end with a line "Answer: <a number or a few words>". Otherwise just reply to it.'
        )

    async def parse_text(self, text: str) -> Answer | None:
        short_type = self._get_short_type()
        if ends_in_answer(text):
            return await short_type.parse_text(text)
        labeled_answer = None if is_english(self.question.text) else find_labeled_answer(text)
        if labeled_answer and len(labeled_answer.text) <= _MAX_STATEMENT_LENGTH:
            return await short_type.parse_marked(labeled_answer)
        # An unmarked reply stays whole, but one that ends in a calculation votes with its result.
        is_statement = len(text) <= _MAX_STATEMENT_LENGTH and "\n" not in text
        is_calculation = is_statement or "=" in text[-4 * _MAX_STATEMENT_LENGTH :]
        answer = await short_type.parse_text(text) if is_calculation and "```" not in text else None
        if answer and answer.key.startswith(NUMBER_KEY_PREFIX):
            return replace(answer, text=text)
        return await OpenOutput(self.question).parse_text(text)

    async def is_correct(self, answer: str, gold: str) -> bool:
        if await TextOutput(self.question).is_correct(answer, gold):
            return True
        short_type = self._get_short_type()
        value = await short_type.parse_text(answer) if isinstance(short_type, NumberOutput) else None
        return bool(
            value and value.text != answer and await short_type.is_correct(value.text_with_unit, gold)
        )

    def _get_short_type(self) -> NumberOutput | TextOutput:
        return (NumberOutput if count_numbers(self.question.text) > 1 else TextOutput)(self.question)
