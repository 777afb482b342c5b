"""Request validation, access control, logs and metrics."""

import json
import logging
from pathlib import Path
from typing import Literal

import pytest
import schemathesis
from hypothesis import HealthCheck, given, settings

from antmoot import SC, BoT, Budget, Config, Expert
from antmoot.server.body import MAX_JSON_VALUES
from antmoot.server.config import DEFAULT_LIMITS, _is_safe_type
from tests.support.scripted import ScriptedModel, reply_in_sequence
from tests.support.server import Raw, Server
from tests.support.serving import SUM, WORKED, make_user_messages, start_server

JSON_HEADERS = {"content-type": "application/json"}
VALID_BODY = json.dumps({"model": "cot", "messages": make_user_messages(SUM)})
KEY = "a-secret-key"


def assert_rejected(server, response, status):
    """Assert that the request failed in OpenAI's error format before any call, and return the error."""
    error = response.json()["error"]
    assert (response.status_code, set(error)) == (status, {"message", "type", "param", "code"})
    assert isinstance(error["code"], str) and "\n" not in error["message"]
    assert not server.backend.requests
    return error


def build_option_fields(model, **values):
    return {"model": model, "antmoot": {"options": values}}


def build_schema_fields(definition):
    return {"response_format": {"type": "json_schema", "json_schema": {"name": "a", "schema": definition}}}


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"host": "rebound.invalid:8000"}, 403),
        ({"host": "127.0.0.1.invalid"}, 403),
        ({"origin": "https://other.invalid"}, 403),
        ({"origin": "http://127.0.0.1:1"}, 403),
        ({"origin": "null"}, 403),
        ({"content-type": "text/plain"}, 415),
        ({"content-type": "text/plain; application/json"}, 415),
        ({"content-type": "application/x-www-form-urlencoded"}, 415),
    ],
)
def test_cross_origin_request_is_rejected(server, headers, status):
    assert_rejected(
        server,
        server.http.post("/v1/chat/completions", content=VALID_BODY, headers=JSON_HEADERS | headers),
        status,
    )


@pytest.mark.parametrize("host", ["localhost:8000", "127.0.0.1", "[::1]:8000"])
def test_same_origin_request_is_accepted(server, host):
    assert server.post({"host": host, "origin": f"http://{host}"}).status_code == 200


def test_key_is_required_except_for_public_paths():
    with start_server(ScriptedModel(lambda _: WORKED), key=KEY) as server:
        for header in ("", "Bearer wrong", f"Basic {KEY}", "Bearer é".encode()):
            assert_rejected(server, server.post({"authorization": header}), 401)
        for path in ("/v1/models", "/metrics"):
            assert_rejected(server, server.http.get(path), 401)
        for path in ("/", "/health", "/docs", "/docs/files/swagger-ui.css", "/openapi.json"):
            assert server.http.get(path).status_code == 200
        assert server.post({"authorization": f"Bearer {KEY}", "host": "any.invalid"}).status_code == 200


@pytest.mark.parametrize(
    "body",
    [
        b"",
        b"{",
        b"[]",
        b"\xff",
        b"[" * 5000,
        VALID_BODY.replace("6", "\\ud800"),
        VALID_BODY[:-1] + ', "temperature": NaN}',
    ],
    ids=range(7),
)
def test_malformed_body_returns_400(server, body):
    assert_rejected(server, server.http.post("/v1/chat/completions", content=body, headers=JSON_HEADERS), 400)


def test_body_with_byte_order_mark_is_accepted(server):
    assert server.http.post(
        "/v1/chat/completions", content=VALID_BODY.encode("utf-8-sig"), headers=JSON_HEADERS
    ).is_success


def test_oversized_body_is_rejected():
    with start_server(ScriptedModel(str), max_body_bytes=len(VALID_BODY) - 1) as server:
        for content in (VALID_BODY, iter([VALID_BODY.encode()])):
            assert_rejected(
                server, server.http.post("/v1/chat/completions", content=content, headers=JSON_HEADERS), 413
            )


