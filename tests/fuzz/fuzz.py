"""Coverage-guided fuzzing of one parser. It needs `pip install atheris`.

Usage: python -m tests.fuzz.fuzz replies|tables|responses|programs DIRECTORY [--seconds 600]

DIRECTORY stores the corpus, so a second run resumes. A finding is an unexpected exception, a violated
invariant, or an input that takes over two CPU seconds. The first input of each kind is saved in
DIRECTORY/findings, and the run continues. No program is executed and no socket is opened.
"""

import argparse
import ast
import asyncio
import json
import math
import re
import sys
import time
import traceback
import warnings
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import AsyncMock, Mock, patch

import atheris

with atheris.instrument_imports(include=["antmoot"]):
    from antmoot.answers import is_correct, read_answer, recognise
    from antmoot.backends.remote import Endpoint, RemoteModel
    from antmoot.backends.remote.transport import HttpClient
    from antmoot.backends.sandbox.rewrite import build_snippets
    from antmoot.core.errors import InputError, ModelError
    from antmoot.core.ports import Reply, Request
    from antmoot.core.question import Message, Question
    from antmoot.core.solution import Solution
    from antmoot.core.text import split_thinking
    from antmoot.core.usage import Price, Usage
    from antmoot.tables import open_table, write_table
    from antmoot.verifiers.features import extract_features

SLOW_SECONDS = 2.0
REPEAT_PATTERN = re.compile(rb"\x01([^\x01\x02]{1,20})\x02")
"""A piece between these bytes is repeated, so that short inputs can expose quadratic time."""
REPEATED_BYTES = 9000
SEEDS = json.loads(Path(__file__).with_name("seeds.json").read_text("utf-8"))


async def fuzz_replies(variant: int, data: bytes) -> None:
    """Check answer extraction on a question, a gold answer and a reply, separated by form feeds."""
    *question_parts, reply = data.decode(errors="ignore").split("\f", 2)
    text, gold = [*question_parts, "", ""][:2]
    kind = (None, "number", "math", "choice", "text", "open")[variant % 6]
    choices = ("red", "1/2", "vitamin A", gold) if kind == "choice" else ()
    question = recognise(Question(text or "What is it?", choices, kind=kind))
    assert recognise(question) == question
    assert all(part in reply for part in split_thinking(reply))
    answer = await read_answer(reply, question)
    assert answer is None or (answer.text and answer.key)
    await is_correct(answer and answer.text, gold, question)
    features = extract_features(question, Reply(reply, Usage()), Solution(reply, answer))
    assert all(map(math.isfinite, features.values()))


def fuzz_tables(variant: int, data: bytes) -> None:
    """Check that a file is rejected with a one-line error, or round-trips to the same questions."""
    suffix = (".csv", ".tsv", ".json", ".jsonl", ".txt")[variant % 5]
    with TemporaryDirectory() as directory:
        path = Path(directory, f"questions{suffix}")
        path.write_bytes(data)
        try:
            table = open_table(path, graded=variant % 2 == 0)
        except InputError as error:
            assert str(error).isprintable()
            return
        written = write_table(table, ({"added": 1} for _ in table), Path(directory))
        if suffix != ".txt":  # Plain text is escaped on its way into a spreadsheet.
            assert [row.question for row in open_table(written)] == [row.question for row in table]


