"""Tests inputs at and over each size limit, in a process with limited memory and CPU time. It needs Linux.

Usage: python -m benchmarks.scaling.limits [questions|replies|responses|rows|requests|programs]...

Each output line gives a case's slowest input. The exit status is 1 if an input crashed, exhausted a resource,
was wrongly accepted or rejected, or was a reply that took over two seconds to parse.
"""

import asyncio
import json
import multiprocessing
import resource
import sys
import zipfile
from collections.abc import Callable, Iterator
from functools import partial
from io import BytesIO
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import psutil

from antmoot.answers import read_answer, recognise
from antmoot.answers.normalization import MAX_ANSWER_LENGTH
from antmoot.answers.schemas import MAX_SCHEMA_CHARACTERS
from antmoot.backends.remote.client import MAX_BODY_SIZE
from antmoot.backends.remote.stream import MAX_JSON_VALUES
from antmoot.backends.sandbox import MAX_PROGRAM_LENGTH, MontySandbox
from antmoot.core.errors import AntmootError
from antmoot.core.question import MAX_CHARACTERS, Question
from antmoot.server import body as request_body
from antmoot.server.api.base import MAX_LIST_ITEMS
from antmoot.server.config import MAX_OPTIONS_BYTES, ServerConfig
from antmoot.server.context import MAX_REPLY_TOKENS
from antmoot.strategies.auto.retrieval import retrieve_passages
from antmoot.tables import open_table, write_table
from antmoot.tables.columns import MAX_HEADER_SEARCH_ROWS
from antmoot.tables.limits import MAX_COLUMNS, MAX_DEPTH, MAX_ROW_CHARACTERS, MAX_VALUES
from antmoot.tables.xlsx import MAX_UNZIPPED_BYTES
from tests.support.remote import make_request, open_remote_model
from tests.support.scripted import ScriptedModel
from tests.support.server import DONE, Raw, delta
from tests.support.serving import start_server

MAX_MEMORY_BYTES, MAX_CPU_SECONDS = 2**30, 30
MAX_REPLY_SECONDS = 2.0
JSON_HEADERS = {"content-type": "application/json"}


class Case(NamedTuple):
    name: str
    process_input: Callable[..., object]
    """Receives the value that an entry of `inputs` returns, and raises `AntmootError` to reject it."""
    inputs: dict[str, Callable[[], object]]
    is_rejected: bool = False
    seconds: float = MAX_CPU_SECONDS


