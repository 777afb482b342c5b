"""Runs its_hub and optillm for `benchmarks.speed.peers` and `remote`, in their own Python environment.

Each input line is a JSON job. Each output line lists the replies that won that job's votes.
"""

import asyncio
import json
import logging
import re
import sys
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

NUMBER = r"-?\d[\d,]*(?:\.\d+)?"


def extract_final_number(reply):
    """Return the reply's stated answer, or else its last number, or else an object that equals nothing."""
    numbers = re.findall(rf"(?i)answer(?::| is)[^\d\n-]*({NUMBER})", reply) or re.findall(NUMBER, reply)
    return float(numbers[-1].replace(",", "")) if numbers else object()


def build_its_hub_rule(peer):
    import its_hub

    name, *threshold = peer.split(":")
    rule = {
        "its_hub": its_hub.SelfConsistency,
        "adaptive": its_hub.AdaptiveSelfConsistency,
        "beta": its_hub.BetaSelfConsistency,
    }[name]
    return rule(*map(float, threshold), consistency_space_projection_func=extract_final_number)


async def run_its_hub(job):
    import aiohttp
    from its_hub import OpenAICompatibleLanguageModel
    from its_hub.api import ChatMessage

    aiohttp.client.DEFAULT_TIMEOUT = aiohttp.ClientTimeout()  # On a CPU, a queued call can take minutes.
    semaphore = asyncio.Semaphore(job.in_flight)

    async def run_vote(messages):
        async with semaphore:
            turns = [ChatMessage(**message) for message in messages]
            return (await build_its_hub_rule(job.peer).ainfer(model, turns, job.samples))["content"]

    async with OpenAICompatibleLanguageModel(
        job.url, "dummy", "model", max_completion_tokens=job.max_tokens, temperature=job.temperature
    ) as model:
        return await asyncio.gather(*map(run_vote, job.conversations))


def run_optillm(job):
    """Call optillm's plugin directly, because its proxy would flatten the worked examples into one turn."""
    from openai import OpenAI, OpenAIError
    from optillm.plugins import majority_voting_plugin

    logging.disable(logging.INFO)
    client = OpenAI(base_url=job.url, api_key="dummy", timeout=None)
    settings = {"k": job.samples, "temperature": job.temperature, "max_tokens": job.max_tokens}

    def run_vote(messages):
        def create(**request):
            try:
                return client.chat.completions.create(**request | {"messages": messages})
            except OpenAIError as error:  # The plugin would fall back to slower calls, one at a time.
                sys.exit(f"optillm's request failed: {error}")

        forwarding_client = SimpleNamespace(chat=SimpleNamespace(completions=SimpleNamespace(create=create)))
        return majority_voting_plugin.run("", "", forwarding_client, "model", settings)[0]

    with ThreadPoolExecutor(job.in_flight) as executor:
        return list(executor.map(run_vote, job.conversations))


if __name__ == "__main__":
    for line in sys.stdin:
        job = SimpleNamespace(**json.loads(line))
        replies = run_optillm(job) if job.peer == "optillm" else asyncio.run(run_its_hub(job))
        print(json.dumps(replies), flush=True)