async def fuzz_responses(variant: int, data: bytes) -> None:
    """Check that any response gives a serializable reply, or a one-line `ModelError`."""
    status = (200, 200, 200, 400, 402, 429, 500)[variant % 7]
    headers = {"content-type": "application/json" if variant % 7 else "text/event-stream"}
    read_fragment = AsyncMock(side_effect=[data, b""])
    response = Mock(status=status, headers=headers, size=len(data), read_fragment=read_fragment)
    request = Request((Message("user", "Why?"),), 1024, 0.5, stop=("END",), return_logprobs=True)
    request = replace(request, **({}, {"labels": ("A", "B")}, {"prefill": "Step 1\n"})[variant % 3])
    model = RemoteModel(Endpoint.from_url("http://mock.invalid"), "mock", price=Price(1, 2), prefill=True)
    try:
        with patch.object(HttpClient, "send_request", return_value=response):
            reply = await model.complete(request)
    except ModelError as error:
        assert str(error).isprintable() and len(str(error)) < 1000
    else:
        json.dumps([reply.usage.cost, reply.logprob, reply.labels], allow_nan=False)
        (reply.thinking + reply.text).encode()
        assert 0 <= reply.usage.cached_tokens <= reply.usage.prompt_tokens <= reply.usage.tokens < 2**63
    finally:
        await model.close()


def fuzz_programs(variant: int, data: bytes) -> None:
    """Check that rewriting keeps a program valid, and leaves one without fractions unchanged."""
    program = data.decode(errors="ignore") + ("\nFraction" if variant % 2 else "\npass")
    with warnings.catch_warnings(action="ignore"):
        try:
            compile(program, "program", "exec")
        except SyntaxError, ValueError, RecursionError, MemoryError:
            return
        try:
            rewritten = build_snippets(program)[-1]
        except RecursionError:  # The sandbox reports it as the program's error.
            return
        compile(rewritten, "rewritten", "exec")
        if "raction" not in program:
            assert ast.dump(ast.parse(rewritten)) == ast.dump(ast.parse(program))


TARGETS = {
    "replies": fuzz_replies,
    "tables": fuzz_tables,
    "responses": fuzz_responses,
    "programs": fuzz_programs,
}


def run_target(target, loop: asyncio.AbstractEventLoop, findings: Path, data: bytes) -> None:
    """Run `target` on `data`, whose first byte selects a variant, such as an answer kind or a file suffix."""
    expanded = REPEAT_PATTERN.sub(
        lambda piece: piece[1] * (REPEATED_BYTES // len(piece[1])), data[1:], count=2
    )
    start = time.process_time()
    try:
        if asyncio.iscoroutine(outcome := target(sum(data[:1]), expanded)):
            loop.run_until_complete(outcome)
        assert time.process_time() - start < SLOW_SECONDS
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        project_frame = [
            frame for frame in frames if "antmoot" in frame.filename or frame.filename == __file__
        ][-1]
        finding = (
            findings / f"{type(error).__name__}-{Path(project_frame.filename).stem}-{project_frame.lineno}"
        )
        if not finding.exists():
            finding.write_bytes(data)
            print(f"FINDING {finding.name}: {str(error)[:200]!r} for {data[:600]!r}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("target", choices=TARGETS)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--seconds", type=int, default=600)
    options = parser.parse_args()
    corpus, findings, dictionary_path = (options.directory / name for name in ("corpus", "findings", "words"))
    for directory in (corpus, findings):
        directory.mkdir(parents=True, exist_ok=True)
    seeds = SEEDS[options.target]
    for index, (variant, sample) in enumerate(seeds["samples"]):
        (corpus / f"seed-{index}").write_bytes(bytes([variant]) + sample.encode())
    # Regular expressions give the fuzzer no coverage, so their keywords go in its dictionary.
    escaped = ("".join(f"\\x{byte:02x}" for byte in word.encode()) for word in seeds["words"].split("¦"))
    dictionary_path.write_text("".join(f'"{word}"\n' for word in escaped))
    flags = [
        f"-max_total_time={options.seconds}",
        f"-dict={dictionary_path}",
        f"-artifact_prefix={findings}/",
    ]
    atheris.Setup(
        [sys.argv[0], str(corpus), *flags, "-max_len=1000", "-timeout=120", "-print_final_stats=1"],
        partial(run_target, TARGETS[options.target], asyncio.new_event_loop(), findings),
    )
    atheris.Fuzz()


if __name__ == "__main__":
    main()
