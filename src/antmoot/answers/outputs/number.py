"""Answers that are a number, with an optional unit."""

import re
from collections.abc import Iterator
from dataclasses import replace

from antmoot.answers.classification import ASKS_QUANTITY, asks_for_number
from antmoot.answers.formulas import ASSIGNMENT_PREFIX, parse_formula, strip_calculation
from antmoot.answers.keys import (
    DIGITS_KEY_PREFIX,
    NUMBER_KEY_PREFIX,
    add_detail,
    add_remark,
    build_number_key,
    split_detail,
)
from antmoot.answers.languages import collect_stems, is_english
from antmoot.answers.markers import MarkedAnswer
from antmoot.answers.normalization import MAX_ANSWER_LENGTH, convert_to_plain_text, normalize_text
from antmoot.answers.numerals import convert_han_numeral, respell_numbers
from antmoot.answers.outputs.short import ALTERNATIVES, ShortAnswerOutput
from antmoot.answers.quantities import (
    Quantity,
    asks_percent,
    extract_quantity,
    find_quantities,
    parse_quantity,
)
from antmoot.answers.quantity_grading import compare_quantities
from antmoot.answers.statements import (
    extract_request_sentence,
    find_new_words,
    has_new_bound,
    has_new_category,
    only_restates_question,
)
from antmoot.answers.units import (
    COMMON_UNIT,
    CURRENCY_SIGNS,
    adds_no_meaning,
    is_currency,
    is_measure,
    normalize_unit,
)
from antmoot.answers.wording import build_text_answer, is_abstention
from antmoot.core.question import Question
from antmoot.core.solution import Answer

_MAX_IMPLICIT_ANSWER_WORDS = 4
"""The maximum word count of a text answer where a number was expected. Longer text is commentary."""
_MAX_SEARCHED_SENTENCES = 3
_MAX_QUALIFIER_WORDS = 2
"""A remark with more new words than this is an explanation, which does not separate votes."""

_PLAIN_INTEGER = re.compile("0|-?[1-9][0-9]*")
_UNKNOWN = re.compile(r"unknown|not known|unclear", re.IGNORECASE)
_IDENTIFIER = re.compile(r"0\d[\d ]*|0[xob][\da-fA-F]+|\+\d[\d ]{6,}|\(\d[\d.]*\)")
"""Matches a leading zero or radix prefix, a telephone number, and a negative amount in a ledger."""
_ACCOUNTING_AMOUNT = re.compile(
    rf"\([{CURRENCY_SIGNS}] ?[\d.,]+\)|[{CURRENCY_SIGNS}] ?\([\d.,]+\)|\([\d.,]+ ?€\)"
)
_APPROXIMATION = re.compile(r"(?:about|approximately|roughly|around) ", re.IGNORECASE)
_CALCULATION = re.compile(r"\d[^=<>!]{0,200}=")
_COMPARISON = re.compile(r"[<>≤≥≠]|!=|[-+*] \d")
_REMARK = re.compile(r" \([^\d()]{3,100}\)|, (?:which|not) \D{3,30}")
_SIGNIFICANT_SPELLING = re.compile(r"\d+\.\d*[1-9]0|\d+[/eE]\d+")
"""Matches a number that may be a version, a reading such as 120/80, or a hash."""
_NAMED_AMOUNT = re.compile(rf"\ban? [a-z]+ of [{CURRENCY_SIGNS}][\d,.]+$")
_PROPER_NAME = re.compile(r"(?=.*[A-Z][a-z])(?:[A-Z\d][\w.'-]* ?)++")
_QUALIFIER = re.compile(
    r"^(?:(?:about|approximately|approx\.|roughly|around|exactly|therefore|thus|then|just|indeed),? "
    r"|[~≈] ?|\\approx ?)+",
    re.IGNORECASE,
)
_EXPLANATION_START = re.compile(
    r",? (?:because|since) |, (?:which|as|so|not|i\.e\.) "
    r"| \((?:(?=[^()]*[a-z]{2})(?![^()]*\\)|[≈=~]|\\approx)"
)
_BRACKETED_SUFFIX = re.compile(r"(.{1,100}?) [(\[]([^()\[\]]*)[)\]]")
_FACTOR = re.compile(r"[√π^!]|sqrt|\\pi|(?<![a-zA-Z])[a-z](?![a-zA-Z]| \$?\d)")
_INLINE_MATH = re.compile(r"\\\((.{1,400}?)\\\)|(?<!\\)\$([^$\s][^$]{0,400}(?<!\s))\$(?!\d)")


