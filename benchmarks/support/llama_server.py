"""Runs llama.cpp's server (`pip install xllamacpp`) in a new process, so that its cache starts empty.

A setting is a slot count followed by any keys of `OVERRIDES`, joined by +, such as 4+keep+noflash.
"""

import asyncio
import json
import os
import subprocess
import sys
from contextlib import asynccontextmanager
from dataclasses import dataclass

import httpx2
from prometheus_client.parser import text_string_to_metric_families

# Copied before the embedded engine can tune OpenMP for itself.
ENVIRONMENT = dict(os.environ)
WARM_UP_PROMPT = "Say hello."
BASE_PARAMETERS = {
    "kv_unified": True,
    "cache_ram_mib": 2048,
    "n_threads_http": 128,
    "endpoint_metrics": True,
    "default_template_kwargs": {"enable_thinking": "false"},  # As the embedded default model does.
}
OVERRIDES = {
    "keep": {"cache_idle_slots": False},  # An idle slot keeps its tokens, instead of moving them to RAM.
    "split": {"kv_unified": False},  # Each slot has a KV cache of its own.
    "noram": {"cache_ram_mib": 0},
    "picky": {"slot_prompt_similarity": 0.9},  # Unless a slot holds most of the prompt, RAM is searched.
    "reuse": {"n_cache_reuse": 32},  # Shifts cached text to its new position, which is only approximate.
    "noflash": {"flash_attn_type": 0},
    "small": {"n_batch": 128, "n_ubatch": 128},
}


@dataclass(frozen=True)
class ServerSetting:
    name: str

    def __post_init__(self):
        self.get_parameters()

    def get_parameters(self):
        slots, *override_names = self.name.split("+")
        if unknown := {*override_names} - OVERRIDES.keys():
            raise ValueError(f"unknown overrides: {unknown}")
        overrides = {key: value for name in override_names for key, value in OVERRIDES[name].items()}
        return BASE_PARAMETERS | overrides | {"n_parallel": int(slots)}


@asynccontextmanager
async def start_llama_server(model, threads, setting, slot_tokens):
    """Yield a client of a warm server that samples as the embedded engine does."""
    from antmoot.backends.embedded.bindings import count_physical_cores
    from antmoot.backends.embedded.sampling import SamplingParameters
    from antmoot.backends.embedded.weights import find_weights

    parameters = setting.get_parameters()
    parameters["n_ctx"] = parameters["n_parallel"] * slot_tokens
    arguments = json.dumps(
        [
            str(find_weights(model).path),
            threads or count_physical_cores(),
            SamplingParameters().top_k,
            parameters,
        ]
    )
    async with start_subprocess([sys.executable, "-m", "benchmarks.support.llama_server"]) as exchange_line:
        # The server may close an idle connection just as it is used again.
        limits = httpx2.Limits(max_keepalive_connections=0)
        url = await exchange_line(arguments)
        async with httpx2.AsyncClient(base_url=url, timeout=None, limits=limits, trust_env=False) as client:
            request = {"messages": [{"role": "user", "content": WARM_UP_PROMPT}], "max_tokens": 4}
            (await client.post("/v1/chat/completions", json=request)).raise_for_status()
            yield client


@asynccontextmanager
async def start_subprocess(command):
    """Yield a function that writes a line to the process, and returns the process's next output line."""
    process = await asyncio.create_subprocess_exec(
        *command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=ENVIRONMENT, limit=2**26
    )

    async def exchange_line(line):
        process.stdin.write(f"{line}\n".encode())
        if not (response := await process.stdout.readline()):
            sys.exit(f"{command[-1]} exited with status {await process.wait()}")
        return response.decode().strip()

    try:
        yield exchange_line
    finally:
        if process.returncode is None:
            process.kill()
        await process.wait()


async def get_token_counts(client):
    """Return the computed prompt tokens and the generated tokens, once cancelled calls have stopped."""
    while True:
        families = text_string_to_metric_families((await client.get("/metrics")).raise_for_status().text)
        counts = {sample.name: int(sample.value) for family in families for sample in family.samples[:1]}
        if not counts["llamacpp:requests_processing"]:
            return counts["llamacpp:prompt_tokens_total"], counts["llamacpp:tokens_predicted_total"]
        await asyncio.sleep(0.2)


def run_server(weights, threads, top_k, parameters):
    import xllamacpp

    params = xllamacpp.CommonParams()
    params.model.path, params.hostnames, params.verbosity = weights, ["127.0.0.1"], 0
    params.cpuparams.n_threads = params.cpuparams_batch.n_threads = threads
    params.sampling.samplers = "top_k;temperature;top_p"
    params.sampling.top_k, params.sampling.top_p = top_k, 1.0
    for key, value in parameters.items():
        setattr(params, key, value)
    server = xllamacpp.Server(params)
    print(server.listening_address, flush=True)
    sys.stdin.read()


if __name__ == "__main__":
    run_server(*json.loads(input()))
