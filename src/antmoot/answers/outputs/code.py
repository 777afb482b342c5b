"""Answers that are source code."""

import ast
import functools
import re
import textwrap
import warnings

from antmoot.answers.outputs.base import OutputType
from antmoot.answers.wording import hash_text, is_abstention
from antmoot.core.solution import Answer

MAX_PARSED_LENGTH = 100_000
"""Longer code is compared by its text."""
_MAX_TRAILING_PARAGRAPHS = 5
_CACHE_SIZE = 4
"""A reply is parsed several times in succession, and a syntax tree can take megabytes."""

_CODE_BLOCK = re.compile(
    r"^( {0,8})(`{3,20}|~{3,20})[^\n`]*\n(.*?)(?:^\1\2[`~]*[ \r]*$|```\Z|\Z)", re.S | re.M
)
_FIRST_STATEMENT = re.compile(r"^(?:def|class|import|from|async def) \w|^@\w", re.MULTILINE)


class CodeOutput(OutputType):
    """The whole code, without its fence or prose. Python that differs only in layout has one key."""

    is_executable = True

    @property
    def instructions(self) -> str:
        return "Reply with the complete code, including its imports, in one fenced code block, and no prose."

    async def parse_text(self, text: str) -> Answer | None:
        blocks = [textwrap.dedent(block[3]) if block[1] else block[3] for block in _CODE_BLOCK.finditer(text)]
        code = (_select_blocks(blocks) if blocks else _strip_prose(text)).strip("\r\n")
        _, dump = _parse_and_dump(code)
        if not code.strip() or (not blocks and dump is None and is_abstention(code)):
            return None
        return Answer(code, f"code:{hash_text(dump or code)}")


def parse_python(code: str) -> ast.Module | None:
    """Return the syntax tree of `code`, or None if it is not Python or is too large.

    Nothing is executed. The tree is cached, so it must not be modified.
    """
    return _parse_and_dump(code)[0]


@functools.lru_cache(_CACHE_SIZE)
def _parse_and_dump(code: str) -> tuple[ast.Module, str] | tuple[None, None]:
    if len(code) > MAX_PARSED_LENGTH:
        return None, None
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(code)
        return tree, ast.dump(tree)  # Deep nesting fails here, rather than in a caller.
    except SyntaxError, ValueError, RecursionError, MemoryError:
        return None, None


def _select_blocks(blocks: list[str]) -> str:
    """Join the Python blocks that define something, except drafts that a later block redefines.

    Usage examples and tests are dropped. In any other language, the longest block is the code.
    """
    if len(blocks) == 1:
        return blocks[0]
    selected: list[str] = []
    later_names: set[str] = set()
    for block in reversed(blocks):
        tree = parse_python(block)
        names = {
            node.name
            for node in (tree.body if tree else ())
            if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef)
            and not node.name.lower().startswith("test")
        }
        if names - later_names:
            selected.insert(0, block.strip("\n"))
        later_names |= names
    return "\n\n\n".join(selected) or max(blocks, key=len)


def _strip_prose(text: str) -> str:
    """Return the Python between an introduction and closing remarks, or else all of `text`."""
    first_statement = _FIRST_STATEMENT.search(text)
    if not first_statement or parse_python(text):
        return text
    code = text[first_statement.start() :]
    for _ in range(_MAX_TRAILING_PARAGRAPHS):
        if parse_python(code):
            return code
        code, _, paragraph = code.rpartition("\n\n")
        if not re.match(r"[^\W_][^\n=(]*? \w+ ", paragraph) or _FIRST_STATEMENT.match(paragraph):
            break  # Broken code stays whole.
    return text