class NumberOutput(ShortAnswerOutput):
    """A number. A reply may give a formula or a few words instead."""

    answer_format = "<number>"
    supports_programs = True
    examples = (
        (
            Question("A library has 4 shelves of 15 books. It lends out a third of them. How many are left?"),
            "The library has 4 * 15 = 60 books.\nIt lends out 60 / 3 = 20 books.\n"
            "That leaves 60 - 20 = 40 books.\nAnswer: 40",
        ),
        (
            Question(
                "A pen costs $3. A notebook costs $2 more than a pen. What do 2 pens and 3 notebooks cost?"
            ),
            "A notebook costs 3 + 2 = $5.\n2 pens cost 2 * 3 = $6.\n3 notebooks cost 3 * 5 = $15.\n"
            "Together they cost 6 + 15 = $21.\nAnswer: 21",
        ),
    )

    async def parse_marked(self, marked_answer: MarkedAnswer) -> Answer | None:
        text = marked_answer.text
        if _PLAIN_INTEGER.fullmatch(text):  # The most frequent answer needs no parser.
            return add_stated_unit(Answer(text, NUMBER_KEY_PREFIX + text), marked_answer.reply)
        if is_abstention(text) or _UNKNOWN.fullmatch(text):
            return None
        claim = strip_annotation(normalize_text(_EXPLANATION_START.split(text)[0]))
        if literal := self.parse_literal(claim):
            return literal
        claim = convert_han_numeral(claim) if self.question.kind == "number" else claim
        if "==" in claim and self._is_guessed:
            return build_text_answer(marked_answer.full_text or text)
        respelled = respell_numbers(claim, self.question.text, marked_answer.reply)
        if respelled is None:
            return Answer(claim, DIGITS_KEY_PREFIX + claim)
        if (alternatives := ALTERNATIVES.match(respelled[:200])) and re.search(r"\d", alternatives[1]):
            first, second = (self._extract_number(alternative) for alternative in alternatives.groups())
            if first and second and first.key == second.key:
                return first
            if self.question.kind == "number" or claim.lower().startswith("either"):
                return None
        if answer := await self.parse_value(respelled):
            answer = self._restore_spelling(answer, claim)
            if self._is_guessed:
                answer = restore_remark(self._restore_subject(answer, claim), text, claim, self.question)
            return add_stated_unit(answer, marked_answer.reply)
        return await self._parse_phrase(marked_answer, respelled)

    async def parse_unmarked(self, sentences: list[str], reply: str) -> Answer | None:
        last_sentence = normalize_text(sentences[-1])
        if is_abstention(last_sentence):
            return None
        if len(sentences) == 1 and (literal := self.parse_literal(last_sentence)):
            return literal
        for sentence in reversed(sentences[-_MAX_SEARCHED_SENTENCES:]):
            respelled = respell_numbers(sentence, self.question.text, reply)
            if respelled is None:
                return Answer(claim := normalize_text(sentence), DIGITS_KEY_PREFIX + claim)
            for span in _find_emphasized_spans(respelled):
                if answer := await self.parse_value(span):
                    return answer
            if re.search(r"\d", sentence) or len(sentences) == 1:
                claim = normalize_text(respelled)
                if answer := await self.parse_value(claim):
                    return add_stated_unit(self._restore_spelling(answer, claim), reply)
                if self._may_be_qualified(claim) if len(sentences) == 1 else self._names_amount(claim):
                    phrase = MarkedAnswer(normalize_text(sentence), is_explicit=False)
                    return await self._parse_phrase(phrase, claim)
                return await self.extract_value(claim)
        return None

    def parse_literal(self, text: str) -> Answer | None:
        """Return `text` unchanged if it is digits that conversion to a number would change in meaning."""
        is_identifier = self._is_guessed and _IDENTIFIER.fullmatch(text)
        is_sequence = re.fullmatch(r"[\d.]+(?: [\d.]+)+", text) and not parse_quantity(text)
        if is_sequence:  # A formula parser would multiply the numbers.
            return build_text_answer(text)
        if is_identifier or _ACCOUNTING_AMOUNT.fullmatch(text):
            return Answer(text, DIGITS_KEY_PREFIX + text.replace(" ", ""))
        return None

    async def parse_value(self, text: str) -> Answer | None:
        """Parse `text` as a single number or formula. Return None if it is neither."""
        exact, *rounded = re.split(r" ?(?:≈|\\approx) ?", _QUALIFIER.sub("", text))
        text = strip_calculation(rounded[0] if rounded and not re.search(r"[\d\\π]", exact) else exact)
        if number := parse_quantity(strip_value_prefix(text)):
            return build_number_answer(number, self.question)
        return await parse_formula(text, self.question)

    async def extract_value(self, sentence: str) -> Answer | None:
        """Extract the number or formula that `sentence` states as its result."""
        *leading_clauses, last_clause = re.split(r"(?<=[a-z]{2}) ?(?::|=)(?= )| (?:is|are|equals) ", sentence)
        for candidate in ([last_clause] if leading_clauses else []) + sentence.split("=")[1:][-1:]:
            if answer := await self.parse_value(normalize_text(candidate)):
                return answer
        return self._extract_number(convert_to_plain_text(sentence).rpartition("=")[2])

    async def are_equivalent(self, actual: str, expected: str) -> bool:
        verdict = compare_quantities(actual, expected, self.question)
        return await super().are_equivalent(actual, expected) if verdict is None else verdict

    def _extract_number(self, phrase: str) -> Answer | None:
        number = extract_quantity(phrase, self.question)
        return build_number_answer(number, self.question) if number else None

    @property
    def _is_guessed(self) -> bool:
        """Whether only the question's wording suggests that the answer is a number."""
        return self.question.is_kind_inferred and self.question.kind != "math"

    @property
    def _expects_number(self) -> bool:
        return bool(ASKS_QUANTITY.search(self.question.text[-MAX_ANSWER_LENGTH:]))

    def _may_be_qualified(self, reply: str) -> bool:
        """Return whether a one-sentence reply may mean more than its number."""
        question = self.question
        if not question.is_kind_inferred or "=" in reply or not is_english(question.text):
            return False
        is_fragment = reply[0].islower() or reply[0].isdigit() or has_new_category(reply, question.text)
        return is_fragment or has_new_bound(reply, question.text) or not asks_for_number(question.text)

    def _names_amount(self, conclusion: str) -> bool:
        """Return whether a conclusion ends in an amount that was not asked for, as in "a loss of $15"."""
        amount = _NAMED_AMOUNT.search(conclusion[-60:]) if self._is_guessed else None
        return bool(amount and has_new_category(amount[0], self.question.text))

    async def _parse_phrase(self, marked_answer: MarkedAnswer, claim: str) -> Answer | None:
        """Reduce a phrase to its number if that loses nothing. Otherwise the phrase is the answer."""
        text = marked_answer.full_text or marked_answer.text
        if not self._expects_number and _PROPER_NAME.fullmatch(claim[:200]):  # Such as Apollo 11.
            return build_text_answer(text)
        if answer := await self.extract_value(claim):
            result = convert_to_plain_text(claim).rpartition("=")[2]
            number = extract_quantity(result, self.question)
            if (
                self.question.kind == "math"
                or (_CALCULATION.search(claim) and len(find_quantities(result)) < 2)
                or not answer.key.startswith(NUMBER_KEY_PREFIX)
            ):
                is_lossless = not has_new_bound(claim, self.question.text)
            else:
                is_lossless = bool(
                    number
                    and not _COMPARISON.search(claim)
                    and only_restates_question(claim, number, self.question.text)
                )
            if not is_lossless:
                return build_text_answer(text)
            return self._restore_subject(answer, claim) if self._is_guessed else answer
        is_commentary = len(text.split()) > _MAX_IMPLICIT_ANSWER_WORDS and (
            not marked_answer.is_explicit or (self._expects_number and not re.search(r"\d", text))
        )
        return None if is_commentary else build_text_answer(text)

    def _restore_spelling(self, answer: Answer, claim: str) -> Answer:
        """Return an undeclared answer as written, if its plain number omits a word that may have meaning."""
        if not self.question.is_kind_inferred or not answer.key.startswith(NUMBER_KEY_PREFIX):
            return answer
        unit = split_detail(answer.key)[1]
        is_lossless = not unit or adds_no_meaning(
            unit, collect_stems(self.question.text[-MAX_ANSWER_LENGTH:])
        )
        if "=" not in claim and (not is_lossless or _APPROXIMATION.match(claim)):
            return replace(answer, text=claim)
        # The guess may be wrong, and then 3.10 is not 3.1.
        is_significant = _SIGNIFICANT_SPELLING.fullmatch(claim) or (
            re.fullmatch(r"\d+(?: \d{3})+", claim) and is_english(self.question.text)
        )
        return replace(answer, text=claim) if is_significant and not self._expects_number else answer

    def _restore_subject(self, answer: Answer, claim: str) -> Answer:
        """Return "WHERE id = 5" as written, because its left side is not a quantity of the question."""
        subject = claim.rpartition("=")[0]
        if not subject or answer.unit or "\\" in subject or not answer.key.startswith(NUMBER_KEY_PREFIX):
            return answer
        is_new = any(len(word) > 1 for word in find_new_words(subject, self.question.text))
        if not is_new or re.search(r"\d ?[-+*/×÷x] ?\W?\d", subject):
            return answer
        return Answer(claim, add_remark(answer.key, " ".join(re.findall(r"\w+|\S", subject))))


