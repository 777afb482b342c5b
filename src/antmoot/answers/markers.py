"""Detection of final-answer markers, such as "Answer:" and LaTeX boxes."""

import re
from collections import deque
from collections.abc import Iterator
from typing import NamedTuple

from antmoot.answers.boxes import extract_braced_text, get_following_text, parse_boxes
from antmoot.answers.languages import LETTER
from antmoot.answers.normalization import EMPHASIS, MAX_ANSWER_LENGTH, normalize_text, split_sentences
from antmoot.core.text import split_thinking

SEARCH_WINDOW_LENGTH = 100_000
"""The number of characters searched at each end of a reply. It bounds event-loop blocking."""
_MAX_MARKERS = 12
_MAX_LEADING_ANSWER_WORDS = 8
"""If a reply starts with "Answer:" and a sentence with more words, and continues, that is reasoning."""
_MAX_ITEM_WORDS = 4
"""A list with an item of more words than this is reasoning, not an answer."""
_MAX_LIST_LENGTH = 2000

_MARKER = re.compile(
    r"""(?=[abcrf"'\\\#<])(?:
      (?P<box>    \\(?:boxed|fbox)\ ?\{ )
    | (?P<field>  ["'](?:final[_ ]?)?answer["']\ ?:\s{0,9} )
    | (?P<tag>    <answer> )
    | (?P<hashes> \#\#\#\#\ ?(?=[-−$\\]{0,3}\.?\d[\d,./]{0,10000}+(?<!\.)(?:\ ?%|\ [a-z]+)?\.?[ \r]*+$) )
    | (?P<label>  \banswer(?:[*_} ]{0,4}[:：=]|[* ]{0,3}\r?$|\ [-–—]\ ) )
    | (?P<phrase> \b(?:answer(?:\ to\ [^\n.]{1,60}?)?|(?:correct|best|right)\ (?:option|choice))
                  \**\ (?:is|(?:would|should|must|will)\ be)\b )
    )""",
    re.IGNORECASE | re.VERBOSE | re.MULTILINE,
)
_MARKER_KEYWORDS = ("answer", "box", "####", " option", " choice")
"""Every match of `_MARKER` contains one of these, within `_MAX_KEYWORD_OFFSET` characters of its start."""
_MAX_KEYWORD_OFFSET = 8
_ANSWER_NOUN_PATTERN = (
    "antwort|ergebnis|respuesta|resposta|réponse|risposta|antwoord|odpowiedź|odpověď|svaret|svar|cevap|yanıt"
    "|jawabannya|jawaban|jibu|đáp án|ответ|відповідь|απάντηση|إجابة|جواب|پاسخ|תשובה|उत्तर|উত্তর"
    "|సమాధానం|பதில்|คำตอบ|答案|答え|答|正解|정답|답"
)
_ANSWER_NOUNS = _ANSWER_NOUN_PATTERN.split("|")
_COPULAS = "ist|lautet|es|é|est|è|is|to|är|adalah|ni|là|είναι|هي|هو|है|হলো?|คือ|[是为為は은는]"
_TRANSLATED_MARKER = re.compile(
    rf"(?<![a-z])(?:{_ANSWER_NOUN_PATTERN})(?: (?:final|correct|cor{{1,2}}et{{1,2}})[ae]?)?"
    rf"(?:(?P<label>[*_ \xa0]{{0,4}}[:：]| [-–—] )|(?P<phrase> ?(?:{_COPULAS})(?![a-zà-ÿ])))"
    r"|(?P<box>(?!))(?P<field>)(?P<tag>)",
    re.IGNORECASE,
)
"""Markers in other languages. It has the groups of `_MARKER`, of which only `label` and `phrase` match."""
_TRAILING_COPULA = re.compile(r"(?:です|である|입니다|이다| है)[.。।]?$")
_PLAIN_LAST_LINE = re.compile(r"(?<![^\n])Answer: (?!(?i:let|as) )([a-zA-Z0-9]++(?: [a-zA-Z0-9]++){0,7})\Z")
_FINAL_LABEL = re.compile(rf"[#* ]*(?:{LETTER}++ ?){{1,3}}[*\xa0]*[:：](?!//)")
_FENCED_BLOCK = re.compile(r"```[\w+#-]*[ \r]*\n(.*?)\r?\n[ ]*```", re.DOTALL)
_PROSE_LINE = re.compile(r"[.!?。][*\")]{0,3} ?$|^\W*+\w[\w ]*+:|```")
_REMARK_START = re.compile(r"(?:It|This|That|They|These|There|He|She|I|We|Hope|Let|Note|Because|Since|So)\b")
_NEXT_QUESTION = re.compile(r"\n[*# ]{0,5}(?:Question|Q|Problem)(?: \d+)?\**:")
_HYPOTHETICAL_PREFIX = re.compile(
    r"\b(?:if|whether|maybe|perhaps|suppose|assume|find|get|calculate|check|verify|to|wrong|incorrect|\w+'s)"
    r" (?:that )?(?:the |our |my |your )?(?:final |correct )?$",
    re.IGNORECASE,
)
_CONDITIONAL_CLAUSE = re.compile(
    r"(?:^|\n|[.!?] )\W*(?:note|if|unless|otherwise|had)\b(?:[^.\n]|\.\d)*$", re.IGNORECASE
)
_LIST = re.compile(r"[ :*\r]*\n(?:\s*+(?:[-*•]|\d\d?[.)]) [^\n]++){2,}")
_HEADING = re.compile(r"(?:^|\n)[#*\d. ]*(?:the )?(?:final )?$", re.IGNORECASE)
_NO_ANSWER = re.compile(
    r"(?:[\s.…?_$`]|\*\*|\\[()\[\]])*(?<!^[?_$])(?<!^\$[?_])$|as follows|let(?:'s| me| us)\b"
    r"|[<\[][a-z ,]{0,40}(?:answer|number|letter|value|result|expression|words)[a-z ,]{0,40}[>\]]",
    re.IGNORECASE,
)
_COMMENTARY = re.compile(
    r"(?:indeed |also )?(?:correct|right|wrong|incorrect|reasonable|consistent|valid|not|nicht|pas"
    r"|in (?:terms|the form)|(?:\w+ed|found|given) (?:by|on|in|as|to))\b"
)
_FIELD_VALUE = re.compile(r""""((?:[^"\\]|\\.)*+)"|'([^']*+)'|\[([^\]]*+)\]|([^\s"'{}][^\n}]*+)""", re.DOTALL)


