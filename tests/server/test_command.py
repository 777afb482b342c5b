"""`antmoot serve` as a process."""

import os
import re
import signal
import socket
import subprocess
import sys

import openai
import pytest

from antmoot import Auto, Engine, InputError, MoT
from antmoot.cli import main
from antmoot.reasoning.gate_file import MANIFEST_FILE
from antmoot.server.config import ServerConfig, validate_strategy_files
from antmoot.strategies.auto.policy import Policy
from antmoot.training.gate.stages import Gate
from tests.support.interrupts import INTERRUPTIBLE_PYTHON_ARGUMENTS
from tests.support.scripted import HashingEmbedder, ScriptedModel
from tests.support.server import Server
from tests.support.serving import SUM, TIMEOUT_SECONDS, WORKED, make_user_messages


@pytest.mark.skipif(os.name == "nt", reason="sends SIGINT")
def test_serve_applies_key_and_options_until_interrupted(tmp_path):
    with Server(WORKED) as backend:
        flags = ["--port", "0", "--base-url", backend.url, "-s", "sc", "-o", "sc.samples=3"]
        with subprocess.Popen(
            [sys.executable, *INTERRUPTIBLE_PYTHON_ARGUMENTS, "serve", *flags],
            env={**os.environ, "ANTMOOT_SERVER_KEY": "secret"},
            cwd=tmp_path,
            stderr=subprocess.PIPE,
            text=True,
        ) as process:
            try:
                url = re.search(r"http://127\.0\.0\.1:\d+/v1", process.stderr.readline())[0]
                with openai.OpenAI(base_url=url, api_key="secret") as client:
                    reply = client.chat.completions.create(model="mock", messages=make_user_messages(SUM))
            finally:
                process.send_signal(signal.SIGINT)
            log = process.communicate(timeout=TIMEOUT_SECONDS)[1]
    assert (reply.model, reply.choices[0].message.content, len(backend.requests)) == ("sc", WORKED, 3)
    assert not any("secret" in headers.get("authorization", "") for headers in backend.headers)
    assert re.fullmatch(r".* 200 sc calls=3 .*\n", log)
    assert process.returncode == 0 and not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("flags", "expected_message"),
    [
        (["--host", "0.0.0.0"], "ANTMOOT_SERVER_KEY"),
        (["--host", ""], "ANTMOOT_SERVER_KEY"),
        (["-o", "sc.sample=3"], "samples"),
        (["-s", "best"], "unknown strategy"),
        (["--max-cost", "1"], "price"),
        (["--gate", "missing"], "not a gate"),
        (["--gate", "missing", "-s", "sc"], "not a gate"),
        (["-o", "fot.knowledge=missing.csv"], "missing.csv"),
    ],
)
def test_serve_reports_invalid_settings_in_one_line(flags, expected_message, capsys, monkeypatch):
    monkeypatch.delenv("ANTMOOT_SERVER_KEY", raising=False)
    monkeypatch.setattr("uvicorn.Server.serve", lambda *_: pytest.fail("the server started"))
    with Server() as backend:
        assert main(["serve", "--port", "0", "--base-url", backend.url, *flags]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert expected_message in line and not backend.requests


async def test_validate_strategy_files_keeps_gate_where_trained(tmp_path):
    gate = Gate(models=[{"name": "small", "identity": "small"}], policies=[Policy.create_untrained(1)])
    (tmp_path / MANIFEST_FILE).write_text(gate.model_dump_json())
    strategies = {"auto": Auto(gate=tmp_path), "mot": MoT(gate=tmp_path, rounds=1)}

    async def validate_files(name, default):
        async with Engine(ScriptedModel(pytest.fail, name), embedder=HashingEmbedder()) as engine:
            return await validate_strategy_files(
                engine, ServerConfig(default=default, strategies=strategies), tmp_path
            )

    config, (warning,) = await validate_files("small", "auto")
    assert (config.get_fixed_options("auto"), config.get_fixed_options("mot")) == (
        {"gate": tmp_path},
        {"rounds": 1},
    )
    assert "not trained for mot" in warning
    for name, default, cause in [("small", "mot", "not trained for mot"), ("large", "sc", "needs small")]:
        with pytest.raises(InputError, match=cause):
            await validate_files(name, default)


def test_serve_reports_busy_port_before_opening_model(capsys):
    with socket.create_server(("127.0.0.1", 0)) as occupied_socket:
        port = occupied_socket.getsockname()[1]
        assert main(["serve", "--port", str(port), "-m", "missing.gguf"]) == 1
    assert f"port {port}" in capsys.readouterr().err
