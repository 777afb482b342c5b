"""The config file, and the resolution of model names to backends."""

import os
import subprocess
import sys
import traceback
from base64 import b64encode

import pytest

from antmoot.backends import factory
from antmoot.backends.remote import Endpoint
from antmoot.backends.remote.endpoint import PROVIDERS, get_list_price
from antmoot.config import Config
from antmoot.core.errors import FatalError, InputError, ModelError
from antmoot.core.usage import Price
from tests.support.remote import make_request
from tests.support.server import Completion, Server, error_response

SECRET = "s3cret-value"


@pytest.fixture(autouse=True)
def clear_provider_variables(monkeypatch):
    for name in list(os.environ):
        if name.endswith(("_API_KEY", "_BASE_URL")):
            monkeypatch.delenv(name)


@pytest.fixture
def server():
    with Server() as server:
        yield server


@pytest.fixture
def fake_embedded(monkeypatch):
    async def return_arguments(source, **settings):
        return source, settings

    monkeypatch.setattr(factory, "open_embedded", return_arguments)


@pytest.fixture
def load_config(tmp_path):
    def load_config(text, encoding="utf-8"):
        (path := tmp_path / "models.toml").write_text(text, encoding=encoding)
        return Config.load(path)

    return load_config


async def open_model(name, config=None, **keywords):
    return await factory.open_model(name, (config or Config()).models, **keywords)


async def complete_once(name, config=None, **keywords):
    model = await open_model(name, config, **keywords)
    try:
        return model, await model.complete(make_request())
    finally:
        await model.close()


async def test_config_defines_models_and_experts(load_config, server, monkeypatch):
    monkeypatch.setenv("SMALL_KEY", f" {SECRET}\n")
    config = load_config(
        f'[models.small]\nmodel = "qwen2.5-7b"\nbase_url = "{server.url}"\napi_key_env = "SMALL_KEY"\n'
        'input_price = 1\noutput_price = 0.5\nprefill = true\n[[experts]]\nrole = "Tax"\nmodel = "small"\n',
        encoding="utf-8-sig",
    )
    model, _ = await complete_once("small", config)
    assert (model.name, model.price, model.prefills) == ("small", Price(1, 0.5), True)
    assert server.requests[0]["model"] == "qwen2.5-7b"
    assert server.headers[0]["authorization"] == f"Bearer {SECRET}"
    assert [expert.role for expert in config.experts] == ["Tax"]


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ("[model.a]", "model: unknown key"),
        (f'[models.a]\nmodel = "m"\napi_key = "{SECRET}"', "models.a.api_key: unknown key"),
        ("[models.a]", "models.a.model: Field required"),
        ('[models.a]\nmodel = "m"\ninput_price = 1', "needs both"),
        ('[models.a]\nmodel = "m"\nconcurrency = 0', "concurrency"),
        ('[models.a]\nmodel = "m"\nbase_url = []', "base_url: expected a URL or a non-empty list"),
        ('[models.a]\nmodel = "m"\nbase_url = [8000]', "base_url: expected a URL or a non-empty list"),
        ("[models", "not valid TOML"),
    ],
)
def test_invalid_config_error_is_one_line(load_config, text, expected_message):
    with pytest.raises(InputError, match=expected_message) as caught:
        load_config(text)
    assert "\n" not in str(caught.value)
    assert SECRET not in "".join(traceback.format_exception(caught.value))


def test_unreadable_config_error_names_cause(load_config, tmp_path):
    with pytest.raises(InputError, match="cannot read"):
        Config.load(tmp_path / "missing.toml")
    with pytest.raises(InputError, match="UTF-8"):
        load_config("[models]", encoding="utf-16")


