"""Answering a question with a model-written program, which runs in the sandbox."""

import math
import re
from dataclasses import dataclass, replace
from fractions import Fraction

from antmoot.core.ports import Execution, Reply, Request
from antmoot.core.question import Message
from antmoot.core.run import Run
from antmoot.core.solution import Solution
from antmoot.reasoning.attempts import read
from antmoot.reasoning.prompts import REJECTION_NOTICE, append_turn, build_prompt

FENCE = "```"
OPENING_FENCE = f"{FENCE}python\n"
INSTRUCTIONS = (
    "Write a short Python program that prints only the answer. It may import math, fractions, itertools "
    "and collections. It may not use input, yield, del or next."
)
# The example is a separate turn, because a small model copies one that shares the question's turn.
EXAMPLE = (
    Message("user", "A crate holds 6 rows of 8 jars. A quarter of the jars break. How many are left?"),
    Message("assistant", f"{OPENING_FENCE}jars = 6 * 8\nbroken = jars / 4\nprint(jars - broken)\n{FENCE}"),
)

MAX_DENOMINATOR = 1000
FLOAT_TOLERANCE = 1e-14

_NUMERIC_OUTPUT = re.compile(r"[^<\[({]*\d")
_CODE_BLOCK = re.compile(rf"{FENCE}[^\n]*\n(.*?)(?:{FENCE}|\Z)", re.DOTALL)
_LONG_DECIMAL = re.compile(r"(?<!\d)\d++\.\d{10,}")


@dataclass(frozen=True)
class ProgramResult:
    """The outcome of running one generated program."""

    listing: str
    solution: Solution
    feedback: str | None = None
    """The error description to send to the model, if a repair could help."""


async def solve_with_program(
    run: Run, guidance: str, *, max_repairs: int, temperature: float, top_p: float
) -> Solution:
    """Return the program's output as a solution. A failing program is repaired up to `max_repairs` times."""
    initial_request = build_program_request(run, guidance, run.model().prefills)
    request = replace(initial_request, temperature=temperature, top_p=top_p)
    failed_listings: set[str] = set()
    while True:
        reply = await run.ask(request, purpose="repair" if failed_listings else "program")
        result = await run_program(run, request, reply)
        if not result.feedback or len(failed_listings) == max_repairs or result.listing in failed_listings:
            return result.solution
        failed_listings.add(result.listing)
        messages = append_turn(
            initial_request.messages, result.listing, f"{result.feedback}\nWrite the corrected program."
        )
        request = replace(request, messages=messages)


def build_program_request(run: Run, guidance: str, supports_prefill: bool) -> Request:
    """Build the greedy request for a program. With prefill, the reply is exactly one code block."""
    messages = build_prompt(run.question, INSTRUCTIONS, EXAMPLE, after=guidance)
    request = Request(messages, run.reply_tokens)
    return replace(request, stop=(FENCE,), prefill=OPENING_FENCE) if supports_prefill else request


async def run_program(run: Run, request: Request, reply: Reply) -> ProgramResult:
    """Run the program in `reply` in the sandbox, and parse its last line of output as the answer."""
    code_block = _CODE_BLOCK.search(request.prefill + reply.text)
    program = (code_block[1] if code_block else reply.text).strip()
    listing = f"{OPENING_FENCE}{program}\n{FENCE}"
    solution = Solution(listing, None, call=reply.call)
    if reply.finish != "stop":  # A truncated program may still run and print a wrong value.
        return ProgramResult(listing, solution)
    execution = await run.sandbox.execute(program)
    run.note("program", call=reply.call, output=execution.output, error=execution.error)
    if execution.output and not execution.error:
        last_line = execution.output.splitlines()[-1]
        # 3 * 1.1 prints 3.3000000000000003, which would not vote with 3.3.
        rounded = _LONG_DECIMAL.sub(lambda match: f"{float(match[0]):.12g}", last_line)
        solution = replace(solution, reasoning=f"{listing}\nAnswer: {rounded}")
        # A buggy program may print None, True or a list without failing, so a number is required.
        if run.check or run.question.kind != "number" or _NUMERIC_OUTPUT.match(last_line):
            answer_line = f"Answer: {_parse_repeating_decimal(last_line) or rounded}"
            solution = await read(run, reply, solution.reasoning, verdict=answer_line)
    feedback = None if solution.is_valid else _describe_failure(execution, solution)
    return ProgramResult(listing, solution, feedback)


def _parse_repeating_decimal(text: str) -> Fraction | None:
    """Return the fraction that a float such as 3.3333333333333335 approximates, if its decimal repeats."""
    if not _LONG_DECIMAL.fullmatch(text.removeprefix("-")) or not math.isfinite(value := float(text)):
        return None
    fraction = Fraction(value).limit_denominator(MAX_DENOMINATOR)
    is_terminating = 10**10 % fraction.denominator == 0
    return fraction if not is_terminating and math.isclose(fraction, value, rel_tol=FLOAT_TOLERANCE) else None


def _describe_failure(execution: Execution, solution: Solution) -> str:
    if execution.error:
        return f"It failed: {execution.error}"
    if solution.answer:
        return f"It printed {solution.answer.text}. {REJECTION_NOTICE}"
    return "It printed no answer."
