"""Times fitting a gate to 10,000 questions by 12 experts, and making one decision.

Usage: python -m benchmarks.speed.gate_speed

Sixty questions are collected from simulated models, and their stored results are repeated. The fitting time
includes reading and grading. Only the decision time includes embedding.
"""

import asyncio
import json
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

from antmoot.backends.factory import open_embedder
from antmoot.batch.results import RESULTS_FILE
from antmoot.reasoning.experts import EXPERTS
from antmoot.strategies.mot.gate import select_experts
from antmoot.training.gate import train_gate
from antmoot.training.gate.auto_data import load_attempt_dataset
from antmoot.training.gate.auto_fit import fit_policy
from antmoot.training.gate.collection import read_successful_results
from antmoot.training.gate.mot_data import ExpertCollector, load_expert_dataset
from antmoot.training.gate.mot_fit import fit_network
from benchmarks.support.synthetic import SimulatedModel, make_question

ROW_COUNT, COLLECTED_COUNT, DECISION_COUNT = 10_000, 60, 50


def repeat_results(directory, stage):
    (run_directory,) = directory.glob(f"collection/{stage}-*")
    stored = list(map(json.loads, (run_directory / RESULTS_FILE).read_bytes().splitlines()))
    stored.sort(key=lambda row: row["index"])
    with (run_directory / RESULTS_FILE).open("w", encoding="utf-8") as file:
        file.writelines(
            json.dumps(stored[n % COLLECTED_COUNT] | {"index": n}) + "\n" for n in range(ROW_COUNT)
        )
    return run_directory


@contextmanager
def print_duration(label, repetitions=1):
    wall, cpu = time.perf_counter(), time.process_time()
    yield
    wall, cpu = (time.perf_counter() - wall) / repetitions, (time.process_time() - cpu) / repetitions
    print(f"{label}: {wall:.3g} s ({cpu:.3g} s of CPU)", flush=True)


async def measure_gates(directory):
    auto_directory, mot_directory = repeat_results(directory, "auto"), repeat_results(directory, "mot")
    with print_duration("Fitting auto"):
        fit_policy(await load_attempt_dataset(read_successful_results(auto_directory, "auto")))
    async with open_embedder() as embedder:
        profiles = [expert.profile for expert in EXPERTS]
        questions = await embedder.embed([make_question(n % COLLECTED_COUNT) for n in range(ROW_COUNT)])
        roles = await embedder.embed(profiles)
        with print_duration("Fitting mot"):
            dataset = await load_expert_dataset(
                read_successful_results(mot_directory, "mot", range(ROW_COUNT))
            )
            fitted_gate = fit_network(dataset, questions, roles, ExpertCollector(), {})
        with print_duration("A decision, with its embedding", DECISION_COUNT):
            for n in range(DECISION_COUNT):
                vectors = await embedder.embed(
                    [f"{make_question(ROW_COUNT + n)} {make_question(n)}", *profiles]
                )
                scores = fitted_gate.network.compute_probabilities(vectors[:1], vectors[1:])
                select_experts(scores, fitted_gate.threshold, 1, fitted_gate.k_max)


def main():
    models = [SimulatedModel(f"model-{n}", 0.5 + n / 30) for n in range(12)]
    rows = [{"question": make_question(n), "answer": str(n)} for n in range(COLLECTED_COUNT)]
    with tempfile.TemporaryDirectory() as directory:
        train_gate(rows, out=directory, model=models, progress=False)
        asyncio.run(measure_gates(Path(directory)))


if __name__ == "__main__":
    main()
