"""The base class of types whose reply is reasoning that ends in a short answer."""

import re
from abc import abstractmethod
from typing import ClassVar

from antmoot.answers.keys import are_compatible_keys
from antmoot.answers.languages import is_english
from antmoot.answers.markers import (
    MarkedAnswer,
    find_fenced_block,
    find_labeled_answer,
    find_marked_answers,
    has_unterminated_marker,
)
from antmoot.answers.normalization import MAX_ANSWER_LENGTH, normalize_text, split_sentences
from antmoot.answers.outputs.base import OutputType
from antmoot.answers.wording import is_abstention
from antmoot.core.question import PromptStyle
from antmoot.core.solution import Answer

INSTRUCTIONS: dict[PromptStyle, str] = {
    "brief": 'Work in short steps, one on each line. End with a line "Answer: {}".',
    "detailed": 'Solve the problem step by step. End with a line "Answer: {}".',
}

ALTERNATIVES = re.compile(r"(?:either )?([^=]+?),? or (?:maybe |possibly )?([^=;]*\d[^=;]*)", re.IGNORECASE)
_TRUNCATED_SUFFIX = re.compile(r"(?: [-+]|[=,:(\[{\\/^])$")
_EMPTY_MARKER = re.compile(r"(?:final )?answer(?:: [<\[][a-z ]*[>\]])?", re.IGNORECASE)
_POSTSCRIPT = re.compile(
    r"\W*(?:let me know|would you like|do you want|feel free|if you(?:'d| would)? (?:like|want|need)"
    r"|(?:(?:quick|sanity|double)[ -])?check\W*:|verification\W*:)",
    re.IGNORECASE,
)


class ShortAnswerOutput(OutputType):
    """Finds the text that states the answer. Subclasses parse that text."""

    answer_format: ClassVar[str]
    """The placeholder that the instructions show after "Answer:"."""
    supports_steps = True

    @property
    def instructions(self) -> str:
        return INSTRUCTIONS[self.question.prompt_style].format(self.answer_format)

    @abstractmethod
    async def parse_marked(self, marked_answer: MarkedAnswer) -> Answer | None:
        """Parse the text that an answer marker introduces."""

    @abstractmethod
    async def parse_unmarked(self, sentences: list[str], reply: str) -> Answer | None:
        """Parse the last `sentences` of a `reply` that has no usable marker."""

    async def parse_text(self, text: str) -> Answer | None:
        answer = await self._find_answer(text)
        # Sentence splitting can end a candidate inside a marker, as in "\boxed{. }".
        return None if answer and has_unterminated_marker(answer.text) else answer

    async def is_correct(self, answer: str, gold: str) -> bool:
        actual, expected = extract_final_text(answer), extract_final_text(gold)
        return bool(actual and expected) and await self.are_equivalent(actual, expected)

    async def are_equivalent(self, actual: str, expected: str) -> bool:
        """Compare the normalized texts of an answer and a gold answer."""
        actual_answer, expected_answer = [
            await self.parse_marked(MarkedAnswer(text, is_explicit=True)) for text in (actual, expected)
        ]
        if actual_answer and expected_answer:
            return are_compatible_keys(actual_answer.key, expected_answer.key)
        return actual.casefold() == expected.casefold()

    async def _find_answer(self, reply: str) -> Answer | None:
        for marked_answer in find_marked_answers(reply):
            answer = await self.parse_marked(marked_answer)
            text = marked_answer.text
            if answer or marked_answer.is_explicit or is_abstention(text) or ALTERNATIVES.match(text[:200]):
                return answer
        labeled_answer = None if is_english(self.question.text) else find_labeled_answer(reply)
        if labeled_answer and (answer := await self.parse_marked(labeled_answer)):
            return answer
        sentences = _find_last_sentences(reply)
        return await self.parse_unmarked(sentences, reply) if sentences else None


def extract_final_text(text: str) -> str:
    """Return the normalized answer in a gold answer or an answer's text, which may be a worked solution."""
    if marked_answer := next(find_marked_answers(text), None):
        return (
            marked_answer.text
            if re.search(r"\d", marked_answer.text)
            else marked_answer.full_text or marked_answer.text
        )
    if "\n" in text.strip():
        return (find_fenced_block(text) or text).strip() if len(text) < MAX_ANSWER_LENGTH else ""
    return normalize_text(text) if len(text) < MAX_ANSWER_LENGTH else ""


def _find_last_sentences(reply: str) -> list[str]:
    """Return the sentences at the end of `reply`, without postscripts. Return none if it is truncated."""
    window = re.sub(r"(?m)\\\[\s*+|\s\\\]|^(?:Step )?\d+[.:)] ", " ", reply[-MAX_ANSWER_LENGTH:])
    # If the reply is longer than the window, the first sentence is incomplete.
    sentences = [
        sentence
        for sentence in split_sentences(window)[len(reply) > MAX_ANSWER_LENGTH :]
        if re.search(r"\w", sentence)
    ]
    while len(sentences) > 1 and _POSTSCRIPT.match(sentences[-1]):
        sentences.pop()
    if (
        not sentences
        or _TRUNCATED_SUFFIX.search(reply[-2:])
        or _EMPTY_MARKER.fullmatch(normalize_text(sentences[-1]))
    ):
        return []
    return sentences