def restore_remark(answer: Answer, text: str, claim: str, question: Question) -> Answer:
    """Return `answer` with the remark that follows `claim` in `text`, as in "15 (a loss)"."""
    remark = text.removeprefix(claim)
    if not _REMARK.fullmatch(remark):
        return answer
    words = find_new_words(remark, extract_request_sentence(question.text))
    is_qualifier = len(words) <= _MAX_QUALIFIER_WORDS and answer.key.startswith(NUMBER_KEY_PREFIX)
    return replace(answer, text=text, key=add_remark(answer.key, " ".join(words) if is_qualifier else ""))


def strip_annotation(text: str) -> str:
    """Remove a bracketed calculation or conversion that follows a number, unless it is a factor."""
    parts = _BRACKETED_SUFFIX.fullmatch(text)
    if not parts or not (number := parse_quantity(strip_value_prefix(parts[1]))):
        return text
    return parts[1] if number.unit or number.is_percent or not _FACTOR.search(parts[2]) else text


def _find_emphasized_spans(sentence: str) -> Iterator[str]:
    """Yield the sentence's last bold span, and its last inline formula if that is stated as a result."""
    yield from map(normalize_text, re.findall(r"\*\*([^*]{1,100})\*\*", sentence)[-1:])
    for span in list(_INLINE_MATH.finditer(sentence))[-1:]:
        if re.search(r"(?:\bis|\bare|\bequals?|\bbe|:) $", sentence[: span.start()][-10:]):
            yield normalize_text(span[1] or span[2])


