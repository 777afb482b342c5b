"""The API differences of nine real providers, as data for the scripted server.

    with PROFILES["gemini"].make_server("Answer: 42") as server: ...

The data is independent of `PROVIDERS`, so that an error in either one fails a test.
"""

import json
import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace

from tests.support.server import DONE, Completion, Events, Raw, Server, count_tokens, delta, event, get_prompt


def build_nested_error(status, message, **fields):
    return {"error": {"message": message, "type": "invalid_request_error", **fields}}


def build_numeric_error(status, message, **fields):
    return {"error": {"message": message, "code": status, **fields}}


def build_flat_error(status, message, **fields):
    return {"object": "error", "message": message, "code": status, **fields}


def build_list_error(status, message, **fields):
    return [build_numeric_error(status, message, status_text="INVALID_ARGUMENT", **fields)]


def build_relayed_error(status, message, **fields):
    raw = json.dumps(build_nested_error(status, message, **fields))
    return build_numeric_error(status, "Provider returned error", metadata={"raw": raw})


def format_vllm_overflow(prompt_tokens, max_tokens, context):
    if max_tokens > context:
        return f"max_tokens={max_tokens} cannot be greater than max_model_len=max_total_tokens={context}."
    return (
        f"This model's maximum context length is {context} tokens. However, you requested {max_tokens} "
        f"output tokens and your prompt contains at least {context - max_tokens + 1} input tokens."
    )


def make_overflow_formatter(prompt_description):
    def format_message(prompt_tokens, max_tokens, context):
        return (
            f"The maximum context length is {context}. "
            f"You requested {prompt_tokens + max_tokens} ({prompt_tokens} {prompt_description})."
        )

    return format_message


def build_detailed_usage(prompt_tokens, text, thinking):
    return {
        "completion_tokens": text + thinking,
        "completion_tokens_details": {"reasoning_tokens": thinking},
        "prompt_tokens_details": {"cached_tokens": 0},
    }


def build_total_usage(prompt_tokens, text, thinking):
    return {"completion_tokens": text + thinking, "total_tokens": prompt_tokens + text + thinking}


@dataclass(frozen=True)
class Profile:
    prefix: str
    build_error_body: Callable = build_nested_error
    """Builds the body of an error response."""
    rejected_fields: dict = field(default_factory=dict)
    """Maps a request field to the status and message of its rejection."""
    ignored_fields: tuple = ()
    thinking_field: str | None = "reasoning_content"
    """The message field that contains the thinking, or None if the server hides it."""
    build_usage: Callable = build_total_usage
    usage_in: str = "separate"
    format_overflow: Callable | None = lambda *_: "The prompt is too long."
    """Formats the context overflow message. With None, the prompt is silently truncated."""
    overflow_status: int = 400
    reserves_max_tokens: bool = False
    """Whether the prompt and `max_tokens` together must fit in the context."""
    access_error: tuple = (401, "Invalid API key", {})
    """The status, message and fields of the response to an invalid key or exhausted credit."""
    failure_events: tuple = (event(build_nested_error(500, "Answer: 500")),)
    """The last events of a stream that fails."""
    fields: dict = field(default_factory=dict)

    def make_error(self, status, message, headers=None, **fields):
        return Raw(status, self.build_error_body(status, message, **fields), headers or {})

    def make_failed_stream(self, text):
        return Events([delta(text), *self.failure_events])

    def make_server(self, reply, *, thinking="", context=math.inf, **settings):
        """Build a `Server` with `reply`. `thinking` is generated first, and counts towards `max_tokens`."""

        def respond(body):
            for name in body.keys() & self.rejected_fields.keys():
                return self.make_error(*self.rejected_fields[name])
            max_tokens = next(
                body[name] for name in body if "tokens" in name and name not in self.ignored_fields
            )
            prompt_tokens = count_tokens(get_prompt(body))
            if self.format_overflow and prompt_tokens + max_tokens * self.reserves_max_tokens > context:
                return self.make_error(
                    self.overflow_status, self.format_overflow(prompt_tokens, max_tokens, context)
                )
            completion = reply(body) if callable(reply) else reply
            completion = Completion(completion) if isinstance(completion, str) else completion
            if not isinstance(completion, Completion):
                return completion
            if "logprobs" in self.ignored_fields:
                completion = replace(completion, labels={}, logprob=None)
            return self._generate_completion(
                completion, body, thinking, min(prompt_tokens, context), max_tokens
            )

        return Server(respond, usage_in=self.usage_in, stops=False, **settings)

    def _generate_completion(self, completion, body, thinking, prompt_tokens, max_tokens):
        output = thinking + (completion.text or "")
        for stop in body.get("stop", ()):  # A stop string also matches in the thinking.
            output = output.partition(stop)[0]
        finish = "length" if count_tokens(output) > max_tokens else completion.finish
        generated_thinking, text = (
            output[: 4 * max_tokens][: len(thinking)],
            output[: 4 * max_tokens][len(thinking) :],
        )
        usage = {
            "prompt_tokens": prompt_tokens,
            **self.build_usage(prompt_tokens, count_tokens(text), count_tokens(generated_thinking)),
        }
        message = (
            {self.thinking_field: generated_thinking} if generated_thinking and self.thinking_field else {}
        )
        content = text or (None if generated_thinking else "")
        return replace(
            completion, text=content, finish=finish, message=message, usage=usage, fields=self.fields
        )


