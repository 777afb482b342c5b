"""Answers that are a few words."""

import re
from dataclasses import replace
from math import gcd

from antmoot.answers.formulas import ASSIGNMENT_PREFIX
from antmoot.answers.keys import DIGITS_KEY_PREFIX, add_remark
from antmoot.answers.markers import MarkedAnswer, find_fenced_block, find_marked_answers
from antmoot.answers.normalization import normalize_text
from antmoot.answers.numerals import respell_numbers
from antmoot.answers.outputs.math import MathOutput
from antmoot.answers.outputs.number import (
    add_stated_unit,
    build_number_answer,
    restore_remark,
    strip_annotation,
    strip_value_prefix,
)
from antmoot.answers.outputs.short import ShortAnswerOutput
from antmoot.answers.quantities import parse_quantity
from antmoot.answers.quantity_grading import compare_quantities
from antmoot.answers.statements import find_new_words
from antmoot.answers.wording import (
    build_json_key,
    build_open_answer,
    build_text_answer,
    is_abstention,
    parse_yes_no,
)
from antmoot.core.question import Question
from antmoot.core.solution import Answer

_LITERAL_DIGITS = re.compile(r"0\d[\d ]*|\+\d[\d ]{6,}|\d+\.\d*[1-9]0(?<!\.\d{3})|\d+[eE]\d+")
"""Matches digits whose spelling may be significant: a code, a telephone number, a version or a hash."""
_PLAIN_NUMBER = re.compile(r"-?(?:[1-9][\d,]*|0)(?:\.\d*[1-9])?")
_CONCLUSION_PREFIX = re.compile(r"^(?:so|therefore|thus|hence|in conclusion)\b,? ", re.IGNORECASE)


class TextOutput(ShortAnswerOutput):
    """A few words, as the model wrote them."""

    answer_format = "<a few words>"
    has_paraphrases = True
    examples = (
        (
            Question("In which country does the river that flows through Paris rise?"),
            "The river that flows through Paris is the Seine.\nThe Seine rises in Burgundy, in France.\n"
            "Answer: France",
        ),
        (
            Question("Are Mars and the Moon both planets?"),
            "Mars is a planet.\nThe Moon is a satellite, not a planet.\nAnswer: no",
        ),
    )

    async def parse_marked(self, marked_answer: MarkedAnswer) -> Answer | None:
        text = marked_answer.text
        if not text or is_abstention(text):
            return None
        if answer := self._parse_number(text, marked_answer.reply):
            return answer
        text = marked_answer.full_text or text
        answer = build_text_answer(text)
        if answer and answer.text != text and self.question.is_kind_inferred:
            # A yes or no stands for the whole text only if the rest is a reason, or repeats the question.
            remainder = re.split(" (?:because|since) ", text.removeprefix(answer.text))[0]
            return replace(answer, text=text) if find_new_words(remainder, self.question.text) else answer
        return answer

    async def parse_text(self, text: str) -> Answer | None:
        block = find_fenced_block(text)
        is_symbols = re.fullmatch(r"[^\w\s.…][^\w\n]{0,80}", text)
        if (block or is_symbols or build_json_key(text)) and not any(find_marked_answers(text)):
            return build_text_answer(block or text)
        return await super().parse_text(text)

    async def parse_unmarked(self, sentences: list[str], reply: str) -> Answer | None:
        last_sentence = normalize_text(sentences[-1])
        if is_abstention(last_sentence):
            return None
        if len(sentences) == 1 or _CONCLUSION_PREFIX.match(last_sentence):
            return await self.parse_marked(
                MarkedAnswer(_CONCLUSION_PREFIX.sub("", last_sentence), False, reply=reply)
            )
        yes_no = parse_yes_no(normalize_text(sentences[0]))
        return build_text_answer(yes_no) if yes_no else build_open_answer(reply)

    async def are_equivalent(self, actual: str, expected: str) -> bool:
        if actual == expected:
            return True
        if _are_different_identifiers(actual, expected):
            return False
        if "\\" in actual + expected:
            return await MathOutput(self.question).are_equivalent(actual, expected)
        if (verdict := compare_quantities(actual, expected, self.question)) is not None:
            return verdict
        if expected.islower() and expected.isalpha():  # Data sets often store gold answers in lower case.
            actual = actual.lower()
        return await super().are_equivalent(actual, expected)

    def _parse_number(self, text: str, reply: str) -> Answer | None:
        """Return `text` with the key of its number, if it is one number with an optional unit."""
        claim = strip_annotation(text)
        if _LITERAL_DIGITS.fullmatch(claim):
            return Answer(claim, DIGITS_KEY_PREFIX + claim.replace(" ", ""))
        respelled = respell_numbers(claim, self.question.text, reply)
        if respelled is None:
            return Answer(text, DIGITS_KEY_PREFIX + text)
        if not (number := parse_quantity(strip_value_prefix(respelled))):
            return None
        answer = build_number_answer(number, self.question)
        # The name in "x = 1" and the terms of "120/80" distinguish answers of equal value.
        if assignment := ASSIGNMENT_PREFIX.match(claim):
            answer = replace(answer, key=add_remark(answer.key, assignment[0].rstrip("= ")))
        elif _is_reducible_fraction(claim):
            answer = replace(answer, key=add_remark(answer.key, claim))
        is_lossless = not number.unit and (_PLAIN_NUMBER.fullmatch(respelled) or "\\" in claim)
        answer = add_stated_unit(answer, reply) if is_lossless else replace(answer, text=text)
        return restore_remark(answer, text, claim, self.question)


def _is_reducible_fraction(text: str) -> bool:
    terms = re.fullmatch(r"([0-9]{1,9})/([0-9]{1,9})", text)
    return bool(terms and gcd(*map(int, terms.groups())) > 1)


def _are_different_identifiers(actual: str, expected: str) -> bool:
    """Return whether two different texts are bare numbers, of which one has a significant spelling."""
    texts = [re.sub(r"\.0+$| ", "", text) for text in (actual, expected)]
    are_bare = all(re.fullmatch(r"\+?[\d./]+", text) for text in texts)
    is_significant = any(map(_LITERAL_DIGITS.fullmatch, texts)) or all(map(_is_reducible_fraction, texts))
    return are_bare and texts[0] != texts[1] and is_significant
