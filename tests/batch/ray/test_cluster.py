"""A real Ray cluster of two nodes on loopback. Each node has one CPU, so resources has one worker."""

import itertools
import json
import os
import secrets
import signal
import socket
import subprocess
import sys
import threading
import time
from collections import Counter
from pathlib import Path
from tempfile import TemporaryDirectory
from types import ModuleType

import pytest

import antmoot
from antmoot import SC, AntmootError, Budget, InputError, Strategy
from antmoot.batch.options import RunOptions
from antmoot.batch.ray.worker import WorkerSpec
from antmoot.config import Config
from antmoot.reasoning.attempts import attempt
from antmoot.strategies import STRATEGY_NAMES, build_strategy
from tests.support.arithmetic_questions import (
    make_solution,
    make_sum_questions,
    parse_number,
    write_sum_questions,
)
from tests.support.server import HANG, Server, get_prompt

ray = pytest.importorskip("ray", reason="needs the [ray] extra")
if sys.platform == "win32":
    pytest.skip("needs Unix signals", allow_module_level=True)

from ray.cluster_utils import Cluster  # noqa: E402

from antmoot.batch.ray.cluster import plan_worker_resources  # noqa: E402
from antmoot.batch.ray.connection import patch_ray  # noqa: E402

ROW_COUNT, SAMPLE_COUNT = 12, 3
NONDETERMINISTIC_FIELDS = {
    "seconds": True,
    "trace": {"calls": {"__all__": {"start", "end", "replayed"}}, "notes": {"__all__": {"time"}}},
}


@pytest.fixture(scope="module")
def cluster():
    # Ray's sockets need a shorter path than pytest's.
    with (
        TemporaryDirectory() as temporary_directory,
        pytest.MonkeyPatch.context() as environment,
        patch_ray(starts_nodes=True),
    ):
        environment.setenv("RAY_TMPDIR", temporary_directory)
        environment.setenv("RAY_AUTH_TOKEN", secrets.token_hex())
        cluster = Cluster()
        try:
            for _ in range(2):
                cluster.add_node(include_dashboard=False, no_monitor=True)
            ray.init(cluster.address, log_to_driver=False)
            cluster.temporary_directory = Path(temporary_directory)
            yield cluster
        finally:
            ray.shutdown()
            cluster.shutdown()


def make_seeded_reply(body):
    """Return a reply that depends on the seed, so that a misrouted reply changes the result."""
    text, seed = get_prompt(body), body.get("seed", 0)
    if "plus 1000" not in text or body.get("max_tokens", 99) < 20:
        return "Yes"
    return f"Try way {seed}.\nAnswer: {parse_number(text) + 1000 + (seed % 4 == 1)}"


@pytest.fixture
def server():
    with Server(make_seeded_reply, max_choices=SAMPLE_COUNT) as server:
        yield server


@pytest.fixture
def unmerged_config(tmp_path):
    """A config that sends one request for each sample, so that a repeated sample is an equal request."""
    (path := tmp_path / "unmerged.toml").write_text('[models.mock]\nmodel = "mock"\nmerge_samples = false')
    return path


def dump_results(directory):
    return [
        row.model_dump_json(exclude={"result": NONDETERMINISTIC_FIELDS})
        for row in antmoot.load_results(directory)
    ]


def drain_requests(server):
    sent = Counter(json.dumps(body, sort_keys=True) for body in server.requests)
    server.requests.clear()
    return sent


def run_sampling(server, out, **options):
    target = {"model": "mock", "base_url": server.url, "out": out}
    return antmoot.run(make_sum_questions(ROW_COUNT), SC(samples=SAMPLE_COUNT), **target, **options)


def list_workers():
    return [actor for actor in ray._private.state.actors().values() if actor["State"] == "ALIVE"]


