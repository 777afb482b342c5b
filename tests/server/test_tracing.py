"""The export of OpenTelemetry spans."""

import pytest

from tests.support.scripted import ScriptedModel, reply_in_sequence
from tests.support.serving import SUM, WORKED, start_server

pytest.importorskip("opentelemetry.sdk", reason="needs the [otel] extra")
pytest.importorskip("opentelemetry.exporter.otlp.proto.http", reason="needs the [otel] extra")

from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from antmoot.server.tracing import export_spans

KEY = "a-secret-key"


def test_export_spans_nests_calls_and_omits_secrets():
    model, exporter = ScriptedModel(reply_in_sequence(WORKED, WORKED, KeyError(SUM))), InMemorySpanExporter()
    with export_spans(exporter) as observer, start_server(model, key=KEY, observers=[observer]) as server:
        server.http.headers["authorization"] = f"Bearer {KEY}"
        server.post(model="sc", antmoot={"options": {"samples": 2}})
        server.post()
    first_call, second_call, root, failed_root = spans = exporter.get_finished_spans()
    assert (root.name, first_call.parent, second_call.parent) == ("sc", root.context, root.context)
    assert not failed_root.status.is_ok
    assert root.start_time <= first_call.start_time <= first_call.end_time <= root.end_time
    exported_text = "".join(span.to_json() for span in spans)
    assert not any(secret in exported_text for secret in (KEY, SUM, "Six sevens"))