@pytest.mark.parametrize(
    ("name", "keywords", "expected_message"),
    [
        ("gpt-4o", {}, "unknown model 'gpt-4o'"),
        ("nobody/model", {}, "unknown model"),
        (" ", {}, "empty"),
        ("openai/gpt-4o", {}, "set OPENAI_API_KEY"),
        ("ollama/qwen3", {"concurrency": 0}, "at least 1"),
        ("m", {"base_url": "127.0.0.1:8000"}, "URL is not valid"),
        ("m", {"base_url": "http://127.0.0.1:port"}, "URL is not valid"),
        ("m", {"base_url": "http://127.0.0.300/v1"}, "URL is not valid"),
        ("m", {"base_url": "http://localhost\\v1"}, "URL is not valid"),
        ("m", {"base_url": ""}, "URL is not valid"),
    ],
)
async def test_open_model_rejects_invalid_arguments(name, keywords, expected_message):
    with pytest.raises(InputError, match=expected_message):
        await open_model(name, **keywords)


async def test_key_pasted_as_variable_name_is_not_echoed(server):
    config = Config(models={"a": {"model": "m", "base_url": server.url, "api_key_env": SECRET}})
    with pytest.raises(InputError, match="api_key_env") as caught:
        await open_model("a", config)
    assert SECRET not in str(caught.value)


@pytest.mark.parametrize("name", ["openai/gpt-oss-20b", "meta-llama/Llama-3"])
async def test_base_url_takes_precedence_over_provider_prefix(server, name):
    model, reply = await complete_once(name, base_url=server.url)
    assert model.name == server.requests[0]["model"] == name
    assert reply.usage.cost is None


@pytest.mark.parametrize("path", ["", "/", "/v1", "/v1/", "/v1/chat/completions"])
def test_endpoint_normalizes_url_path(path):
    assert Endpoint.from_url(f"http://127.0.0.1:8000{path} ").url == "http://127.0.0.1:8000/v1"


async def test_open_model_defaults_to_only_served_model(server):
    model, _ = await complete_once(None, base_url=server.url)
    assert model.name == "mock"
    server.models = ["small", "large"]
    with pytest.raises(InputError, match="small, large"):
        await complete_once(None, base_url=server.url)


async def test_open_model_selects_embedded_backend(fake_embedded, load_config, tmp_path, server):
    assert (await open_model(None))[0] == factory.DEFAULT_MODEL
    (tmp_path / "a.gguf").touch()
    source, settings = await open_model("a", load_config('[models.a]\nmodel = "a.gguf"\nthreads = 2'))
    assert (source, settings["name"], settings["threads"]) == (str(tmp_path / "a.gguf"), "a", 2)

    server.models = ["served.gguf"]
    for name in ("hf:owner/repo", "other.gguf"):
        assert (await open_model(name, base_url=server.url))[0] == name
    await complete_once("served.gguf", base_url=server.url)
    assert server.usage.calls == 1


@pytest.mark.parametrize(("model", "key"), [("hf:owner/repo", "concurrency"), ("ollama/qwen3", "context")])
async def test_inapplicable_setting_is_rejected(fake_embedded, model, key):
    with pytest.raises(InputError, match=f"{key} does not apply"):
        await open_model("a", Config(models={"a": {"model": model, key: 8}}))


async def test_api_key_is_sent_only_to_its_provider(server, monkeypatch):
    for name in ("API_KEY", "ADMIN_KEY", "ORG_ID", "PROJECT_ID"):
        monkeypatch.setenv(f"OPENAI_{name}", f"{SECRET}-{name}")
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", f"X-Team: {SECRET}\nAuthorization: Bearer {SECRET}")
    for prefix in PROVIDERS:
        monkeypatch.setenv(f"{prefix.upper()}_BASE_URL", server.url)
    monkeypatch.setenv("GROQ_API_KEY", "groq-key")

    await complete_once("openai/gpt-4o", base_url=server.url)
    monkeypatch.setenv("ANTMOOT_API_KEY", "own-key")
    await complete_once("openai/gpt-4o", base_url=server.url)
    await complete_once("groq/llama")
    await complete_once("ollama/llama")
    await complete_once("a", Config(models={"a": {"model": "openai/gpt-4o", "base_url": server.url}}))
    authorizations = [headers.get("authorization") for headers in server.headers]
    assert authorizations == [None, "Bearer own-key", "Bearer groq-key", None, None]
    assert SECRET not in str(server.headers)

    model, reply = await complete_once("openai/gpt-4o-mini")
    assert server.headers[-1]["authorization"] == f"Bearer {SECRET}-API_KEY"
    assert server.headers[-1]["x-team"] == SECRET
    assert server.headers[-1]["openai-organization"] == f"{SECRET}-ORG_ID"
    assert server.requests[-1].keys() & {"max_tokens", "max_completion_tokens"} == {"max_completion_tokens"}
    assert (model.name, server.requests[-1]["model"]) == ("openai/gpt-4o-mini", "gpt-4o-mini")
    assert reply.usage.cost > 0


