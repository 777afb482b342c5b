"""The arguments and timers shared by the comparisons with llama.cpp's server."""

import argparse
import asyncio
import time
from contextlib import asynccontextmanager
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from unittest.mock import patch

from antmoot import Config, Engine, Message, Request, Usage
from antmoot.evaluation.benchmarks import open_benchmark
from benchmarks.support.llama_server import OVERRIDES, WARM_UP_PROMPT, ServerSetting, get_token_counts
from benchmarks.support.paths import JOURNAL_MODEL

COLUMNS = ("Solver", "Seconds", "Ratio", "Prompt tokens computed", "Ratio", "Generated")


@dataclass
class Timing:
    seconds: float
    computed: int
    generated: int

    def format_cells(self, reference):
        """Return the cells for `COLUMNS`, with ratios relative to `reference`."""
        time_ratio, token_ratio = self.seconds / reference.seconds, self.computed / reference.computed
        return f"{self.seconds:.1f}", f"{time_ratio:.2f}", self.computed, f"{token_ratio:.2f}", self.generated


def create_parser(description, question_count):
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path, help="the directory of benchmark datasets")
    parser.add_argument("-m", "--model", default=JOURNAL_MODEL)
    parser.add_argument("--first", type=int, default=336, help="the first row")
    parser.add_argument("--questions", type=int, default=question_count)
    parser.add_argument("--in-flight", type=int, default=1, help="concurrent questions, for every solver")
    parser.add_argument("--threads", type=int, help="default: all cores")
    parser.add_argument(
        "--server",
        type=ServerSetting,
        nargs="*",
        default=[ServerSetting("8+keep")],
        help=f"settings to time in turn: slots, then any of +{' +'.join(OVERRIDES)}",
    )
    parser.add_argument("-o", "--option", action="append", metavar="KEY=VALUE", help="a strategy option")
    return parser


def load_rows(benchmark, arguments):
    table = open_benchmark(benchmark, path=arguments.data)
    rows = list(islice(table, arguments.first, arguments.first + arguments.questions))
    if len(rows) < arguments.questions:
        raise SystemExit(f"{benchmark} has only {len(table)} rows")
    return rows


@asynccontextmanager
async def open_embedded_engine(arguments):
    """Yield a warm engine. It must be the first to import llama.cpp, which reads OpenMP settings once."""
    config = Config(models={"embedded": {"model": arguments.model, "threads": arguments.threads}})
    # The server's cache starts empty, so the disk cache is disabled.
    with patch("antmoot.engine.build_static_prompts", None):
        async with Engine("embedded", config=config) as engine:
            await engine.pool[0].complete(Request((Message("user", WARM_UP_PROMPT),), 4))
            yield engine


async def solve_all(engine, rows, strategy, in_flight, **options):
    semaphore = asyncio.Semaphore(in_flight)

    async def solve_row(row):
        async with semaphore:
            return await engine.solve(row.question, strategy, **options)

    return await asyncio.gather(*map(solve_row, rows))


async def time_embedded(awaitable):
    """Return the results of `awaitable`, their timing, and the fraction of time outside `llama_decode`."""
    import llama_cpp

    decode, decode_seconds = llama_cpp.llama_decode, []

    def timed_decode(*arguments):
        start = time.perf_counter()
        status = decode(*arguments)
        decode_seconds.append(time.perf_counter() - start)
        return status

    with patch.object(llama_cpp, "llama_decode", timed_decode):
        start = time.perf_counter()
        results = await awaitable
        seconds = time.perf_counter() - start
    usage = Usage.total(result.usage for result in results)
    timing = Timing(seconds, usage.prompt_tokens - usage.cached_tokens, usage.completion_tokens)
    return results, timing, 1 - sum(decode_seconds) / seconds


async def time_served(client, awaitable):
    """Return the result of `awaitable`, and its timing with the server's own token counts."""
    before, start = await get_token_counts(client), time.perf_counter()
    outcome = await awaitable
    seconds, after = time.perf_counter() - start, await get_token_counts(client)
    return outcome, Timing(seconds, after[0] - before[0], after[1] - before[1])


def print_header(*columns):
    print_row(*COLUMNS, *columns)
    print_row("---", *["--:"] * (len(COLUMNS) + len(columns) - 1))


def print_row(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)