def build_repeated_inputs(size: int, *pieces: str, template: str = "@") -> dict[str, Callable[[], str]]:
    """Return for each piece a function that replaces the template's @ with repeats of it, up to `size`."""

    def fill_template(piece: str) -> str:
        return template.replace("@", piece * ((size - len(template) + 1) // len(piece)))

    return {f"{piece!r} in {template[-30:]!r}": partial(fill_template, piece) for piece in pieces}


def build_question_cases() -> Iterator[Case]:
    def validate_question(text: str) -> None:
        Question(text).validate()
        recognise(Question(text))

    def rank_passages(passages: list[str]) -> None:
        retrieve_passages(Question(" ".join(passages[:200]), context=passages))

    def make_passages() -> list[str]:
        return [" ".join(f"w{n}x{k}" for k in range(10)) for n in range(MAX_LIST_ITEMS)]

    yield Case(
        "A question at the limit",
        validate_question,
        build_repeated_inputs(MAX_CHARACTERS, "(a) ", "((((((( a) ", "\nA. ", "$1"),
    )
    yield Case(
        "A question past it",
        validate_question,
        build_repeated_inputs(MAX_CHARACTERS + 1, "a"),
        is_rejected=True,
    )
    yield Case("Too many choices", Question.validate, {"27": partial(Question, "Which?", ["a"] * 27)}, True)
    yield Case("A question of 10,000 passages", rank_passages, {"distinct words": make_passages})


def build_reply_cases() -> Iterator[Case]:
    async def parse_reply(kind: str, reply: str) -> None:
        filler = "½" * (MAX_CHARACTERS // 27)
        choices = [f"{n} {filler}" for n in range(26)] if kind == "choice" else ()
        await read_answer(reply, Question(f"{filler} How many?", choices, kind=kind))

    def repeat_input(make_input: Callable[[], str]) -> str:
        return make_input() * 12

    malformed = build_repeated_inputs(
        MAX_ANSWER_LENGTH, "½", "\u0316\u0301", "7", "{", "1+", template="The answer is not $@ $x!\n"
    )
    worst_cases = {name: partial(repeat_input, make_input) for name, make_input in malformed.items()}
    worst_cases |= build_repeated_inputs(
        MAX_BODY_SIZE, "{", "\\boxed{", "answer to ", "\n", "7", template="Answer: @"
    )
    for kind in ("number", "math", "choice", "text", "open"):
        yield Case(
            f"The answer of a reply: {kind}",
            partial(parse_reply, kind),
            worst_cases,
            seconds=MAX_REPLY_SECONDS,
        )

    def make_after_warm_up(latex: str) -> str:
        asyncio.run(parse_reply("math", "Answer: x + 1"))
        return f"Answer: {latex}"

    formulas = {"a tower": "9^{9^{9^{9^9}}}", "brackets": "(" * 60 + "x" + "+1)" * 60}
    warm_inputs = {name: partial(make_after_warm_up, latex) for name, latex in formulas.items()}
    yield Case(
        "The answer of a reply: a formula",
        partial(parse_reply, "math"),
        warm_inputs,
        seconds=MAX_REPLY_SECONDS,
    )


def build_response_cases() -> Iterator[Case]:
    async def receive_response(status: int, kind: str, body: str) -> None:
        reply = Raw(status, body.encode(), {"content-type": kind})
        async with open_remote_model(reply, prefill=True) as (_, model):
            await model.complete(
                make_request(max_tokens=MAX_REPLY_TOKENS, prefill="Step 1\n", return_logprobs=True)
            )

    def make_stream() -> str:
        return (delta("word") * MAX_REPLY_TOKENS + delta(finish="stop") + DONE).decode()

    make_response_case = partial(
        Case, process_input=partial(receive_response, 200, "application/json"), seconds=MAX_REPLY_SECONDS
    )
    text = '{"choices": [{"message": {"content": "@7"}}]}'
    parts = '{"choices": [{"message": {"content": [@{}]}}]}'
    scores = '{"choices": [{"message": {"content": "7"}, "logprobs": {"content": [@{}]}}]}'
    many_values = build_repeated_inputs(
        MAX_JSON_VALUES * 3 // 2, "{},", template=parts
    ) | build_repeated_inputs(MAX_JSON_VALUES, "0,", template=scores)
    over_limit = build_repeated_inputs(MAX_BODY_SIZE + 1, "a", template=text) | build_repeated_inputs(
        MAX_BODY_SIZE, "{},", '"",', template=parts
    )
    yield make_response_case(
        "A response at the limits",
        inputs=build_repeated_inputs(MAX_BODY_SIZE, "{", r"\n", template=text) | many_values,
    )
    yield make_response_case(
        "A response past them", inputs=over_limit | build_repeated_inputs(10**6, "["), is_rejected=True
    )
    error, lists = (
        partial(receive_response, 500, "application/json"),
        build_repeated_inputs(MAX_BODY_SIZE, "[],", template="[@0]"),
    )
    yield make_response_case(
        "An error's body at the limit", process_input=error, inputs=lists, is_rejected=True
    )
    streamed, event = partial(receive_response, 200, "text/event-stream"), delta("@", "stop").decode()
    yield Case("A stream of 131,072 tokens", streamed, {"words": make_stream})
    yield Case(
        "An event past the limit",
        streamed,
        build_repeated_inputs(2**20 + 100, "a", template=event),
        is_rejected=True,
    )


def build_row_cases() -> Iterator[Case]:
    def copy_table(suffix: str, text: str | bytes) -> None:
        with TemporaryDirectory() as directory:
            (path := Path(directory, f"questions{suffix}")).write_bytes(
                text.encode() if isinstance(text, str) else text
            )
            table = open_table(path)
            write_table(table, ({"answer": 7} for _ in table), Path(directory))

    def make_nested(depth: int) -> str:
        return '{"question": "Why?", "more": ' + '{"a": ' * (depth - 1) + "1" + "}" * depth

    def make_wide_row(columns: int) -> str:
        return "question" + "," * (columns - 1) + "\nWhy?"

    def make_oversized_workbook() -> bytes:
        with (
            zipfile.ZipFile(packed := BytesIO(), "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
            archive.open("xl/sharedStrings.xml", "w") as part,
        ):
            part.writelines(bytes(10**6) for _ in range(MAX_UNZIPPED_BYTES // 10**6 + 1))
        return packed.getvalue()

    csv, jsonl, size = partial(copy_table, ".csv"), partial(copy_table, ".jsonl"), MAX_ROW_CHARACTERS
    line, row = "question,note\nWhy?,@", '{"question": "Why?", "note": "@"}'
    lists = '{"question": "Why?", "note": [@0]}'
    at_limit = build_repeated_inputs(size, "a", template=row) | build_repeated_inputs(
        3 * MAX_VALUES, "[],", template=lists
    )
    over_limit = build_repeated_inputs(size + 9, "a", template=row) | build_repeated_inputs(
        size, "[],", template=lists
    )
    long_and_wide = build_repeated_inputs(size, "a", ",", template=line) | {
        "columns": partial(make_wide_row, MAX_COLUMNS)
    }
    too_long_or_wide = build_repeated_inputs(size + 20, "a", template=line) | {
        "columns": partial(make_wide_row, size - 1)
    }
    too_deep = {str(depth): partial(make_nested, depth) for depth in (MAX_DEPTH + 1, 10**6)}
    yield Case("A CSV row at the limits", csv, long_and_wide)
    yield Case("A CSV row past them", csv, too_long_or_wide, is_rejected=True)
    yield Case("A JSON row at the limits", jsonl, at_limit | {"deep": partial(make_nested, MAX_DEPTH)})
    yield Case("A JSON row past them", jsonl, over_limit | too_deep, is_rejected=True)
    late_header = build_repeated_inputs(
        MAX_HEADER_SEARCH_ROWS + len("question\nWhy?"), "\n", template="@question\nWhy?"
    )
    yield Case("A header past the limit", csv, late_header, is_rejected=True)
    yield Case(
        "A workbook past the limit",
        partial(copy_table, ".xlsx"),
        {"zeros": make_oversized_workbook},
        is_rejected=True,
    )


def build_request_cases() -> Iterator[Case]:
    def post_request(body: str) -> None:
        with start_server(ScriptedModel(lambda _: "Answer: 7")) as served:
            response = served.http.post("/v1/chat/completions", content=body, headers=JSON_HEADERS)
        if response.is_client_error:
            raise AntmootError(response.json()["error"]["message"])
        response.raise_for_status()

    def make_chat_body(messages: int = 1, more: str = "0") -> str:
        turns = json.dumps([{"role": "user", "content": "How many?"}] * messages)
        return f'{{"model": "cot", "messages": {turns}, "more": {more}}}'

    def make_nested(depth: int) -> str:
        return make_chat_body(more="[" * (depth - 1) + "0" + "]" * (depth - 1))

    def build_field_inputs(size: int, **fields: object) -> dict[str, Callable[[], str]]:
        template = json.dumps(json.loads(make_chat_body()) | fields)
        return build_repeated_inputs(size + len(template), "a", template=template)

    size, depth = ServerConfig().max_body_bytes, 200
    at_limit = {"messages": partial(make_chat_body, MAX_LIST_ITEMS), "deep": partial(make_nested, depth)}
    over_limit = {
        "messages": partial(make_chat_body, MAX_LIST_ITEMS + 1),
        "deep": partial(make_nested, depth + 1),
    }
    schema = {"type": "json_schema", "json_schema": {"schema": {"title": "@"}}}
    over_limit |= build_field_inputs(MAX_SCHEMA_CHARACTERS, response_format=schema)
    over_limit |= build_field_inputs(
        MAX_OPTIONS_BYTES, model="mot", antmoot={"options": {"experts": [{"role": "@"}]}}
    )
    at_limit["values"] = partial(
        make_chat_body, more=f"[{'[],' * (request_body.MAX_JSON_VALUES // 2 - 20)}0]"
    )
    over_limit |= build_repeated_inputs(size, "[],", template=make_chat_body(more="[@0]"))
    yield Case("A request at the limits", post_request, at_limit)
    yield Case(
        "A request past them",
        post_request,
        over_limit | build_repeated_inputs(size + 1, " ", template=make_chat_body(more="@0")),
        True,
    )


def build_program_cases() -> Iterator[Case]:
    async def execute_program(program: str) -> None:
        sandbox = MontySandbox()
        execution = await sandbox.execute(program)
        await sandbox.close()
        if execution.error:
            raise AntmootError(execution.error)

    long = build_repeated_inputs(MAX_PROGRAM_LENGTH, "x = not 1 < 2\n", template="Fraction\n@")
    deep = build_repeated_inputs(MAX_PROGRAM_LENGTH, "+1", "()", ".x", template="x@")
    yield Case("A program at the limit", execute_program, long)
    yield Case(
        "A program past it, or too deep",
        execute_program,
        deep | build_repeated_inputs(MAX_PROGRAM_LENGTH + 1, " "),
        True,
    )


def get_cpu_seconds() -> float:
    """Return the CPU seconds of this process and its workers, including those that have exited."""
    parent = psutil.Process()
    return sum(sum(process.cpu_times()[:4]) for process in (parent, *parent.children()))


def run_restricted(case: Case, make_input: Callable[[], object], pipe) -> None:
    resource.setrlimit(resource.RLIMIT_DATA, (MAX_MEMORY_BYTES, MAX_MEMORY_BYTES))
    resource.setrlimit(resource.RLIMIT_CPU, (MAX_CPU_SECONDS, MAX_CPU_SECONDS))
    value, rejection = make_input(), None
    start = get_cpu_seconds()
    try:
        if asyncio.iscoroutine(outcome := case.process_input(value)):
            asyncio.run(outcome)
    except AntmootError as error:
        rejection = str(error)
    mebibytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10
    pipe.send((get_cpu_seconds() - start, mebibytes, rejection))


def check_case(case: Case) -> bool:
    measured, failures = [], []
    for name, make_input in case.inputs.items():
        parent_pipe, child_pipe = multiprocessing.Pipe()
        child = multiprocessing.get_context("fork").Process(
            target=run_restricted, args=(case, make_input, child_pipe)
        )
        child.start()
        child.join()
        if child.exitcode:
            failures.append(f"{name}: exited with status {child.exitcode}")
            continue
        seconds, mebibytes, rejection = parent_pipe.recv()
        measured.append((seconds, mebibytes, name))
        if bool(rejection) != case.is_rejected or seconds > case.seconds:
            failures.append(f"{name}: {rejection or 'accepted'} after {seconds:.2f} s")
    if measured:
        (seconds, _, slowest), peak = max(measured), max(measurement[1] for measurement in measured)
        print(f"{case.name:36} {len(measured):2} inputs {seconds:6.2f} s {peak:5} MiB  {slowest}", flush=True)
    for failure in failures:
        print(f"FAILED {case.name}: {failure}", flush=True)
    return not failures


if __name__ == "__main__":
    groups = {
        "questions": build_question_cases,
        "replies": build_reply_cases,
        "responses": build_response_cases,
        "rows": build_row_cases,
        "requests": build_request_cases,
        "programs": build_program_cases,
    }
    verdicts = [check_case(case) for name in sys.argv[1:] or groups for case in groups[name]()]
    sys.exit(not all(verdicts))