@pytest.mark.parametrize("url", ["http://me:{secret}@{host}", "http://{host}?key={secret}", "http://{host}"])
@pytest.mark.parametrize("status", [401, 400])
async def test_secret_echoed_by_server_is_redacted(server, monkeypatch, caplog, url, status):
    caplog.set_level("DEBUG")
    if "secret" not in url:
        monkeypatch.setenv("ANTMOOT_API_KEY", SECRET)
    basic = b64encode(f"me:{SECRET}".encode()).decode()
    server.reply = lambda _: error_response(
        status, f"bad {SECRET} in {server.headers[-1].get('authorization')}"
    )
    model = await open_model("m", base_url=url.format(secret=SECRET, host=server.url[7:]))
    with pytest.raises(FatalError if status == 401 else ModelError) as caught:
        await model.complete(make_request())
    await model.close()
    assert server.url in caplog.text
    visible_text = model.identity + caplog.text + "".join(traceback.format_exception(caught.value))
    assert SECRET not in visible_text
    assert basic not in visible_text
    assert (server.headers[0].get("authorization") == f"Basic {basic}") == ("@" in url)


def test_list_price_exists_only_for_known_hosted_models():
    price = get_list_price("openai", "gpt-4o-mini")
    assert 0 < price.cached < price.input < price.output
    assert get_list_price("gemini", "gemini-2.5-pro").input > 0
    assert get_list_price("openai", "no-such-model") is None
    assert get_list_price("ollama", "gpt-4o-mini") is None
    assert get_list_price("", "gpt-4o-mini") is None


async def test_openrouter_reported_cost_is_used(server, monkeypatch):
    monkeypatch.setenv("OPENROUTER_BASE_URL", server.url)
    monkeypatch.setenv("OPENROUTER_API_KEY", "key")
    server.reply = Completion("7", usage={"prompt_tokens": 3, "completion_tokens": 1, "cost": 0.25})
    _, reply = await complete_once("openrouter/vendor/model")
    assert (reply.usage.cost, server.requests[0]["model"]) == (0.25, "vendor/model")


def test_heavy_libraries_are_imported_lazily():
    program = """
import asyncio, sys
from antmoot.backends.factory import open_embedder
from antmoot.backends.sandbox import MontySandbox
from antmoot.config import Config
async def main():
    async with open_embedder(Config().embeddings):
        await MontySandbox().close()
asyncio.run(main())
heavy_modules = {"aiohttp", "httpx2", "tokenizers", "huggingface_hub", "genai_prices", "pydantic_monty"}
print(*heavy_modules & sys.modules.keys())
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == ""


async def test_adapter_path_is_resolved_against_config_directory(load_config, fake_embedded, tmp_path):
    (tmp_path / "science").mkdir()
    config = load_config('[models.ant]\nmodel = "hf:a/b"\nadapter = "science"')
    source, settings = await open_model("ant", config)
    assert (source, settings["adapter"]) == ("hf:a/b", str(tmp_path / "science"))


async def test_remote_adapter_is_selected_by_model_name(load_config, server):
    entry = f'[models.ant]\nmodel = "science"\nbase_url = "{server.url}"\n'
    await complete_once("ant", load_config(entry))
    assert server.requests[-1]["model"] == "science"
    with pytest.raises(InputError, match="adapter does not apply"):
        await complete_once("ant", load_config(entry + 'adapter = "science"'))