def test_json_value_limit_ignores_commas_in_strings(server):
    assert "JSON values" in assert_rejected(server, server.post(more=[0] * MAX_JSON_VALUES), 413)["message"]
    assert server.post(more='[\\",' * MAX_JSON_VALUES).is_success


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("fields", "expected_message"),
    [
        ({"messages": []}, "messages"),
        ({"messages": make_user_messages(" ")}, "empty"),
        ({"messages": make_user_messages([{"type": "text"}])}, "messages.0.content.0: a text part"),
        ({"messages": [{"role": "assistant", "content": "Hi"}]}, "must be the user's"),
        ({"messages": make_user_messages([{"type": "file", "file": {"file_id": "f"}}])}, "file"),
        ({"messages": make_user_messages([{"type": "video_url", "video_url": {}}])}, "video_url"),
        (
            {
                "model": "plain",
                "messages": make_user_messages([{"type": "text", "text": "a", "image_url": "b"}]),
            },
            "image_url",
        ),
        ({"tools": [{"type": "mcp"}]}, "tools.0.type"),
        ({"max_tokens": 0}, "max_tokens"),
        ({"n": 2}, "one answer"),
        ({"antmoot": {"option": {}}}, "antmoot.option"),
        ({"antmoot": {"budget": {"calls": DEFAULT_LIMITS.calls + 1}}}, "exceeds the server's limit"),
        (build_option_fields("sc", sample=3), "samples"),
        (build_option_fields("plain", samples=3), "no options"),
        (build_option_fields("mot", knowledge="examples.csv"), "operator"),
        (build_option_fields("mot", gate="gate"), "operator"),
        (build_option_fields("auto", gate="gate"), "operator"),
        (build_option_fields("fot", knowledge="examples.csv"), "operator"),
        (build_option_fields("bot", store="store.json"), "operator"),
        (build_option_fields("mot", experts=[{"role": "Poet", "model": "other"}]), "no model 'other'"),
        (build_option_fields("aco", ants=[{"role": "Poet", "model": "other.gguf"}]), "no model 'other.gguf'"),
        (build_option_fields("mot", experts=["Poet"] * 5000), "too long"),
    ],
)
def test_invalid_request_is_rejected_before_any_call(server, fields, expected_message, stream):
    assert expected_message in assert_rejected(server, server.post(**fields, stream=stream), 400)["message"]


@pytest.mark.parametrize("definition", [{"type": "colour"}, {"$ref": "other.json"}])
def test_invalid_schema_is_rejected_before_any_call(server, definition):
    assert (
        "schema is not valid"
        in assert_rejected(server, server.post(**build_schema_fields(definition)), 400)["message"]
    )


def test_schema_with_exponential_references_is_rejected(server):
    steps = [{"allOf": [{"$ref": f"#/steps/{n + 1}"}] * 2} for n in range(40)]
    fields = build_schema_fields({"$ref": "#/steps/0", "steps": [*steps, {"type": "object"}]})
    assert "expand" in assert_rejected(server, server.post(**fields), 400)["message"]


@pytest.mark.parametrize("name", ["sc", "mot", "auto"])
@pytest.mark.parametrize("verifier", ["scores:score", "./verifier", "mock", "Judge", ["judge"], {}, None])
def test_verifier_option_rejects_all_but_built_in_names(server, name, verifier):
    solve_body = {"question": SUM, "strategy": name, "options": {"verifier": verifier}}
    for response in (
        server.post(**build_option_fields(name, verifier=verifier)),
        server.http.post("/v1/solve", json=solve_body),
    ):
        assert assert_rejected(server, response, 400)["code"] == "option_not_allowed"


def test_verifier_option_accepts_built_in_name(server):
    assert server.post(**build_option_fields("sc", verifier="signals")).json()["antmoot"]["answer"] == "42"


def test_server_serves_user_defined_strategy():
    class Pair(SC):
        samples: int = 2

    with start_server(ScriptedModel(lambda _: WORKED), default="pair", strategies={"pair": Pair()}) as server:
        assert server.client.models.list().data[0].id == "pair"
        assert server.chat("pair").antmoot["usage"]["calls"] == 2
        assert server.post(**build_option_fields("pair", verifier="scores:score")).status_code == 400