class MarkedAnswer(NamedTuple):
    """The text that an answer marker introduces."""

    text: str
    is_explicit: bool
    """False after a phrase such as "the answer is", which may introduce text that is not the answer."""
    full_text: str = ""
    """`text` with the sentences and lines that continue it, if there are any."""
    reply: str = ""


def states_answer(text: str) -> bool:
    """Check whether a text marks a final answer.

    Args:
        text: A reply or a reasoning step. Content in think tags is ignored.

    Returns:
        Whether `text` has a final-answer marker followed by a value.
    """
    return any(marked_answer.text for marked_answer in find_marked_answers(split_thinking(text)[1]))


def has_unterminated_marker(text: str) -> bool:
    """Return whether the last marker in `text` has no complete value, like a box that is not closed."""
    marked_answer = None if text.isdecimal() else next(find_marked_answers(text), None)
    return marked_answer is not None and not marked_answer.text


def find_marked_answers(reply: str) -> Iterator[MarkedAnswer]:
    """Yield each marker's value, last first. The text is empty if the value is truncated or too long."""
    first_marker = next(_search_windows(_MARKER, reply, _find_search_start(reply)), None)
    if first_marker is None:
        start = max(0, len(reply) - _MAX_LIST_LENGTH)
        if any(map(reply[start:].lower().__contains__, _ANSWER_NOUNS)):
            yield from _parse_markers(deque(_TRANSLATED_MARKER.finditer(reply, start), _MAX_MARKERS))
        return
    # A small model may continue with new questions and answer those too.
    if next_question := next(_search_windows(_NEXT_QUESTION, reply, first_marker.end()), None):
        reply = reply[: next_question.start()]
    yield from _parse_markers(deque(_search_windows(_MARKER, reply, first_marker.start()), _MAX_MARKERS))


