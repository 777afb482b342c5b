"""Exports each request as an OpenTelemetry trace, with a span for each call. Spans hold counts, not text."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SpanExporter
from opentelemetry.trace import SpanKind, StatusCode, Tracer, set_span_in_context

from antmoot.server.context import RequestContext
from antmoot.server.response import Observer


@contextmanager
def export_spans(exporter: SpanExporter | None = None) -> Iterator[Observer]:
    """Yield an observer that exports spans, by default to the endpoint in OpenTelemetry's environment."""
    provider = TracerProvider(resource=Resource.create({"service.name": "antmoot"}))
    provider.add_span_processor(BatchSpanProcessor(exporter or OTLPSpanExporter()))
    tracer = provider.get_tracer("antmoot")
    try:
        yield lambda context, status: _export_request(tracer, context, status)
    finally:
        provider.shutdown()


def _export_request(tracer: Tracer, context: RequestContext, status: int) -> None:
    arrival_time = time.time() - context.elapsed_seconds

    def to_timestamp(seconds: float) -> int:
        return round((arrival_time + seconds) * 1e9)

    attributes = {"http.response.status_code": status}
    root_span = tracer.start_span(
        context.model_name, kind=SpanKind.SERVER, attributes=attributes, start_time=to_timestamp(0)
    )
    for call in context.calls:
        span = tracer.start_span(
            call.purpose,
            set_span_in_context(root_span),
            SpanKind.CLIENT,
            {
                "antmoot.path": call.path,
                "gen_ai.operation.name": "chat",
                "gen_ai.request.model": call.model,
                "gen_ai.usage.input_tokens": call.usage.prompt_tokens,
                "gen_ai.usage.output_tokens": call.usage.completion_tokens,
            },
            start_time=to_timestamp(call.start),
        )
        if call.error:
            span.set_status(StatusCode.ERROR)
        span.end(to_timestamp(call.end))
    if status >= 500:
        root_span.set_status(StatusCode.ERROR)
    root_span.end()