def test_unknown_model_and_route_errors_list_alternatives(server):
    assert "plain" in assert_rejected(server, server.post(model="openai/other"), 404)["message"]
    assert (
        "/v1/chat/completions"
        in assert_rejected(server, server.http.post("/v1/completions", json={}), 404)["message"]
    )
    assert_rejected(server, server.http.get("/v1/solve"), 405)


def test_unknown_option_type_is_unsafe():
    assert all(map(_is_safe_type, [int | None, Literal["a"] | float, tuple[Expert, ...]]))
    assert not any(map(_is_safe_type, [str, Path | None, tuple[str, ...], dict[str, int], object]))


def test_operator_options_are_fixed(tmp_path):
    strategies = {"sc": SC(samples=3), "bot": BoT(store=tmp_path / "store.json")}
    config = Config(models={"second": {"model": "two"}})
    with Server(WORKED) as backend, start_server(backend, strategies=strategies, config=config) as server:
        assert (
            "fixed"
            in assert_rejected(server, server.post(**build_option_fields("sc", samples=4)), 400)["message"]
        )
        assert_rejected(server, server.post(**build_option_fields("bot", learn=True)), 400)
        server.post(**build_option_fields("sc", temperature=1.5))
        assert [body["temperature"] for body in backend.requests] == [1.5] * 3
        server.post(**build_option_fields("mot", experts=[{"role": "Poet", "model": "second"}]))
        assert "two" in {body["model"] for body in backend.requests}


@pytest.mark.parametrize(("limits", "calls"), [(Budget(), DEFAULT_LIMITS.calls), (Budget(calls=5), 5)])
def test_budget_limits_every_request(limits, calls):
    model = ScriptedModel(lambda _: WORKED)
    with start_server(model, limits=limits) as server:
        reply = server.post(**build_option_fields("sc", samples=1024)).json()
    assert (len(model.requests), reply["antmoot"]["stop"]) == (calls, "max_calls")


def test_logs_and_metrics_have_counts_and_no_secrets(caplog):
    model = ScriptedModel(reply_in_sequence(WORKED, WORKED, KeyError(SUM)))
    caplog.set_level(logging.DEBUG, "antmoot")
    caplog.set_level(logging.INFO, "uvicorn")
    with start_server(model, key=KEY) as server:
        server.http.headers["authorization"] = f"Bearer {KEY}"
        usage = server.post(**build_option_fields("sc", samples=2)).json()["usage"]
        failure = server.post()
        metrics = server.http.get("/metrics", params={"api_key": KEY}).text
    assert (failure.status_code, failure.json()["error"]["code"]) == (500, "internal_error")
    assert 'antmoot_requests_total{model="cot",status="500"} 1.0' in metrics
    assert f'antmoot_tokens_total{{kind="prompt",model="sc"}} {usage["prompt_tokens"]}.0' in metrics
    assert "200 sc calls=2" in caplog.text and "KeyError" in caplog.text
    exposed_text = caplog.text + metrics + failure.text
    assert not any(secret in exposed_text for secret in (KEY, SUM, "Six sevens"))


@pytest.mark.parametrize("mode", schemathesis.GenerationMode)
@pytest.mark.parametrize(
    ("path", "name"),
    [
        ("/v1/chat/completions", "model"),
        ("/v1/responses", "model"),
        ("/v1/messages", "model"),
        ("/v1/solve", "strategy"),
    ],
)
def test_schemathesis_finds_no_500(server, path, name, mode):
    server.backend.reply = Raw(200, {"choices": [{"message": {"content": WORKED}, "finish_reason": "stop"}]})
    operation = schemathesis.openapi.from_dict(server.http.get("/openapi.json").json())[path]["POST"]
    statuses = []

    @settings(max_examples=15, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
    @given(operation.as_strategy(generation_mode=mode))
    def send_case(case):
        # A generated model name would be rejected before any other validation runs.
        for model in ("cot", "plain"):
            if isinstance(case.body, dict):
                case.body[name] = model
            statuses.append(case.call(base_url=server.url).status_code)
            assert statuses[-1] != 500

    send_case()
    assert (200 if mode.is_positive else 400) in statuses
