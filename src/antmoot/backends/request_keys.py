"""The keys under which a journal stores requests. Any change to them invalidates stored journals."""

import hashlib
import json
from dataclasses import asdict

from antmoot.core.ports import Request
from antmoot.core.samples import get_prompt_fields


class RequestHasher:
    """Computes the keys of one model's requests. Consecutive samples of a prompt share most of the work."""

    def __init__(self, identity: str) -> None:
        self._identity = identity
        self._prompt_fields: tuple[object, ...] = ()

    def compute_key(self, request: Request) -> str:
        """Hash a JSON array of the model's identity and the request's fields."""
        if (prompt_fields := get_prompt_fields(request)) != self._prompt_fields:
            prefix, self._suffix = _serialize_around_seed(self._identity, request)
            self._prompt_fields, self._prefix_hash = prompt_fields, hashlib.sha256(prefix.encode())
        digest = self._prefix_hash.copy()
        digest.update(f"{request.seed}{self._suffix}".encode())
        return digest.hexdigest()[:32]


def _serialize_around_seed(identity: str, request: Request) -> tuple[str, str]:
    """Return the text of the JSON array before the seed, and after it."""
    parts = [
        identity,
        [[message.role, message.content] for message in request.messages],
        request.max_tokens,
        float(request.temperature),
        float(request.top_p),
        request.stop,
        request.prefill,
        request.labels,
    ]
    # These are appended only when set, so that the keys of other requests match version 1 journals.
    optional_parts = {
        "reasoning_effort": request.reasoning_effort,
        "json_schema": request.json_schema is not None and [request.json_schema],
        "allowed_texts": request.allowed_texts,
        "tools": [[tool.name, tool.description, tool.parameters] for tool in request.tools],
        "tool_choice": request.tool_choice != "auto" and request.tool_choice,
        "tool_messages": [
            [index, message.tool_call_id, [asdict(call) for call in message.tool_calls]]
            for index, message in enumerate(request.messages)
            if message.tool_calls or message.tool_call_id
        ],
    }
    suffix = "".join(f", {json.dumps(part, default=dict)}" for part in optional_parts.items() if part[1])
    return f"{json.dumps(parts)[:-1]}, ", f"{suffix}]"
