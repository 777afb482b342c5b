"""Tests a worker and its driver channel in one process, with pickling in endpoint_settings of Ray."""

import asyncio
import pickle
import sys
from contextlib import aclosing, asynccontextmanager
from pathlib import Path

import pytest

from antmoot import SC, BoT, Budget, Config, CoT, InputError, MoT, Question
from antmoot.backends.journal import Journal, JournaledModel
from antmoot.batch.options import RunOptions
from antmoot.batch.ray.protocol import DriverChannel
from antmoot.batch.ray.worker import Worker, WorkerSpec
from antmoot.cli import main
from antmoot.cli.options import normalize_ray_flag, parse_ray_address
from antmoot.core.errors import FatalError
from tests.support.arithmetic_questions import write_sum_questions
from tests.support.server import HANG, Completion, Server, error_response

ANSWER = "Add them.\nAnswer: 7"


def pickle_round_trip(value):
    return pickle.loads(pickle.dumps(value))


@asynccontextmanager
async def open_worker(server, strategy, **options):
    """Yield a function that answers one question through a journal."""
    run_options, worker, deliveries = (
        RunOptions(model="mock", base_url=server.url, **options),
        Worker(),
        set(),
    )
    await worker.open(pickle.dumps(WorkerSpec.from_options(run_options, Config(), {"it": strategy})), {})

    async def solve(journal, **journal_options):
        def send_to_worker(*message):
            deliveries.add(asyncio.create_task(worker.handle_messages(*pickle_round_trip(message))))

        channel = DriverChannel(
            lambda model: JournaledModel(model, journal, **journal_options),
            run_options.budget,
            send_to_worker,
        )
        async with aclosing(channel):
            async for batch in worker.solve("it", Question("What is 3 plus 4?"), None):
                for message in pickle_round_trip(batch):
                    if isinstance(message, tuple):
                        channel.handle_message(*message)
        return message

    yield solve
    await worker.close()


def make_reply_sequence(*script):
    script = iter(script)
    return lambda _: next(script)


async def test_transient_error_is_retried_and_counted_on_both_sides():
    with (
        Server(make_reply_sequence(error_response(500, headers={"retry-after": 0}), ANSWER)) as server,
        Journal() as journal,
    ):
        async with open_worker(server, CoT()) as solve:
            outcome = await solve(journal)
    assert (outcome.result.answer, outcome.error) == ("7", None)
    assert outcome.result.usage == journal.budget_tracker.spent == server.usage
    assert server.usage.calls == 2


async def test_rejected_key_is_returned_as_fatal_error():
    with Server(key="expected") as server, Journal() as journal:
        async with open_worker(server, CoT()) as solve:
            assert isinstance(await solve(journal), FatalError)


async def test_timeout_charges_sent_call_but_not_queued_calls():
    with Server(make_reply_sequence(ANSWER, HANG)) as server, Journal() as journal:
        async with open_worker(server, SC(samples=4), budget=Budget(seconds=2)) as solve:
            semaphore = asyncio.Semaphore()
            result = (await solve(journal, get_slot=lambda _: semaphore)).result
    assert (result.answer, result.stop) == ("7", "timeout")
    assert result.usage == journal.budget_tracker.spent
    assert result.usage.calls == server.usage.calls == 2


async def test_worker_merges_samples_that_driver_grants():
    with Server(ANSWER, max_choices=8) as server, Journal() as journal:
        async with open_worker(server, SC()) as solve:
            result = (await solve(journal)).result
    assert [body["n"] for body in server.requests] == [8]
    assert result.usage.tokens == journal.budget_tracker.spent.tokens == server.usage.tokens


async def test_new_worker_replays_reply_with_thinking_tokens():
    thinking_usage = {"prompt_tokens": 100, "completion_tokens": 5000}
    script = make_reply_sequence(
        Completion("", "length", {"reasoning_content": "Hm"}),
        Completion(ANSWER, message={"reasoning_content": "Hm"}, usage=thinking_usage),
    )
    with Server(script) as server, Journal() as journal:
        for _ in range(2):
            async with open_worker(server, CoT()) as solve:
                assert (await solve(journal)).result.answer == "7"
    assert len(server.requests) == 2


