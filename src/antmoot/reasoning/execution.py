"""Runs code answers in the sandbox. Programs that return equal outputs vote together."""

import ast
import builtins
from collections.abc import Sequence
from dataclasses import replace

from antmoot.answers.outputs.code import parse_python
from antmoot.answers.wording import hash_text
from antmoot.core.ports import Request
from antmoot.core.question import KeyFunction, Message
from antmoot.core.run import Run
from antmoot.reasoning.attempts import count_calls_within_budget, suppress_model_error
from antmoot.reasoning.prompts import format_question, join_paragraphs

MAX_INPUTS = 8
INPUTS_MAX_TOKENS = 384
INPUTS_INSTRUCTION = (
    f"Do not solve this task. Propose {MAX_INPUTS} different test inputs for its function: typical ones, and"
    " valid edge cases. Write each as one Python call with small literal arguments, on its own line, without"
    " its result. Reply with only the calls, in one fenced code block."
)
INPUTS_PREFILL = "```python\n"
"""Without it, a small model explains each input, in more tokens than a solution takes."""
OUTPUT_PREFIX, ERROR_LINE = "output:", "error"
_CALL_TEMPLATE = (
    f"try:\n    print({OUTPUT_PREFIX!r}, repr({{}}))\nexcept Exception:\n    print({ERROR_LINE!r})"
)
_DEFINITIONS = (ast.Import, ast.ImportFrom, ast.FunctionDef, ast.ClassDef, ast.Assign, ast.AnnAssign)


async def create_execution_key(run: Run) -> KeyFunction | None:
    """Ask the model for test inputs, and return the key function that runs code on them.

    Return None if the budget has no room for the call, or if the reply has no input.
    """
    if not count_calls_within_budget(run, 1):
        return None
    question = run.question
    task = Message("user", join_paragraphs(*question.context, format_question(question), INPUTS_INSTRUCTION))
    request = Request((*question.history, task), INPUTS_MAX_TOKENS)
    if run.model().prefills:
        request = replace(request, prefill=INPUTS_PREFILL, stop=("```",))
    reply = await suppress_model_error(run, run.ask(request, purpose="inputs"))
    calls = _parse_calls(reply.text) if reply else []
    if not calls:
        run.warnings.add("the model proposed no test input, so only identical code voted together")
        return None
    keys: dict[str, str] = {}

    async def compute_key(code: str) -> str:
        if code not in keys:
            keys[code] = hash_text(await _describe_behaviour(run, code, calls))
        return keys[code]

    return compute_key


def _parse_calls(text: str) -> list[ast.Call]:
    """Return the distinct function calls in `text`: on each line, the first that is not to a built-in."""
    calls: dict[str, ast.Call] = {}
    for line in text.splitlines():
        tree = parse_python(line.lstrip(" \t>-*.0123456789)`").rstrip(" `"))
        for node in ast.walk(tree) if tree else ():
            if (
                isinstance(node, ast.Call)
                and isinstance(node.func, ast.Name)
                and not hasattr(builtins, node.func.id)
            ):
                calls.setdefault(ast.dump(node), node)
                break
    return list(calls.values())[:MAX_INPUTS]


async def _describe_behaviour(run: Run, code: str, calls: Sequence[ast.Call]) -> str:
    """Return the outputs of `code`, or its source if it has none, so that failures do not agree."""
    tree = parse_python(code)
    if tree is None:
        return code
    names = [node.name for node in tree.body if isinstance(node, ast.FunctionDef)]
    if not names:
        return ast.dump(tree)
    # If the task names no function, the last one is the entry point.
    entry_point = next((name for name in reversed(names) if name != "main"), "main")
    expressions = []
    for call in calls:
        name = ast.unparse(call.func)
        function = ast.Name(name if name in names else entry_point)
        expressions.append(ast.unparse(ast.Call(function, call.args, call.keywords)))
    outputs = await evaluate_expressions(run, tree, expressions)
    return repr(outputs) if any(outputs) else ast.dump(tree)


async def evaluate_expressions(run: Run, tree: ast.Module, expressions: Sequence[str]) -> list[str | None]:
    """Evaluate `expressions` in the sandbox, after the definitions in `tree` and not its usage examples.

    Returns:
        The `repr` of each value, or None if it raised an exception. It is shorter if the program stops early.
    """
    try:
        lines = [ast.unparse(node) for node in tree.body if isinstance(node, _DEFINITIONS)]
    except RecursionError:
        return []
    program = "\n".join([*lines, *map(_CALL_TEMPLATE.format, expressions)])
    execution = await suppress_model_error(run, run.sandbox.execute(program))
    return [
        None if line == ERROR_LINE else line.removeprefix(OUTPUT_PREFIX).strip()
        for line in (execution.output.splitlines() if execution else [])
        if line.startswith(OUTPUT_PREFIX) or line == ERROR_LINE
    ]