_PROFILES = [
    Profile(
        "openai",
        rejected_fields={
            "max_tokens": (400, "Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens' instead."),
            "n": (400, "Unsupported parameter: 'n'"),
            "stop": (400, "Unsupported parameter: 'stop' is not supported with this model."),
            "temperature": (
                400,
                "Unsupported value: 'temperature'. Only the default (1) value is supported.",
            ),
            "logprobs": (403, "You are not allowed to request logprobs from this model"),
        },
        thinking_field=None,
        build_usage=build_detailed_usage,
        format_overflow=lambda *_: "Your input exceeds the context window of this model.",
        access_error=(429, "You exceeded your current quota.", {"type": "insufficient_quota"}),
    ),
    Profile(
        "vllm",
        build_numeric_error,
        thinking_field="reasoning",
        format_overflow=format_vllm_overflow,
        reserves_max_tokens=True,
        failure_events=(event(build_numeric_error(500, "Answer: 500")), DONE),
    ),
    Profile(
        "sglang",
        build_flat_error,
        build_usage=lambda prompt_tokens, text, thinking: {
            "completion_tokens": text + thinking,
            "reasoning_tokens": thinking,
        },
        format_overflow=make_overflow_formatter("tokens from the input messages"),
        reserves_max_tokens=True,
        failure_events=(delta(finish="abort"), DONE),
    ),
    Profile(
        "llamacpp",
        build_numeric_error,
        format_overflow=lambda *_: "the request exceeds the available context size, try increasing it",
        overflow_status=500,
        failure_events=(b": ping\n\n", event(build_numeric_error(500, "Answer: 500"))),
    ),
    Profile(
        "ollama",
        ignored_fields=("n", "max_completion_tokens"),
        thinking_field="reasoning",
        format_overflow=None,
        failure_events=(delta(""),),
        fields={"system_fingerprint": "fp_ollama"},
    ),
    Profile(
        "anthropic",
        rejected_fields={
            "continue_final_message": (400, "This model does not support assistant message prefill.")
        },
        ignored_fields=("logprobs", "seed"),
        thinking_field=None,
        format_overflow=lambda prompt_tokens, _, context: (
            f"prompt is too long: {prompt_tokens} tokens > {context} maximum"
        ),
        access_error=(400, "Your credit balance is too low to access the API.", {}),
        failure_events=(b"event: error\n" + event({"type": "overloaded_error", "message": "Answer: 500"}),),
    ),
    Profile(
        "gemini",
        build_list_error,
        rejected_fields={
            name: (400, f'Invalid JSON payload received. Unknown name "{name}": Cannot find field.')
            for name in ("seed", "logprobs", "continue_final_message")
        },
        thinking_field=None,
        build_usage=lambda prompt_tokens, text, thinking: {
            "completion_tokens": text,
            "total_tokens": prompt_tokens + text + thinking,
        },
        usage_in="every",
        format_overflow=lambda *_: "The input token count exceeds the maximum number of tokens allowed.",
        access_error=(400, "API key not valid. Please pass a valid API key.", {}),
        failure_events=(event(build_list_error(503, "Answer: 500")),),
    ),
    Profile(
        "openrouter",
        build_relayed_error,
        ignored_fields=("n", "logprobs"),
        thinking_field="reasoning",
        build_usage=build_detailed_usage,
        format_overflow=make_overflow_formatter("of text input"),
        reserves_max_tokens=True,
        access_error=(402, "Insufficient credits", {}),
        failure_events=(
            b": OPENROUTER PROCESSING\n\n",
            delta(finish="error", **build_numeric_error(502, "Answer: 500")),
        ),
    ),
    Profile(
        "deepseek",
        rejected_fields={"n": (400, "Invalid n value (currently only n = 1 is supported)")},
        build_usage=build_detailed_usage,
        usage_in="finish",
        format_overflow=make_overflow_formatter("in the messages"),
        reserves_max_tokens=True,
        access_error=(402, "Insufficient Balance", {}),
        failure_events=(delta(finish="insufficient_system_resource"), DONE),
    ),
]
PROFILES = {profile.prefix: profile for profile in _PROFILES}
