"""Classification of a question by the kind of answer that it expects."""

import re
from dataclasses import replace
from functools import lru_cache

from antmoot.answers.choices import split_choices
from antmoot.answers.languages import UNSPACED_SCRIPTS, is_english, split_words
from antmoot.answers.quantities import NUMBER_WORD_PATTERN
from antmoot.core.errors import InputError
from antmoot.core.question import Kind, Question

_MAX_GREETING_WORDS = 3
_MAX_CHAT_WORDS = 20
_SEARCH_WINDOW_LENGTH = 2000
"""The number of characters examined at each end of a long question, where the request is."""


def _compile_ignoring_case(pattern: str) -> re.Pattern[str]:
    return re.compile(pattern, re.IGNORECASE)


_POLITE_PREFIX = _compile_ignoring_case(
    r"^(?:(?:hi|hello|hey|ok|okay|so|now|please|thanks|question|q)\b[ ,.!:]*|(?:can|could|would|will) you "
    r"|(?:tell me|do you know) (?=wh|how))+"
)
_BOILERPLATE = _compile_ignoring_case(
    r"(?m)^\d\d?[.)] |\bthank you\b|\b(?:explain|show|justify) your (?:reasoning|answer|work(?:ing)?|steps)\b"
)
_ARITHMETIC_INSTRUCTION = _compile_ignoring_case(
    r"^(?:(?:add|subtract|multiply|divide|sum|halve) (?:up )?(?:-?\d|(?:all )?the \w+s from \d)"
    r"|(?:help me )?work out [^.]*\d"
    r"|(?:give|tell)(?: me)? the (?:\w+ )?(?:sum|product|root|average|value) of \d)"
)
_OPEN_ENDED_TASK = _compile_ignoring_case(
    r"(?:write|rewrite|draft|compose|create|generate|design|implement|explain|describe|discuss|summari[sz]e"
    r"|translate|paraphrase|proofread|edit|fix|debug|refactor|review|improve|compare|contrast|analy[sz]e|outline"
    r"|suggest|recommend|brainstorm|plan|prove|show (?:that|me|how)|tell|teach|help|give (?:me|an?|some)"
    r"|make (?:me|an?)|list|pretend|imagine you|continue|define (?=\w+(?: \w+)?\W*$)|why"
    r"|how (?:do|does|can|could|should|would|to|come)|what (?:if|happens|causes|would happen))\b"
)
_CONVERSATION = _compile_ignoring_case(
    r"(?-i:\b(?:you|your|me|my)\b|(?:^|[a-z,.!?] )[Ii](?:'| (?:am|was|have|need|want|feel|think|do|can)\b))"
    r"|^my\b"
    r"|\b(?:should|can|do) (?:i|we)\b|\b(?:best|good) ways?\b|\bdifferences? between\b|\bpros and cons\b"
    r"|\b(?:advice|tips|ideas)\b|^how (?:is|are|was|were)\b|^what'?s up|^what does .{1,40} mean\b"
    r"|^what are (?:some|the (?:main|benefits|advantages|risks|effects|causes))"
    r"|^what(?:'s| is| are) (?:an? )?(?!the )[a-z-]+(?: [a-z-]+)?\W*$"
)
_PUZZLE = _compile_ignoring_case(
    r"\b(?:use|using|combine)\b[^?]{0,150}\b(?:make|obtain|get|reach|equals?) \d+ ?(?:[.?,]|$)"
    r"|\b(?:make|obtain|reach) \d+ (?:from|using|with|out of)\b|\bgame of 24\b"
)
_LATEX = re.compile(
    r"\\(?:[a-z]{2,}[{ (]|[(\[])|\$(?![\d,.]+[^$]*\$\d)[^$\s](?:[^$\n]{0,200}[^$\s])?\$(?!\d)|\$\$"
)
_ALGEBRA = _compile_ignoring_case(
    r"\^|[√π∫²³]|\b\d*[a-z] ?[+=<>*] ?[\d(]|\b\d+[xyz]\b|\b(?:sqrt|sin|cos|tan|log|ln)\("
    r"|\b(?:simplify|factori[sz]e|differentiate|integrate|derivative of|integral of|in terms of|polynomial"
    r"|common fraction|simplest|radical form)\b"
)
_CONVERSION = _compile_ignoring_case(
    r"\b(?:as an? (?:\w+ )?(?:fraction|decimal|percent\w*|number)|in (?:\w+ )(?:form|notation|terms))"
)
ASKS_QUANTITY = _compile_ignoring_case(r"\bhow (?:many|much)\b|\bwhat (?:percent|fraction)")
_ASKS_MAGNITUDE = _compile_ignoring_case(r"\bhow (?:old|far|fast|tall|high|heavy|wide|deep)\b")
_NUMERIC_TERM = _compile_ignoring_case(
    r"\bhow (?:long|big|large)\b|\d ?[+*×÷=] ?\(?\d|\d [-/x] \d|\d ?%"
    r"|\b(?:calculate|compute|evaluate|solve|convert|round|total|sum|product|difference|average|mean|median|cost"
    r"|price|profit|speed|area|volume|perimeter|probability|percent\w*|remainder|value|number|integer|root|times"
    r"|plus|minus|divided|weight|height|length|distance|amount|ratio|angle|digits?|prime|factor|multiple"
    r"|worth|rate|score|term|radius|quarter|altogether|(?:is|are) left|(?:his|her|my) age)\b"
)
_MONEY = _compile_ignoring_case(r"[$€£] ?\d")
_NUMBER = _compile_ignoring_case(
    rf"(?<![^\W{UNSPACED_SCRIPTS}])(?<![.,])(?!(?:1[5-9]|20)\d\d\b)\d[\d,.]*+(?![a-z])"
    rf"|\b(?:{NUMBER_WORD_PATTERN}|half|twice|dozen)\b"
)
_ASKS_NAME = _compile_ignoring_case(
    r"(?:^|[.?!] |, (?!which \w+s\b))"
    r"(?:who|whom|whose|where|which|(?:in |on )?what (?:day|time|date|year|month|colou?r))\b[^.]*$"
    r"|(?:^|[.?!] )(?:is|are|was|were|does|do|did|has|have|can|will|when) [^.,]*$"
)
_INTERROGATIVE = _compile_ignoring_case(
    r"[?？؟]|\b(?:what|who|whom|whose|which|where|when)\b|^(?:name|is|are|was|were|does|did|true or)\b"
)
_QUESTION_MARK = re.compile("[?？؟]|か。$")
_BLANK = re.compile(r"(?<![\w_])_{3,}(?![\w_])|\[(?:MASK|blank)\]")
_FACT_REQUEST = _compile_ignoring_case(r"(?:give me|tell me|list|write) (?:down )?(?:all )?the (?![^`]*```)")
_ADVICE_REQUEST = _compile_ignoring_case(r"\b(?:should|advice|tips|ideas|recommend|suggest)\b")
_CALCULATION_INSTRUCTION = _compile_ignoring_case(
    r"(?:^|[.?] )(?:determine|find|calculate|compute|express) (?:the|your answer) "
)
_CALCULATION_REQUEST = _compile_ignoring_case(
    r"[?？]|\b(?:what|find|determine|express|how|calculate|compute|evaluate|solve|convert|round)\b"
)