def find_labeled_answer(reply: str) -> MarkedAnswer | None:
    """Return the value of a last line of the form "Label: value", which marks an answer in any language."""
    *previous_lines, last_line = reply[-_MAX_LIST_LENGTH:].strip().splitlines() or [""]
    label = _FINAL_LABEL.match(last_line)
    if not label or any(map(_FINAL_LABEL.match, previous_lines[-1:])):  # Several such lines are a record.
        return None
    text = normalize_text(_close_emphasis(last_line[: label.end()], last_line[label.end() :]))
    return MarkedAnswer(text, is_explicit=False, reply=reply) if text else None


def find_fenced_block(text: str) -> str | None:
    """Return the contents of the fenced block in `text`, if there is exactly one."""
    blocks = _FENCED_BLOCK.findall(text) if text.count("```") == 2 else []
    return blocks[0] if blocks else None


def _find_search_start(reply: str) -> int:
    """Return an offset before which there is no marker. A substring search is much faster than `_MARKER`."""
    text = reply[: 2 * SEARCH_WINDOW_LENGTH].lower()
    if len(text) != len(reply):
        return 0
    offsets = [offset for keyword in _MARKER_KEYWORDS if (offset := text.find(keyword)) >= 0]
    return max(0, min(offsets, default=len(text)) - _MAX_KEYWORD_OFFSET)


def _parse_markers(markers: deque[re.Match[str]]) -> Iterator[MarkedAnswer]:
    parsed_length = 0
    while markers and parsed_length < MAX_ANSWER_LENGTH:
        marker = markers.pop()
        if marker["phrase"] and _is_conditional_remark(marker, markers):
            continue
        # The requested format needs no parser.
        if marker["label"] and (line := _PLAIN_LAST_LINE.match(marker.string, marker.start())):
            yield MarkedAnswer(line[1], is_explicit=True, reply=marker.string)
            continue
        if not marker["box"] and (block := _parse_fenced_block(marker)):
            yield MarkedAnswer(block, not marker["phrase"], reply=marker.string)
            continue
        text = parse_boxes(marker, markers) if marker["box"] else _parse_marker(marker)
        if text is None or len(text) >= MAX_ANSWER_LENGTH:
            yield MarkedAnswer("", is_explicit=True)
        elif not _NO_ANSWER.match(text):
            parsed_length += len(text)
            if text := normalize_text(text):
                has_remainder = len(marker.string) > marker.end() + len(text) + 2
                full_text = _find_continuation(marker) if has_remainder and marker["label"] else ""
                yield MarkedAnswer(text, not marker["phrase"], full_text, marker.string)


def _parse_fenced_block(marker: re.Match[str]) -> str | None:
    """Return the block of several lines that follows `marker`, verbatim."""
    block = _FENCED_BLOCK.match(get_following_text(marker).lstrip(":* \r\n"))
    return block[1] if block and "\n" in block[1] and len(block[1]) < MAX_ANSWER_LENGTH else None


def _get_value_text(marker: re.Match[str]) -> str:
    """Return the text after `marker`, without the Markdown that belongs to the marker."""
    line_start = marker.string[max(0, marker.start() - 200) : marker.end()].rpartition("\n")[2]
    text = _close_emphasis(line_start, get_following_text(marker))
    if not marker[0].endswith((":", "：")):
        text = re.sub(r"^ ?[:：]", "", text)
    if "{" in line_start:  # As in \textbf{Answer:} 5.
        text = text.lstrip().removeprefix("}")
    return re.sub(r"^(?:\s|```\w*|[-*] (?=[^\W\d]|\*\*))+", "", text)


def _close_emphasis(preceding_text: str, text: str) -> str:
    """Remove from `text` the end of the emphasis that `preceding_text` opens."""
    if preceding_text.count("**") % 2:
        return text.replace("**", "", 1)
    return re.sub(r"^(?:__?|\*)(?=\s)", "", text) if re.search(r"[*_]\w", preceding_text) else text


