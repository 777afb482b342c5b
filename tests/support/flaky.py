"""Reply scripts for an unreliable or rate-limited server."""

import random
import threading
import time
from collections import Counter

from tests.support.profiles import PROFILES
from tests.support.server import DROP, Completion, Events, Raw, delta, error_response, get_prompt

FAILURES = [
    DROP,
    error_response(500, "Answer: 500"),
    error_response(200, "Answer: 500"),
    error_response(429, "Answer: 500", headers={"retry-after-ms": 5}),
    Raw(502, b"<html>Answer: 502</html>"),
    Raw(200, b"<html>Answer: 502</html>"),
    Raw(200, {"choices": []}),
    Raw(200, b'{"choices": [{"message": {"content": "Answer: 50'),
    Completion(None),
    Events([delta("Answer: 50")], dropped=True),
    *(profile.make_failed_stream("Answer: 50") for profile in PROFILES.values()),
]
"""Failed responses. Their text parses as an answer if it is mistaken for a reply."""


def make_flaky_script(script, failure_rate):
    """Fail `failure_rate` of the calls. The choice is seeded by request and attempt, not arrival order."""
    attempts = Counter()

    def respond(body):
        call_key = f"{get_prompt(body)} {body.get('seed')}"
        attempts[call_key] += 1
        rng = random.Random(f"{call_key} {attempts[call_key]}")
        return rng.choice(FAILURES) if rng.random() < failure_rate else script(body)

    return respond


def make_rate_limited_script(script, per_second, burst):
    """Apply a token bucket, whose HTTP 429 responses state the delay until the next token."""
    lock, tokens, refilled_at = threading.Lock(), burst, time.monotonic()

    def respond(body):
        nonlocal tokens, refilled_at
        with lock:
            now = time.monotonic()
            tokens, refilled_at = min(burst, tokens + (now - refilled_at) * per_second), now
            if tokens < 1:
                return error_response(429, headers={"retry-after-ms": 1000 * (1 - tokens) / per_second})
            tokens -= 1
        return script(body)

    return respond