def count_numbers(text: str) -> int:
    """Count the numbers in `text`, excluding years."""
    return len(_NUMBER.findall(text))


def asks_for_number(text: str) -> bool:
    """Return whether the wording of a question, and not only its count of numbers, asks for a number."""
    request = _extract_request(text)
    return any(
        pattern.search(request)
        for pattern in (ASKS_QUANTITY, _ASKS_MAGNITUDE, _NUMERIC_TERM, _MONEY, _ARITHMETIC_INSTRUCTION)
    )


def recognise(question: Question) -> Question:
    """Determine the kind of answer that a question expects.

    Args:
        question: The question to classify. If its `kind` is set, that kind is retained.

    Returns:
        The question with `kind` set, and with lettered options moved from `text` to `choices`.

    Raises:
        InputError: If `kind` is "choice" and the question has no options.
    """
    if question.kind and (question.kind != "choice" or question.choices):
        return question
    if question.choices:
        return replace(question, kind="choice")
    if question.kind == "choice":
        if not (stem_and_choices := split_choices(question.text, is_declared=True)):
            raise InputError(
                "a question with kind='choice' needs choices, or options lettered A, B... in its text"
            )
        return replace(question, text=stem_and_choices[0], choices=stem_and_choices[1])
    question = replace(question, is_kind_inferred=True)
    may_have_choices = "?" in question.text or not _OPEN_ENDED_TASK.match(_extract_request(question.text))
    if may_have_choices and (stem_and_choices := split_choices(question.text)):
        if has_fixed_prompt(question):  # The options stay in the text, as the caller wrote them.
            return replace(question, kind="text")
        return replace(question, text=stem_and_choices[0], choices=stem_and_choices[1], kind="choice")
    return replace(question, kind=_classify_text(question.text, bool(question.context)) or "text")