def wait_until(condition, timeout=60):
    deadline = time.monotonic() + timeout
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def test_cluster_results_equal_local_results(cluster, server, tmp_path, monkeypatch):
    """Only the driver has the key, the config and the examples: workers run in another directory."""
    server.key = f"sk-{secrets.token_hex()}"
    monkeypatch.setenv("MOCK_KEY", server.key)
    monkeypatch.chdir(tmp_path)
    endpoint_settings = f'model = "mock"\nbase_url = "{server.url}"\napi_key_env = "MOCK_KEY"\n'
    Path("models.toml").write_text(
        f"[models.small]\n{endpoint_settings}concurrency = 3\n[embeddings]\n{endpoint_settings}"
    )
    Path("solved.csv").write_text("question,answer\nHow many legs have 3 ants?,18\n")
    strategy_options = {"mot": {"knowledge": "solved.csv", "early_stop": False}, "aco": {"iterations": 1}}
    strategies = [build_strategy(name, strategy_options.get(name)) for name in STRATEGY_NAMES]
    options = {"model": "small", "config": "models.toml", "budget": Budget(calls=500)}

    local = antmoot.evaluate(make_sum_questions(2), strategies, out="local", **options)
    sent = drain_requests(server)
    distributed = antmoot.evaluate(
        make_sum_questions(2), strategies, out="distributed", ray=cluster.address, **options
    )

    assert dump_results("distributed") == dump_results("local")
    assert (distributed.status.finished, distributed.status.failed) == (2 * len(strategies), 0)
    assert distributed.status.spent == local.status.spent
    assert drain_requests(server) == sent
    assert any("How many legs" in body for body in sent)
    assert server.max_in_flight <= 3
    assert Path("distributed/run.json").read_text() == Path("local/run.json").read_text()
    wait_until(lambda: not list_workers())
    logs = [path for path in cluster.temporary_directory.rglob("*") if path.is_file()]
    assert logs
    assert not any(server.key.encode() in path.read_bytes() for path in logs)


def test_killed_worker_repeats_only_calls_in_flight(cluster, server, tmp_path, unmerged_config):
    run_sampling(server, tmp_path / "local", config=unmerged_config)
    sent, request_numbers, nodes = drain_requests(server), itertools.count(), set()

    def kill_worker_midway(body):
        if next(request_numbers) == 16:
            nodes.update(worker["Address"]["NodeID"] for worker in list_workers())
            os.kill(list_workers()[0]["Pid"], signal.SIGKILL)
        return make_seeded_reply(body)

    server.reply, server.latency = kill_worker_midway, lambda _: 0.05
    status = run_sampling(
        server, tmp_path / "distributed", ray=True, concurrency=4, config=unmerged_config
    ).status
    assert len(nodes) == 2
    assert dump_results(tmp_path / "distributed") == dump_results(tmp_path / "local")
    repeated_requests = drain_requests(server) - sent
    assert repeated_requests.keys() <= sent.keys()
    assert repeated_requests.total() <= 4
    assert status.spent.calls >= sent.total() + repeated_requests.total()


def test_killed_driver_resumes(cluster, server, tmp_path, unmerged_config):
    source = write_sum_questions(tmp_path / "sums.csv", ROW_COUNT)
    run_sampling(server, tmp_path / "local", config=unmerged_config)
    sent, request_numbers = drain_requests(server), itertools.count()
    server.reply = lambda body: HANG if next(request_numbers) >= 17 else make_seeded_reply(body)
    command = [
        *(sys.executable, "-m", "antmoot", "run", source, "--out", tmp_path / "distributed", "-m", "mock"),
        *("--base-url", server.url, "-s", "sc", "-o", f"samples={SAMPLE_COUNT}", "--concurrency", "4"),
        *("--ray", cluster.address, "--config", unmerged_config),
    ]
    with subprocess.Popen(command) as driver:
        try:
            wait_until(lambda: len(server.requests) == 17 + 4)
        finally:
            driver.kill()
    wait_until(lambda: not list_workers())

    server.reply = make_seeded_reply
    resumed = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert (resumed.returncode, resumed.stdout, len(resumed.stderr.splitlines())) == (0, "", 3)
    assert resumed.stderr.startswith("Columns: ")
    assert (drain_requests(server) - sent).total() == 4
    assert dump_results(tmp_path / "distributed") == dump_results(tmp_path / "local")