def _find_continuation(marker: re.Match[str]) -> str:
    """Return the marker's value if it has several sentences or lines, up to the first remark about it."""
    lines = _get_value_text(marker)[:MAX_ANSWER_LENGTH].partition("\n\n")[0].splitlines()
    if not lines or EMPHASIS.match(lines[0]) or _LIST.match(get_following_text(marker)[:_MAX_LIST_LENGTH]):
        return ""
    if len(lines) > 1 and not any(_PROSE_LINE.search(line) or _REMARK_START.match(line) for line in lines):
        return "\n".join(lines).rstrip()
    first, *others = split_sentences(lines[0]) or [""]
    end = len(lines[0])
    for sentence in others:
        is_explanation = len(sentence.split()) > max(_MAX_ITEM_WORDS + 1, 3 * len(first.split()))
        if is_explanation or _REMARK_START.match(sentence) or f"{first} " in sentence:
            end = lines[0].rindex(sentence)
            break
    return normalize_text(lines[0][:end]) if others and not _MARKER.search(lines[0]) else ""


def _search_windows(pattern: re.Pattern[str], reply: str, start: int = 0) -> Iterator[re.Match[str]]:
    if len(reply) > 2 * SEARCH_WINDOW_LENGTH:
        yield from pattern.finditer(reply, start, SEARCH_WINDOW_LENGTH)
        start = max(start, len(reply) - SEARCH_WINDOW_LENGTH)
    yield from pattern.finditer(reply, start)


def _is_conditional_remark(phrase: re.Match[str], previous_markers: deque[re.Match[str]]) -> bool:
    """Return whether a phrase such as "If tax is added, the answer is 20" follows an explicit marker."""
    preceding_text = phrase.string[max(0, phrase.start() - 200) : phrase.start()]
    return bool(_CONDITIONAL_CLAUSE.search(preceding_text)) and any(
        not marker["phrase"] for marker in previous_markers
    )


def _parse_marker(marker: re.Match[str]) -> str | None:
    """Return the marker's value: empty if it introduces no answer, None if it is null or truncated."""
    following_text = get_following_text(marker)
    if marker["field"]:
        return _parse_json_field(following_text)
    if marker["tag"]:
        return following_text.partition("</")[0]
    preceding_text = marker.string[max(0, marker.start() - 40) : marker.start()]
    is_bare_word = marker["label"] and marker[0].strip("* \r").isalpha()
    if _HYPOTHETICAL_PREFIX.search(preceding_text) or (is_bare_word and not _HEADING.search(preceding_text)):
        return ""
    if list_match := _LIST.match(following_text[:_MAX_LIST_LENGTH]):
        items = re.findall(r"(?m)^[ \t]*(?:[-*•]|\d\d?[.)]) (.+)", list_match[0].partition("\n")[2])
        is_reasoning = any(len(item.split()) > _MAX_ITEM_WORDS for item in items)
        return "" if is_reasoning else ", ".join(map(normalize_text, items))
    following_text = _get_value_text(marker)
    if display_math := re.match(r"\\\[(.*?)\\\]|\$\$(.*?)\$\$", following_text, re.DOTALL):
        return display_math[1] or display_math[2] or ""
    if code := re.match(r"`[^`\n]+`(?=\.?[ \r]*(?:\n|$))", following_text):
        return code[0]
    sentence, *later_sentences = split_sentences(EMPHASIS.sub(r"\1", following_text)) or [""]
    starts_reply = marker["label"] and later_sentences and not preceding_text.strip("#* \n")
    if (
        starts_reply
        and len(sentence.split()) > _MAX_LEADING_ANSWER_WORDS
        and not re.match(r"\W*(?:\d|[A-Z][.)])", sentence)
    ):
        return ""
    if marker["phrase"] and _COMMENTARY.match(sentence):
        return ""
    if "{" in preceding_text:
        sentence = extract_braced_text(sentence) or sentence
    return _TRAILING_COPULA.sub("", sentence.rstrip("!") if marker["phrase"] else sentence)


def _parse_json_field(following_text: str) -> str | None:
    """Parse a JSON value leniently: models leave LaTeX backslashes unescaped, which breaks JSON parsers."""
    value = _FIELD_VALUE.match(following_text)
    if value is None or value[0].startswith("null"):
        return None
    return re.sub(
        r'\\u([0-9a-cA-CefEF][0-9a-fA-F]{3})|\\(["\\/])',
        lambda escape: escape[2] or chr(int(escape[1], 16)),
        "".join(filter(None, value.groups())),
    )
