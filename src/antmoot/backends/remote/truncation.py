"""Detects a server that silently reads only part of a prompt, without knowing its tokenizer."""

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache

from antmoot.backends.remote.tokens import estimate_max_tokens, estimate_min_tokens
from antmoot.core.errors import ContextOverflowError, TransientError
from antmoot.core.ports import Request
from antmoot.core.usage import Usage

MIN_CONTEXT_SIZE = 1000
MAX_BYTES_PER_TOKEN = 7
"""Prose, tables and code seldom average more, apart from whitespace."""
PADDING = "\n\n" + " ".join("-" * 8)
"""A Markdown rule, which adds tokens to a prompt and no meaning."""
MIN_PADDING_TOKENS = 3
MAX_SUSPECTED_PROMPTS = 4096

_estimate_min_tokens = lru_cache(maxsize=16)(estimate_min_tokens)


class TruncationDetector:
    """Checks the prompt token counts that one model reports.

    A count below the number of words proves truncation. A count that only looks like a context size proves
    nothing, so the request is retried with `PADDING`: the count of a complete prompt grows, and that of a
    truncated prompt does not.
    """

    def __init__(self, model_name: str) -> None:
        self._model_name = model_name
        self._largest_count = 0
        self._suspected_counts: dict[int, int] = {}
        """The token count of each suspected prompt without padding, by the hash of its messages."""

    def pad_request(self, request: Request) -> Request:
        """Return `request`, or a copy with `PADDING` if its prompt is suspected of being truncated."""
        if not self._suspected_counts or _hash_prompt(request) not in self._suspected_counts:
            return request
        *previous_messages, last = request.messages
        return replace(request, messages=(*previous_messages, replace(last, content=last.content + PADDING)))

    def check_usage(
        self,
        request: Request,
        prompt_texts: Sequence[str],
        usage: Usage,
        *,
        max_tokens: int,
        is_padded: bool,
        is_ollama: bool,
    ) -> str | None:
        """Check the usage of a reply to the unpadded `request`, and return a warning if it is implausible.

        Raises:
            ContextOverflowError: The server truncated the prompt.
            TransientError: It may have, which a retry with padding will determine.
        """
        count = usage.prompt_tokens
        is_too_low = count < _estimate_min_tokens(tuple(prompt_texts))
        if count < MIN_CONTEXT_SIZE and not (
            is_ollama and (is_too_low or is_padded or _is_half_context(count))
        ):
            warning = f"{self._model_name} reports too few prompt tokens: it may be truncating prompts"
            return warning if is_too_low else None
        key = _hash_prompt(request)
        advice = "raise OLLAMA_CONTEXT_LENGTH" if is_ollama else "raise the server's context size"
        description = f"read only {count:,} tokens of a longer prompt: {advice}"
        if is_too_low or (is_padded and count < self._suspected_counts.get(key, 0) + MIN_PADDING_TOKENS):
            raise ContextOverflowError(f"{self._model_name} {description}", usage=usage)
        if not is_padded and self._is_suspicious(count, prompt_texts, max_tokens, is_ollama):
            self._suspected_counts[key] = count
            if len(self._suspected_counts) > MAX_SUSPECTED_PROMPTS:
                del self._suspected_counts[next(iter(self._suspected_counts))]
            message = f"{self._model_name} may have {description}"
            raise TransientError(message, usage=usage, retry_after=0, extended_retries=True)
        self._largest_count = max(self._largest_count, count)
        return None

    def _is_suspicious(
        self, count: int, prompt_texts: Sequence[str], max_tokens: int, is_ollama: bool
    ) -> bool:
        if count >= estimate_max_tokens(prompt_texts):
            return False
        if _is_half_context(count) and (is_ollama or count >= self._largest_count):
            return True
        # Some servers keep one token free for the reply, and others all of `max_tokens`.
        if any(_is_context_size(count + free_tokens) for free_tokens in (0, 1, max_tokens)):
            return True
        if count <= self._largest_count:
            return False
        return len("".join("".join(prompt_texts).split()).encode()) > MAX_BYTES_PER_TOKEN * count


def _is_context_size(count: int) -> bool:
    return count % 1024 == 0 or count % 1000 == 0


def _is_half_context(count: int) -> bool:
    """Return whether `count` is what Ollama keeps: half of the context, plus half of 4 or 5 pinned tokens."""
    return count > 512 and count % 512 in (2, 3)


def _hash_prompt(request: Request) -> int:
    return hash((request.messages, request.prefill, request.tools, request.reasoning_effort))