def strip_value_prefix(text: str) -> str:
    """Remove a leading qualifier ("about") and assignment ("x =")."""
    text = _QUALIFIER.sub("", text)
    assignment = ASSIGNMENT_PREFIX.match(text)
    return text[assignment.end() :] if assignment else text


def build_number_answer(number: Quantity, question: Question) -> Answer:
    """Return the answer whose text is the plain number, and whose key includes the unit."""
    number = number.expand_dozens(question)
    unit = re.sub(r"\^\{(-?\d)\}", r"^\1", number.unit)
    detail = normalize_unit(unit, collect_stems(question.text[-MAX_ANSWER_LENGTH:])) if unit else ""
    # A word of the premises, as in "5 km north", is a claim. A word of the request is not.
    remark = ""
    if is_measure(detail) and " " in unit:
        request_stems = collect_stems(extract_request_sentence(question.text))
        remark = " ".join(normalize_unit(unit, request_stems).split()[1:])
    if is_measure(detail) and not remark and (measure := COMMON_UNIT.match(unit)):
        unit = measure[1]
    if number.is_percent and not asks_percent(question):
        return Answer(f"{number.text}%", add_detail(build_number_key(number.value / 100), detail), "%")
    text = f"{number.text} {unit}" if question.kind == "math" and number.unit_symbol else number.text
    key = add_remark(add_detail(build_number_key(number.value), detail), remark)
    return Answer(text, key, "%" if number.is_percent else unit if detail else None)


def add_stated_unit(answer: Answer, reply: str) -> Answer:
    """Give a bare number the unit that the reasoning last wrote with it, as in "= 72 km/h"."""
    if answer.unit or not answer.key.startswith(NUMBER_KEY_PREFIX):
        return answer
    end = len(reply)
    for _ in range(_MAX_SEARCHED_SENTENCES):
        if (start := reply.rfind(answer.text, 0, end)) <= 0:
            break
        end, before = start, reply[start - 1]
        if before.isdigit() or before in ".,/":
            continue
        after = reply[start + len(answer.text) :][:40]
        if is_currency(before) and not re.match(r"[.,]?\d|[^\n$]*\$(?!\d)", after):
            return replace(answer, unit=before)
        if after[:1] != "$" and (unit := COMMON_UNIT.match(after)):
            return replace(answer, unit=unit[1])
    return answer
