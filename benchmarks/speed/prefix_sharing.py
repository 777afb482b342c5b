"""Times a strategy on the embedded engine against the same calls sent to llama.cpp's server.

    pip install xllamacpp
    python -m benchmarks.speed.prefix_sharing DATA gsm8k aco -o iterations=2 --server 8+keep 2+keep

The strategy runs embedded, and its calls are recorded. It then runs again with each server setting. The
server receives each call's prompt tokens, seed and sampler, and generates as many tokens as were recorded.
The strategy waits for the server but reads the recorded reply, so that the same calls follow.

Distinct: the tokens of all prompts, minus those that an earlier call had computed or generated.
Diverged: the recorded tokens that the server must compute for a later prompt, because it rounds differently
and so generated and cached another reply.
"""

import asyncio
from contextlib import contextmanager
from dataclasses import dataclass, field
from unittest.mock import patch

from antmoot import Engine, Reply, Request, Strategy, Usage
from antmoot.backends.remote.request_builder import TOP_LOGPROBS
from antmoot.backends.request_keys import RequestHasher
from antmoot.cli.options import parse_options
from antmoot.core.ports import ModelWrapper
from antmoot.core.solution import Solution
from antmoot.reasoning.experts import EXPERTS
from antmoot.reasoning.prompts import opening
from antmoot.strategies import STRATEGY_NAMES, build_strategy
from benchmarks.support import timing
from benchmarks.support.llama_server import WARM_UP_PROMPT, start_llama_server


class Branches(Strategy):
    """A minimal tree: 8 calls that differ in their last line, and generate 40 tokens each."""

    async def solve(self, run):
        tasks = [f"{expert.role}, you solve this one. Explain each step fully." for expert in EXPERTS[:8]]
        await run.map(lambda task: run.ask(Request(opening(run.question, after=task), 40)), tasks)
        return Solution("", None)


@dataclass
class Call:
    prompt: list[int]
    generated: list[int]
    """The generated tokens except the last, which is never computed."""
    reply: Reply


@dataclass
class Recorder(ModelWrapper):
    calls: list[Call] = field(default_factory=list)
    """The calls in order of completion."""
    by_key: dict[str, Call] = field(default_factory=dict)
    sequences: dict = field(default_factory=dict)

    @contextmanager
    def capture_sequences(self):
        """Record each request's sequence state, because a reply does not contain its tokens."""
        from antmoot.backends.embedded.generation import Generation

        original_init = Generation.__init__

        def capturing_init(generation, request, *args, **kwargs):
            original_init(generation, request, *args, **kwargs)
            self.sequences[id(request)] = generation.sequence

        with patch.object(Generation, "__init__", capturing_init):
            yield

    async def complete(self, request):
        reply = await self.model.complete(request)
        sequence = self.sequences.pop(id(request))
        prompt, sampled_tokens = (
            sequence.tokens[: sequence.prompt_length],
            sequence.tokens[sequence.prompt_length :],
        )
        self.calls.append(call := Call(prompt, sampled_tokens[: reply.usage.completion_tokens - 1], reply))
        # Equal requests get one reply, so that a second run does not depend on their order.
        return self.by_key.setdefault(RequestHasher("").compute_key(request), call).reply


@dataclass
class Resender(ModelWrapper):
    model: Recorder
    client: object
    calls: list[Call] = field(default_factory=list)
    identical_count: int = 0

    def quote(self, request):
        return Usage(completion_tokens=request.max_tokens)

    async def complete(self, request):
        call = self.model.by_key[RequestHasher("").compute_key(request)]
        body = {
            "prompt": call.prompt,
            "n_predict": call.reply.usage.completion_tokens,
            "ignore_eos": True,
            "temperature": request.temperature,
            "top_p": request.top_p,
            "seed": request.seed,
            "n_probs": TOP_LOGPROBS if request.labels else 0,
            "return_tokens": True,
            "response_fields": ["tokens", "completion_probabilities"],
        }
        generated = (
            (await self.client.post("/completion", json=body)).raise_for_status().json()["tokens"][:-1]
        )
        self.calls.append(Call(call.prompt, generated, call.reply))
        self.identical_count += bool(generated) and generated == call.generated
        return call.reply


def count_distinct_tokens(calls):
    trie, count = {}, 0
    for call in calls:
        node, new_count = trie, 0
        for index, token in enumerate(call.prompt + call.generated):
            new_count += index < len(call.prompt) and token not in node
            node = node.setdefault(token, {})
        count += new_count
    return count


async def main(arguments):
    rows, name = timing.load_rows(arguments.benchmark, arguments), arguments.strategy
    strategy = Branches() if name == "branches" else build_strategy(name, parse_options(arguments.option))
    solve_arguments = (rows, strategy, arguments.in_flight)
    async with timing.open_embedded_engine(arguments) as engine:
        await engine.embedder.embed([WARM_UP_PROMPT])
        recorder = Recorder(engine.pool[0])
        with recorder.capture_sequences():
            solving = timing.solve_all(engine, *solve_arguments, wrap_model=lambda _: recorder)
            _, embedded_timing, overhead = await timing.time_embedded(solving)

    calls, distinct_count = recorder.calls, count_distinct_tokens(recorder.calls)
    # The strategy was given the first reply's usage for each repeated request.
    embedded_timing.computed = sum(
        call.reply.usage.prompt_tokens - call.reply.usage.cached_tokens for call in calls
    )
    embedded_timing.generated = sum(call.reply.usage.completion_tokens for call in calls)
    multi_token_count = sum(bool(call.generated) for call in calls)
    print(f"{len(calls)} calls, with {sum(len(call.prompt) for call in calls)} prompt tokens.")
    print(
        f"{distinct_count} are distinct, "
        f"and the embedded engine computed {embedded_timing.computed / distinct_count:.2f}x those."
    )
    print(f"It spent {overhead:.1%} of its time outside llama_decode.\n")
    timing.print_header(f"Same replies, of {multi_token_count} longer than a token", "Diverged")
    timing.print_row("Embedded", *embedded_timing.format_cells(embedded_timing), "", "")
    slot_tokens = max(len(call.prompt + call.generated) for call in calls) + 8
    for setting in arguments.server:
        async with start_llama_server(arguments.model, arguments.threads, setting, slot_tokens) as client:
            resender = Resender(recorder, client)
            async with Engine(resender) as engine:
                await engine.embedder.embed([WARM_UP_PROMPT])
                _, server_timing = await timing.time_served(
                    client, timing.solve_all(engine, *solve_arguments)
                )
        diverged_count = count_distinct_tokens(resender.calls) - distinct_count
        timing.print_row(
            f"Server, {setting.name}",
            *server_timing.format_cells(embedded_timing),
            resender.identical_count,
            diverged_count,
        )
        assert len(resender.calls) == len(calls), "the strategy made other calls"


if __name__ == "__main__":
    parser = timing.create_parser(__doc__, question_count=3)
    parser.add_argument("benchmark", help="such as gsm8k or hotpotqa")
    parser.add_argument("strategy", choices=[*STRATEGY_NAMES, "branches"])
    asyncio.run(main(parser.parse_args()))
