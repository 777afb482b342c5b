"""The limit on a request's output tokens: the name of its field, and the largest value that fits."""

import math
import re
from collections.abc import Callable, Mapping
from typing import Any

from antmoot.backends.remote.errors import ErrorResponse

MIN_OUTPUT_TOKENS = 16
MIN_MODEL_OUTPUT_LIMIT = 512
"""A smaller number in an error message is not taken as the model's limit on output tokens."""
MAX_TOKENS_FIELDS = {"max_tokens", "max_completion_tokens"}
CONTEXT_SIZE_PATTERN = re.compile(
    r"(?:context length (?:is|of) (?:only )?|max_model_len=(?:max_total_tokens=)?)(\d{1,12})(?!\d)"
)
PROMPT_SIZE_PATTERN = re.compile(
    r"(?<!\d)(\d{1,12}) (?:in the messages|input tokens|of text input|tokens from the input)"
)


class OutputLimit:
    """The state learned from one server's error responses: its output limit and context size."""

    def __init__(self, field: str) -> None:
        self.field = self._default_field = field
        self._model_output_limit = self._context_size = math.inf
        self._prompt_token_ratio = 0.0
        """The highest observed ratio of a prompt's actual token count to its upper bound."""

    def clamp_tokens(self, requested_tokens: int, get_max_prompt_tokens: Callable[[], int]) -> int:
        """Return the largest limit, up to `requested_tokens`, that the server is expected to accept."""
        max_tokens = min(requested_tokens, self._model_output_limit)
        if self._prompt_token_ratio:
            prompt_tokens = self._prompt_token_ratio * get_max_prompt_tokens()
            remaining_tokens = self._context_size - prompt_tokens - MIN_OUTPUT_TOKENS
            max_tokens = min(max_tokens, max(remaining_tokens, MIN_OUTPUT_TOKENS))
        return int(max_tokens)

    def update_context_size(self, error: ErrorResponse, typical_tokens: int, upper_bound: int) -> None:
        """Record the context size in `error` if the prompt would fit with a lower `max_tokens`.

        `typical_tokens` and `upper_bound` are estimates of the prompt's token count.
        """
        if not (context_match := CONTEXT_SIZE_PATTERN.search(error.message)):
            return
        context_size = int(context_match[1])
        prompt_match = PROMPT_SIZE_PATTERN.search(error.message)
        prompt_tokens: float = int(prompt_match[1]) if prompt_match else 0
        is_inexact = error.matches_pattern("at least|upper bound|max_model_len")
        if is_inexact and typical_tokens < context_size:
            # vLLM stops counting at the limit, so the actual count may be as high as `upper_bound`.
            prompt_tokens = max(prompt_tokens, min(upper_bound, (prompt_tokens + context_size) / 2))
        elif error.matches_pattern("at least"):
            return
        if 0 < prompt_tokens <= context_size - 2 * MIN_OUTPUT_TOKENS:
            self._context_size = context_size
            self._prompt_token_ratio = max(self._prompt_token_ratio, prompt_tokens / upper_bound)

    def update_model_limit(self, sent_body: Mapping[str, Any], error: ErrorResponse) -> None:
        """Record the output limit in `error`, or switch to the other name of the `max_tokens` field."""
        field = get_max_tokens_field(sent_body)
        numbers = [int(number) for number in re.findall(r"\d+", error.message)]
        if limits := [number for number in numbers if MIN_MODEL_OUTPUT_LIMIT <= number < sent_body[field]]:
            self._model_output_limit = min(self._model_output_limit, max(limits))
        elif error.matches_pattern("support|unknown|unrecogni|extra") and field == self._default_field:
            (self.field,) = MAX_TOKENS_FIELDS - {field}


def get_max_tokens_field(body: Mapping[str, Any]) -> str:
    """Return the name of the field that limits the output tokens of `body`."""
    return "max_tokens" if "max_tokens" in body else "max_completion_tokens"


def get_max_tokens(body: Mapping[str, Any]) -> int:
    return int(body[get_max_tokens_field(body)])
