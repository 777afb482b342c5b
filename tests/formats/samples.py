"""Writes a sample of each stored format: python -m tests.formats.samples tests/formats/v2

Samples stand for files that users hold, so they are never written again. A new format gets a new directory.
"""

import shutil
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import numpy as np

import antmoot
from antmoot.answers import vote
from antmoot.backends.embeddings import LocalEncoder
from antmoot.reasoning.attempts import read
from antmoot.strategies.xot.game24_environment import ACTION_COUNT, BUCKET_COUNT, NUMBER_COUNT
from antmoot.strategies.xot.network import PolicyValueNetwork
from tests.support.arithmetic_questions import make_solution, make_sum_questions
from tests.support.fake_experts import EXPERTS, make_pool, make_questions
from tests.support.scripted import HashingEmbedder, ScriptedModel

QUESTION = "What is 1 plus 1000?"
STRATEGIES = ["cot", antmoot.SC(samples=2)]


class Fixed(antmoot.Strategy):
    """Its requests use every field of a journal's key, and do not change when our prompts do."""

    async def solve(self, run):
        messages = [antmoot.Message("user", run.question.text)]
        sampled = antmoot.Request(messages, 50, 0.7, 0.9, stop=("###",), prefill="So")
        replies = [await run.ask(request) for request in (antmoot.Request(messages, 50), sampled)]
        rating = await run.ask(antmoot.Request(messages, 1, labels=("Yes", "No")))
        return vote([await read(run, reply) for reply in replies]).with_confidence(rating.labels["Yes"])


def make_adding_model():
    def script(request):
        text = "\n".join(message.content for message in request.messages)
        if request.labels:
            return dict(zip(request.labels, (0.75, 0.25), strict=False))
        if "what kind of problem" in text:
            return "This is a problem of adding two numbers. Line them up, and add each column."
        return "We are given two numbers for adding." if "Do not solve" in text else make_solution(text)

    return ScriptedModel(script)


async def encode(_, texts):
    """Sixteen dimensions, which keep the gate's network small."""
    vectors = (await HashingEmbedder().embed(texts)).reshape(len(texts), 16, -1).sum(axis=2)
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def write_samples(source):
    """Write the files of every format to `source`, and return the names of those to keep as samples."""
    result = antmoot.solve(QUESTION, antmoot.ACO(colony=1, branch=1, iterations=1), model=make_adding_model())
    (source / "result.json").write_text(result.model_dump_json(indent=1), "utf-8")
    antmoot.evaluate(make_sum_questions(2), STRATEGIES, model=make_adding_model(), out=source / "run")
    antmoot.run([{"question": QUESTION}], Fixed(), model=make_adding_model(), out=source / "calls")
    bot = antmoot.BoT(store=source / "templates.json", learn=True, programs=False)
    antmoot.solve(QUESTION, bot, model=make_adding_model())
    options = {"mot.experts": tuple(EXPERTS), "mot.depth": 1, "mot.branch": 1}
    antmoot.train_gate(make_questions(20), model=make_pool(), options=options, out=source / "gate")
    _write_small_network(source / "xot")
    return [
        *("result.json", "templates.json", "calls/journal.jsonl", "xot/network.safetensors"),
        *(f"run/{name}" for name in ("run.json", "results.jsonl", "journal.jsonl")),
        *(f"gate/{name}" for name in ("gate.json", "network.safetensors", "knowledge.jsonl")),
    ]


def _write_small_network(directory):
    """Random weights in layers of four units: a trained network is hundreds of kilobytes."""
    rng, widths, layers = np.random.default_rng(0), (NUMBER_COUNT * BUCKET_COUNT, 4, 4, ACTION_COUNT + 1), {}
    for depth in range(3):
        layers[f"{depth}.weight"] = rng.standard_normal((widths[depth + 1], widths[depth]), np.float32)
        layers[f"{depth}.bias"] = rng.standard_normal(widths[depth + 1], np.float32)
    directory.mkdir()
    PolicyValueNetwork("the Game of 24", layers).save(directory)


if __name__ == "__main__":
    (target := Path(sys.argv[1])).mkdir()
    with TemporaryDirectory() as source, patch.object(LocalEncoder, "encode", encode):
        for name in write_samples(Path(source)):
            (target / name).parent.mkdir(exist_ok=True)
            shutil.copyfile(Path(source, name), target / name)