def test_spec_copies_input_files_and_directories(tmp_path):
    (gate := tmp_path / "gate").mkdir()
    (gate / "weights").write_bytes(b"\0\1")
    (gate / "results.jsonl").write_text("the training questions")
    (solved := tmp_path / "solved.csv").write_text("question,answer")
    spec = WorkerSpec.from_options(
        RunOptions(), Config(), {"mot": MoT(gate=gate, knowledge=solved, rounds=1)}
    )
    (worker_directory := tmp_path / "worker").mkdir()
    mot = spec.extract_files(str(worker_directory))["mot"]
    assert worker_directory in mot.gate.parents
    assert worker_directory in mot.knowledge.parents
    assert {file.name: file.read_bytes() for file in mot.gate.iterdir()} == {"weights": b"\0\1"}
    assert (mot.knowledge.name, mot.knowledge.read_text(), mot.rounds) == ("solved.csv", "question,answer", 1)


def test_spec_copies_verifier_directory(tmp_path):
    (head := tmp_path / "head").mkdir()
    (head / "weights").write_bytes(b"\0\1")
    spec = WorkerSpec.from_options(RunOptions(), Config(), {"mot": MoT(verifier=head)})
    [copy] = spec.extract_files(str(tmp_path))["mot"].get_input_paths().values()
    assert copy != head and (copy / "weights").read_bytes() == b"\0\1"


def test_spec_makes_model_path_absolute():
    spec = WorkerSpec.from_options(RunOptions(model="small.gguf"), Config(), {})
    assert spec.options.config.models["small.gguf"].model == str(Path.cwd() / "small.gguf")


@pytest.mark.parametrize(
    ("options", "variables"),
    [
        ({"model": "groq/a"}, {"GROQ_API_KEY", "GROQ_BASE_URL"}),
        (
            {"model": "openai/a"},
            {f"OPENAI_{name}" for name in ("API_KEY", "BASE_URL", "ORG_ID", "PROJECT_ID", "CUSTOM_HEADERS")},
        ),
        ({"model": "hf:a/b", "base_url": "http://127.0.0.1:1"}, {"ANTMOOT_API_KEY", "HF_TOKEN"}),
        ({"model": "openai/a", "base_url": "http://127.0.0.1:1"}, {"ANTMOOT_API_KEY"}),
        ({"model": ["used", "hf:a/b"]}, {"USED_KEY", "HF_TOKEN"}),
    ],
)
def test_spec_lists_only_variables_of_used_models(options, variables):
    endpoint_settings = {"model": "a", "base_url": "http://127.0.0.1:1"}
    models = {name: {**endpoint_settings, "api_key_env": f"{name.upper()}_KEY"} for name in ("used", "idle")}
    assert (
        WorkerSpec.from_options(RunOptions(**options), Config(models=models), {}).environment_variables
        == variables
    )


def test_spec_rejects_strategy_with_output_paths(tmp_path):
    with pytest.raises(InputError, match=r"bot writes to .*store\.json"):
        WorkerSpec.from_options(
            RunOptions(), Config(), {"bot": BoT(store=tmp_path / "store.json", learn=True)}
        )


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("a.csv --ray", "a.csv --ray="),
        ("--ray a.csv", "--ray= a.csv"),
        ("a.csv --ray --rows=0:10", "a.csv --ray= --rows=0:10"),
        ("--ray head:6379 a.csv", "--ray head:6379 a.csv"),
        ("a.csv --ray auto", "a.csv --ray auto"),
    ],
)
def test_ray_flag_address_is_optional(arguments, expected):
    assert normalize_ray_flag(arguments.split()) == expected.split()


def test_ray_flag_value_is_parsed():
    assert [parse_ray_address(value) for value in (None, "", "auto")] == [False, True, "auto"]


@pytest.mark.parametrize("command", ["run", "eval"])
def test_missing_ray_error_names_extra(tmp_path, monkeypatch, capsys, command):
    monkeypatch.setitem(sys.modules, "ray", None)
    monkeypatch.delitem(sys.modules, "antmoot.batch.ray.cluster", raising=False)
    source = str(write_sum_questions(tmp_path / "sums.csv", 1))
    assert main([command, source, "--ray", "local"]) == 1
    assert "the [ray] extra" in capsys.readouterr().err
