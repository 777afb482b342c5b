"""Parsing of the LaTeX boxes that mark a final answer."""

import re
from collections import deque

from antmoot.answers.normalization import MAX_ANSWER_LENGTH

_MARKUP = re.compile(r"\\(?:q?quad|text(?:rm)?|mathrm|[,;:! ()\[\]])|[${}~*]")
_NAME_SUFFIX = re.compile(r"(?<![\w\\])([a-zA-Z](?:_\{?\w\}?)?) ?= ?$")
_CONJUNCTIONS = "and|or|und|oder|y|o|et|ou|e|и|или|和|或|と"
_BOX_SEPARATOR = re.compile(
    rf"[ \t]*+|\s*+[,;，、]\s*+|[\s,]*+(?:{_CONJUNCTIONS})\s*+|(?: ++[a-z()]++){{1,3}} ++and *+"
)
"""What lies between the boxes of one list, without markup. Any other text, or a new line, ends the list."""
_MAX_SEPARATOR_LENGTH = 200
_MAX_NAME_LENGTH = 12


def get_following_text(marker: re.Match[str]) -> str:
    return marker.string[marker.end() : marker.end() + 2 * MAX_ANSWER_LENGTH]


def parse_boxes(box: re.Match[str], previous_markers: deque[re.Match[str]]) -> str | None:
    """Return the contents of `box` and of the boxes listed directly before it, joined by commas."""
    last_content = extract_braced_text(get_following_text(box))
    if last_content is None:
        return None
    items = [(_find_name(box), last_content)]
    while (
        previous_markers
        and previous_markers[-1]["box"]
        and (content := extract_braced_text(get_following_text(previous_markers[-1])))
    ):
        separator = box.string[previous_markers[-1].end() + len(content) + 1 : box.start()]
        if len(separator) > _MAX_SEPARATOR_LENGTH or not _BOX_SEPARATOR.fullmatch(
            _MARKUP.sub(" ", _NAME_SUFFIX.sub("", separator))
        ):
            break
        box = previous_markers.pop()
        items.insert(0, (_find_name(box), content))
    names = {name for name, _ in items}
    keeps_names = len(names) > 1 and "" not in names
    contents = (f"{name} = {content}" if keeps_names else content for name, content in items if content)
    return ", ".join(dict.fromkeys(contents))


def _find_name(box: re.Match[str]) -> str:
    """Return the variable that the box is assigned to, as in "x = \\boxed{1}", or an empty string."""
    name = _NAME_SUFFIX.search(box.string, max(0, box.start() - _MAX_NAME_LENGTH), box.start())
    return name[1] if name else ""


def extract_braced_text(text: str) -> str | None:
    """Return `text` up to the brace that closes an already open group, or None if there is none."""
    depth = 1
    for brace in re.finditer(r"\\.|[{}]", text):
        depth += {"{": 1, "}": -1}.get(brace[0], 0)
        if depth == 0:
            return text[: brace.start()]
    return None