def test_total_budget_applies_across_workers(cluster, server, tmp_path):
    status = run_sampling(server, tmp_path, ray=True, parallel=8, total=Budget(tokens=3000)).status
    assert status.stopped == "the max-total-tokens cap was reached"
    assert 0 < status.finished < ROW_COUNT
    assert 2000 < status.spent.tokens == server.usage.tokens <= 3000


def make_crashing_strategy():
    class CrashOnRow3(Strategy):
        async def solve(self, run):
            if run.question.text.startswith("What is 3 "):
                os._exit(1)
            return await attempt(run)

    return CrashOnRow3()


def test_user_code_is_sent_and_crashing_row_fails_alone(cluster, server, tmp_path, monkeypatch):
    monkeypatch.setattr("antmoot.batch.ray.cluster.MAX_WORKER_CRASHES", 3)
    server.reply = lambda body: make_solution(get_prompt(body))
    options = {"model": "mock", "base_url": server.url, "out": tmp_path, "ray": True}
    rows = list(
        antmoot.run(
            make_sum_questions(6), make_crashing_strategy(), check=lambda answer: answer != "1001", **options
        )
    )
    assert [row.result.answer for row in rows] == ["1000", None, "1002", None, "1004", "1005"]
    assert {row.index: row.error for row in rows if row.error} == {3: "its Ray worker died 3 times"}


def test_key_and_verifier_are_sent_and_their_error_stops_run(cluster, server, tmp_path):
    functions = {"key": lambda answer: answer[:2], "verifier": lambda question, text: len(text) / 100}
    run_sampling(server, tmp_path / "local", **functions)
    run_sampling(server, tmp_path / "ray", ray=True, **functions)
    assert dump_results(tmp_path / "ray") == dump_results(tmp_path / "local")
    assert [body["n"] for body in server.requests] == [SAMPLE_COUNT] * 2 * ROW_COUNT
    with pytest.raises(InputError, match="check raised ZeroDivisionError"):
        run_sampling(server, tmp_path / "error", ray=True, check=lambda _: 1 / 0)


def test_unsendable_code_is_reported(cluster, server, tmp_path, monkeypatch):
    lock = threading.Lock()
    with pytest.raises(InputError, match=r"cannot be sent to Ray: cannot pickle '_thread\.lock'"):
        run_sampling(server, tmp_path, ray=True, check=lambda _: lock.locked())

    monkeypatch.setitem(sys.modules, "only_here", module := ModuleType("only_here"))
    exec("def check(answer): return True", vars(module))
    with pytest.raises(InputError, match=r"No module named 'only_here'.*\n.*on a Ray worker"):
        run_sampling(server, tmp_path, ray=True, check=module.check, parallel=1)
    assert not server.requests


@pytest.mark.parametrize(
    ("model", "nodes", "expected"),
    [
        ("hf:a/b", [{"CPU": 8, "GPU": 2}, {"CPU": 4, "GPU": 1}], [{"num_cpus": 0, "num_gpus": 1}] * 3),
        (None, [{}, {"CPU": 4}, {"CPU": 8}], [{"num_cpus": 8}, {"num_cpus": 4}]),
        ("vllm/a", [{"CPU": 2, "GPU": 8}, {"CPU": 1}], [{"num_cpus": 1}] * 3),
        ("vllm/a", [{"CPU": 900}], [{"num_cpus": 1}] * 16),
    ],
)
def test_worker_resources_depend_on_model_and_nodes(monkeypatch, model, nodes, expected):
    monkeypatch.setattr(
        ray, "nodes", lambda: [{"Alive": True, "Resources": resources} for resources in nodes]
    )
    assert plan_worker_resources(WorkerSpec.from_options(RunOptions(model=model), Config(), {})) == expected


def test_invalid_address_is_reported(server, tmp_path, monkeypatch):
    monkeypatch.setattr(ray, "is_initialized", lambda: False)
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unused.getsockname()[1]}"
        with pytest.raises(AntmootError, match="cannot reach the Ray cluster"):
            run_sampling(server, tmp_path, ray=address)
        with pytest.raises(InputError, match="HOST:PORT"):
            run_sampling(server, tmp_path, ray=f"ray://{address}")
