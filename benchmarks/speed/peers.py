"""Times `sc` or `auto` on the embedded engine against its_hub and optillm on llama.cpp's server, on GSM8K.

    pip install xllamacpp
    python -m venv PEERS
    PEERS/bin/pip install 'its_hub[lm]==1.2.0' flask networkx z3-solver math-verify PyYAML \\
        cerebras_cloud_sdk tiktoken httpx
    PEERS/bin/pip install --no-deps optillm==0.4.0
    python -m benchmarks.speed.peers DATA PEERS/bin/python sc its_hub optillm
    python -m benchmarks.speed.peers DATA PEERS/bin/python auto adaptive:0.75 beta:0.8 optillm:4

`its_hub` and `optillm` are votes of 8, or of the count after a colon. `adaptive` and `beta`
are its_hub's stopping rules. Each gets a new server, and the messages, sampler and reply limit of `sc`.
One grader grades all solvers.
"""

import argparse
import asyncio
import json
import re
from dataclasses import asdict
from itertools import product
from pathlib import Path

from antmoot import SC
from antmoot.answers import read_answer
from antmoot.cli.options import parse_options
from antmoot.evaluation.grading import grade_answer
from antmoot.reasoning.prompts import opening
from antmoot.strategies import build_strategy
from benchmarks.support import timing
from benchmarks.support.llama_server import WARM_UP_PROMPT, start_llama_server, start_subprocess

CLIENT_PATH = Path(__file__).with_name("peer_client.py")
MAX_PROMPT_TOKENS = 512


def validate_solver(name):
    if not re.fullmatch(r"sc|auto|(its_hub|optillm)(:[1-9])?|(adaptive|beta):0\.[5-9]\d*", name):
        raise argparse.ArgumentTypeError(f"unknown solver {name}")
    return name


def parse_peer(name):
    """Return the peer's name for its client, and its sample limit."""
    vote = re.fullmatch(r"(\w+):(\d)", name)
    return (vote[1], int(vote[2])) if vote else (name, SC().samples)


async def format_correct_count(rows, answers):
    grades = [await grade_answer(row, answer) for row, answer in zip(rows, answers, strict=True)]
    return f"{sum(grade.correct for grade in grades)} of {len(rows)}"


async def time_peer(peer, sample_count, setting, rows, arguments):
    slot_tokens = MAX_PROMPT_TOKENS + arguments.reply_tokens
    async with (
        start_llama_server(arguments.model, arguments.threads, setting, slot_tokens) as client,
        start_subprocess([arguments.python, "-I", CLIENT_PATH]) as exchange_line,
    ):
        job = {
            "peer": peer,
            "url": str(client.base_url.join("/v1")),
            "samples": sample_count,
            "temperature": SC().temperature,
            "max_tokens": arguments.reply_tokens,
            "in_flight": arguments.in_flight,
            "conversations": [list(map(asdict, opening(row.question))) for row in rows],
        }
        warm_up = {
            "samples": 1,
            "max_tokens": 1,
            "conversations": [[{"role": "user", "content": WARM_UP_PROMPT}]],
        }
        await exchange_line(json.dumps(job | warm_up))
        replies, measurement = await timing.time_served(client, exchange_line(json.dumps(job)))
    pairs = zip(json.loads(replies), rows, strict=True)
    answers = [await read_answer(reply, row.question) for reply, row in pairs]
    return [answer and answer.text for answer in answers], measurement


async def main(arguments):
    rows = timing.load_rows("gsm8k", arguments)
    options = {"reply_tokens": arguments.reply_tokens} | parse_options(arguments.option)
    strategy_names = [name for name in arguments.solvers if name in ("sc", "auto")]
    peers = [name for name in arguments.solvers if name not in strategy_names]
    reference = None
    timing.print_header("Correct", "Outside `llama_decode`")
    for name in strategy_names:
        async with timing.open_embedded_engine(arguments) as engine:
            solving = timing.solve_all(engine, rows, build_strategy(name, options), arguments.in_flight)
            results, measurement, overhead = await timing.time_embedded(solving)
        reference, answers = reference or measurement, [result.answer for result in results]
        timing.print_row(
            f"`{name}`",
            *measurement.format_cells(reference),
            await format_correct_count(rows, answers),
            f"{overhead:.1%}",
        )
    for name, setting in product(peers, arguments.server):
        peer, sample_count = parse_peer(name)
        if peer == "optillm" and setting.get_parameters()["n_parallel"] < sample_count:
            print(f"| optillm, {setting.name} | Not run: `n` needs a slot for each sample |", flush=True)
            continue
        answers, measurement = await time_peer(peer, sample_count, setting, rows, arguments)
        reference = reference or measurement
        timing.print_row(
            f"{name}, {setting.name}",
            *measurement.format_cells(reference),
            await format_correct_count(rows, answers),
            "",
        )


if __name__ == "__main__":
    parser = timing.create_parser(__doc__, question_count=30)
    parser.add_argument("python", help="the interpreter of the peers' environment")
    parser.add_argument(
        "solvers", type=validate_solver, nargs="+", help="antmoot's run first; ratios are to the first row"
    )
    parser.add_argument("--reply-tokens", type=int, default=512, help="the reply limit of every solver")
    asyncio.run(main(parser.parse_args()))