def has_fixed_prompt(question: Question) -> bool:
    """Return whether the model must get the caller's messages unchanged."""
    has_system_prompt = any(message.role == "system" for message in question.history)
    is_structured = question.kind in ("label", "json", "tools")
    return not is_structured and (
        question.is_prompt_fixed or (question.is_kind_inferred and has_system_prompt)
    )


def is_undetermined(question: Question) -> bool:
    """Return whether the wording of an undeclared question does not show that its answer is short."""
    return (
        question.is_kind_inferred
        and question.kind == "text"
        and _classify_text(question.text, bool(question.context)) is None
    )


def _extract_request(question_text: str) -> str:
    text = question_text.strip()
    window = (
        text
        if len(text) <= 2 * _SEARCH_WINDOW_LENGTH
        else f"{text[:_SEARCH_WINDOW_LENGTH]} {text[-_SEARCH_WINDOW_LENGTH:]}"
    )
    return _POLITE_PREFIX.sub("", " ".join(_BOILERPLATE.sub("", window).replace("’", "'").split()))


@lru_cache(64)
def _classify_text(question_text: str, has_context: bool) -> Kind | None:
    """Return the kind that the wording suggests, or None if it suggests none."""
    text = _extract_request(question_text)
    number_count = count_numbers(text)
    is_math = bool(_LATEX.search(text) or (_ALGEBRA.search(text) and re.search(r"[\d^=(]", text)))
    if _PUZZLE.search(text) and not is_math and not ASKS_QUANTITY.search(text):
        return "text"  # The answer is the expression, not its value.
    if _ARITHMETIC_INSTRUCTION.match(text) and not is_math:
        return "number"
    if "```" in text or (_OPEN_ENDED_TASK.match(text) and not _is_exercise(text, is_math)):
        return None if _FACT_REQUEST.match(text) else "open"
    if is_math:
        return "math"
    if ASKS_QUANTITY.search(text) or _ASKS_MAGNITUDE.search(text):
        return "number"
    if not has_context and not _ASKS_NAME.search(text):
        if number_count and re.fullmatch(r"[-+*/×÷x\d\s().,=?!]+", text):
            return "number"
        if (number_count and _CONVERSION.search(text)) or (
            _NUMERIC_TERM.search(text) and _CALCULATION_INSTRUCTION.search(text)
        ):
            return "number"
        is_money_problem = _MONEY.search(text) and not _CONVERSATION.search(text)
        if _CALCULATION_REQUEST.search(text) and number_count >= (
            1 if _NUMERIC_TERM.search(text) else 2 if is_money_problem else 3
        ):
            return "number"
    if has_context or _BLANK.search(text):
        return "text"
    if not is_english(text) and number_count > 1 and _QUESTION_MARK.search(text):
        return "number"
    is_chat = _CONVERSATION.search(text) and not (number_count > 1 and _ASKS_NAME.search(text))
    if _INTERROGATIVE.search(text) and not is_chat:
        return "text"
    word_count = len(text.split()) if text.isascii() else len(split_words(text))
    if number_count > 1:
        return "open" if is_chat and _ADVICE_REQUEST.search(text) else None
    if re.search(r": \S", text) or (not is_chat and " of " in text):  # An instruction with its input.
        return None
    max_word_count = _MAX_CHAT_WORDS if is_chat else _MAX_GREETING_WORDS
    return "open" if word_count <= max_word_count else None


def _is_exercise(text: str, is_math: bool) -> bool:
    """Return whether an apparent writing task, such as "Write 0.5 as a fraction", has a unique answer."""
    if re.match(
        r"(?i)prove|show|explain|why|describe|summari|translate|debug|rewrite this|write (?:an?|me|some) ",
        text,
    ):
        return False
    final_question = re.search(r"\. What (?:is|was) the [^.]*\?$", text)
    if final_question and _NUMERIC_TERM.search(final_question[0]) and count_numbers(text) > 1:
        return True  # The first word was a noun, as in "Plan A costs $20".
    return is_math or bool(_CONVERSION.search(text) or (ASKS_QUANTITY.search(text) and _NUMBER.search(text)))
