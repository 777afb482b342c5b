"""Records a log line and Prometheus metrics for each request. Neither contains request text."""

import logging

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector, generate_latest

from antmoot.server.context import RequestContext
from antmoot.server.queue import FairQueue

DURATION_BUCKETS = (0.01, 0.1, 0.5, 1, 2, 5, 10, 30, 60, 120, 300)

logger = logging.getLogger("antmoot.server")


class Metrics:
    def __init__(self, queue: FairQueue) -> None:
        self._registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)

        def create_counter(name: str, description: str, *labels: str) -> Counter:
            return Counter(f"antmoot_{name}", description, labels, registry=registry)

        self._requests = create_counter("requests", "Valid requests that have ended.", "model", "status")
        self._calls = create_counter("calls", "Calls sent to models, including retries.", "model")
        self._tokens = create_counter(
            "tokens", "Tokens of model calls. Prompt tokens include cached tokens.", "model", "kind"
        )
        self._cost = create_counter("cost_dollars", "Cost of the calls whose price is known.", "model")
        self._durations = Histogram(
            "antmoot_request_seconds",
            "Duration of a request, including its time in the queue.",
            ["model"],
            buckets=DURATION_BUCKETS,
            registry=registry,
        )
        Gauge("antmoot_active", "Requests in progress.", registry=registry).set_function(
            lambda: queue.active_count
        )
        Gauge("antmoot_waiting", "Requests in the queue.", registry=registry).set_function(
            lambda: queue.waiting_count
        )

    def record_request(self, context: RequestContext, status: int) -> None:
        name, usage, seconds = context.model_name, context.usage, context.elapsed_seconds
        self._requests.labels(name, status).inc()
        self._durations.labels(name).observe(seconds)
        self._calls.labels(name).inc(usage.calls)
        for kind in ("prompt", "cached", "completion"):
            self._tokens.labels(name, kind).inc(getattr(usage, f"{kind}_tokens"))
        if cost := sum(call.usage.cost or 0 for call in context.calls):
            self._cost.labels(name).inc(cost)
        logger.info("%d %s calls=%d tokens=%d seconds=%.2f", status, name, usage.calls, usage.tokens, seconds)

    def render_text(self) -> bytes:
        return generate_latest(self._registry)
