"""Token-by-token generation for one request: sampling, stop conditions and confidence statistics."""

import codecs
import json
import math
from collections.abc import Sequence
from dataclasses import replace
from random import Random

import numpy as np

from antmoot.backends.embedded.bindings import LlamaContext
from antmoot.backends.embedded.chat_template import ChatFormat
from antmoot.backends.embedded.constraints import (
    Constraint,
    GrammarCompiler,
    get_callable_tools,
    is_constrained,
)
from antmoot.backends.embedded.prefix_tree import TrieNode
from antmoot.backends.embedded.reply_buffer import ReplyBuffer
from antmoot.backends.embedded.sampling import Prediction, TokenDistribution
from antmoot.backends.embedded.scheduler import SequenceState
from antmoot.backends.embedded.step_states import StepRecorder
from antmoot.backends.embedded.tool_parser import parse_tool_calls
from antmoot.core.errors import ContextOverflowError
from antmoot.core.ports import Finish, ReasoningEffort, Reply, Request
from antmoot.core.question import ToolCall
from antmoot.core.usage import Usage

THINKING_TOKENS: dict[ReasoningEffort | None, int] = {
    "none": 0,
    "low": 1024,
    "medium": 4096,
    "high": 16384,
    None: 4096,
}
"""The thinking budget at each effort. When it is spent, the block is closed, so that a reply follows."""
MIN_LABEL_MASS = 1e-3
"""If the labels' total probability is lower, their ratio is noise, and no probabilities are returned."""
MIN_LOOP_TOKENS = 160
"""A reply is truncated once an exact repetition spans this many tokens and at least three periods."""
MAX_LOOP_TOKENS = 3072
"""The number of trailing tokens that a check for repetition reads."""
LOOP_CHECK_INTERVAL = 32
"""The number of generated tokens between two checks for repetition."""


class Generation:
    """The decoding state of one request."""

    def __init__(
        self,
        request: Request,
        llama: LlamaContext,
        chat: ChatFormat,
        grammars: GrammarCompiler,
        adapter_id: str,
    ) -> None:
        self._request, self._llama, self._chat, self._grammars = request, llama, chat, grammars
        prompt = chat.encode_prompt(request)
        self.sequence = SequenceState(prompt.tokens, adapter_id)
        self.context_tokens = llama.select_context_size(len(prompt.tokens))
        """The context size that the request needs."""
        remaining_tokens = self.context_tokens - len(prompt.tokens)
        if remaining_tokens < 1:
            can_grow = len(prompt.tokens) < llama.trained_context_tokens
            advice = f": raise `context` in its config entry, up to {llama.trained_context_tokens:,}"
            raise ContextOverflowError(
                f"the prompt has {len(prompt.tokens):,} tokens, "
                f"and the model's context holds {self.context_tokens:,}{advice if can_grow else ''}"
            )
        requested_tokens = request.reserved_tokens or get_max_completion_tokens(request, chat)
        self._max_completion_tokens = min(remaining_tokens, requested_tokens)
        # Where the context or a budget is too small for both, the reply keeps at least a quarter.
        min_reply_tokens = min(request.max_tokens, self._max_completion_tokens // 4)
        self._max_thinking_tokens = min(
            THINKING_TOKENS[chat.resolve_effort(request)] or self._max_completion_tokens,
            self._max_completion_tokens - min_reply_tokens,
        )
        self._tools, self._is_constrained = get_callable_tools(request), is_constrained(request)
        self._constraint: Constraint | None = None
        self._constraint_key: tuple[str, int] | None = None
        """The grammar, and the position at which it took effect."""
        self._buffer = ReplyBuffer(
            chat.thinking_tags,
            () if self._is_constrained else request.stop + chat.stop_strings,
            is_thinking=prompt.opens_thinking,
            detects_thinking=not self._is_constrained,
        )
        self._tag_text = " ".join(chat.thinking_tags).encode()
        self._utf8_decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
        self._sampling = replace(
            llama.recommended_sampling, temperature=request.temperature, top_p=request.top_p
        )
        # Greedy decoding makes a reasoning model repeat itself.
        self._thinking_sampling = self._sampling if request.temperature else llama.recommended_sampling
        self._random = Random(hash((request.seed, *prompt.tokens)))
        self._steps = StepRecorder(request.projection, llama.hidden_size) if request.projection else None
        self._completion_tokens = self._sampled_tokens = self._reply_tokens = 0
        self._logprob_sum = self._constrained_logprob_sum = self._entropy_sum = self._digit_entropy_sum = 0.0

    @property
    def needs_hidden_states(self) -> bool:
        return self._steps is not None

    @property
    def usage(self) -> Usage:
        """The exact usage so far, also for a request that is cancelled during its prefill."""
        prompt_length, computed_tokens = self.sequence.prompt_length, self.sequence.computed_prompt_tokens
        prompt_tokens = prompt_length if self._completion_tokens else min(computed_tokens, prompt_length)
        return Usage(
            calls=1,
            prompt_tokens=prompt_tokens,
            cached_tokens=max(0, prompt_tokens - computed_tokens),
            completion_tokens=self._completion_tokens,
        )

    def generate_tokens(self, node: TrieNode, row: int | None = None) -> Reply | None:
        """Append tokens until one needs a forward pass. Return the reply if they complete it.

        Args:
            node: The cached prefix that equals the sequence's tokens.
            row: The row of logits for that prefix, if the last batch computed it.
        """
        if self._request.labels:
            return None if row is None else self._build_label_reply(self._llama.get_logits(row))
        tokens = self.sequence.tokens
        while prediction := self._get_prediction(node, row):
            length = len(tokens)
            if reply := self._sample_token(prediction):
                return reply
            if not (next_node := node.find_descendant(tokens[length:])):
                break
            node, row = next_node, None
        return None

    def _get_prediction(self, node: TrieNode, row: int | None) -> Prediction | None:
        """Return the prediction cached at `node` if it suits this request, or else cache that of `row`."""
        if self._is_constrained and not (self._constraint or self._buffer.is_thinking):
            self._constraint = self._grammars.create_constraint(self._request)
            self._constraint_key = self._constraint.grammar, len(self.sequence.tokens)
        cached, key = node.prediction, self._constraint_key
        if cached and cached.constraint_key == key and (cached.hidden_state is not None or not self._steps):
            return cached
        if row is None:
            return None
        logits = self._llama.get_logits(row)
        masked_logits = self._constraint.mask_logits(logits) if self._constraint else logits
        hidden_state = self._llama.get_hidden_state(row).copy() if self._steps else None
        node.prediction = Prediction(
            TokenDistribution(masked_logits, self._sampling.top_k), key, hidden_state
        )
        return node.prediction

    def _sample_token(self, prediction: Prediction) -> Reply | None:
        """Append a token sampled from `prediction`. Return the reply if that completes it."""
        buffer, constraint = self._buffer, self._constraint
        sampling = self._thinking_sampling if buffer.has_thinking else self._sampling
        token, logprob = prediction.distribution.sample_token(sampling, self._random)
        is_end_token, was_thinking = self._llama.vocabulary.is_end_token(token), buffer.is_thinking
        if is_end_token and was_thinking:
            if self._is_constrained or not buffer.thinking.strip():
                finish = self._end_thinking()
                return self._build_reply(finish) if finish else None
            # Sampling past this end token can generate a spurious user turn, so the reply ends here.
            buffer.convert_thinking_to_reply()
            self._steps = None  # No step states are recorded during thinking.

        piece = self._record_token(token, logprob, prediction)
        if constraint and not is_end_token:
            constraint.consume_token(token)
        if is_end_token or buffer.has_stop_string or (constraint and constraint.is_complete):
            return self._build_reply("stop")
        finish = self._check_early_finish(piece)
        if not finish and buffer.is_thinking:
            token_count = self._completion_tokens
            if token_count >= self._max_thinking_tokens or self._is_looping(token_count):
                finish = self._end_thinking()
        elif not finish and was_thinking and self._is_constrained:
            buffer.text = ""  # The token that ended the thinking was not constrained.
            finish = self._force_tokens(self._chat.encode_reply_start())
        if finish:
            return self._build_reply(finish)
        if (
            self._request.on_text
            and not (self._tools or self._is_constrained)
            and (text := buffer.take_final_text())
        ):
            self._request.on_text(text)
        return None

    def _record_token(self, token: int, logprob: float, prediction: Prediction) -> str:
        """Append a sampled token, update the statistics, and return its text."""
        buffer = self._buffer
        start, had_thinking = len(buffer.text), buffer.has_thinking
        piece = self._append_token(token)
        entropy = prediction.distribution.entropy
        self._sampled_tokens += 1
        self._logprob_sum += logprob
        self._constrained_logprob_sum += logprob if self._constraint else 0
        self._entropy_sum += entropy
        self._digit_entropy_sum += entropy * any(map(str.isdigit, piece))
        if buffer.has_thinking and not had_thinking:  # The earlier tokens turned out to be thinking.
            start = self._reply_tokens = 0
            if self._steps:
                self._steps.clear()
        if buffer.text or not buffer.has_thinking:
            self._reply_tokens += 1
            if self._steps and prediction.hidden_state is not None:
                end = max(start, len(buffer.text))
                self._steps.add_token(start, end, entropy, logprob, prediction.hidden_state)
        return piece

    def _append_token(self, token: int) -> str:
        """Append `token` to the sequence and to the buffer, and return its text."""
        self.sequence.tokens.append(token)
        self._completion_tokens += 1
        vocabulary = self._llama.vocabulary
        if vocabulary.is_end_token(token):
            return ""
        if not (data := vocabulary.detokenize(token)):
            # A control token is kept only if it may delimit thinking or a tool call.
            control_text = vocabulary.get_token_text(token).encode()
            data = control_text if self._tools or control_text in self._tag_text else b""
        piece = self._utf8_decoder.decode(data)
        self._buffer.append(piece)
        return piece

    def _end_thinking(self) -> Finish | None:
        # In some formats a tool call has its own header in place of the reply's.
        may_call_tool = self._tools and not self._is_constrained
        reply_start = [] if may_call_tool else self._chat.encode_reply_start()
        return self._force_tokens(self._chat.encode_thinking_end() + reply_start)

    def _force_tokens(self, tokens: list[int]) -> Finish | None:
        """Append `tokens` without sampling. Return "length" if no token could follow them."""
        if self._completion_tokens + len(tokens) >= self._max_completion_tokens:
            return "length"
        for token in tokens:
            self._append_token(token)
        # A closing tag that contains an end token has no text, and cannot end the block.
        return "length" if self._buffer.is_thinking else None

    def _is_looping(self, token_count: int) -> bool:
        """Check the last `token_count` tokens for repetition, at every `LOOP_CHECK_INTERVAL` tokens."""
        is_due = token_count >= MIN_LOOP_TOKENS and token_count % LOOP_CHECK_INTERVAL == 0
        return is_due and is_looping(self.sequence.tokens[-min(token_count, MAX_LOOP_TOKENS) :])

    def _check_early_finish(self, last_piece: str) -> Finish | None:
        """Return the finish reason if the reply is aborted, has reached a token limit, or is looping."""
        should_abort, text = self._request.should_abort, self._buffer.text
        if should_abort and text and "\n" in last_piece and should_abort(text[: text.rfind("\n") + 1]):
            return "abandoned"
        if (
            self._completion_tokens >= self._max_completion_tokens
            or self._reply_tokens >= self._request.max_tokens
        ):
            return "length"
        return "length" if self._is_looping(self._reply_tokens) else None

    def _build_label_reply(self, logits: np.ndarray) -> Reply:
        distribution, self._completion_tokens = TokenDistribution(logits, top_k=1), 1
        label_logprobs = {
            label: float(np.logaddexp.reduce(logits[list(self._chat.get_label_tokens(label))].astype(float)))
            - distribution.log_normalizer
            for label in self._request.labels
        }
        normalizer = np.logaddexp.reduce(list(label_logprobs.values()))
        if normalizer < math.log(MIN_LABEL_MASS):
            top_text = self._llama.vocabulary.detokenize(distribution.tokens[0]).decode(errors="replace")
            return Reply(top_text, self.usage, "length")
        top_label = max(label_logprobs, key=label_logprobs.__getitem__)
        labels = {label: float(np.exp(logprob - normalizer)) for label, logprob in label_logprobs.items()}
        return Reply(top_label, self.usage, labels=labels, logprob=label_logprobs[top_label])

    def _build_reply(self, finish: Finish) -> Reply:
        raw_text, allowed_texts = self._buffer.text, self._request.allowed_texts
        text, calls = parse_tool_calls(raw_text, self._tools) if self._tools else (raw_text, [])
        step_states = (
            self._steps.pool_lines(raw_text[: raw_text.find(text) + len(text)]) if self._steps else None
        )
        if self._constraint and text not in allowed_texts:
            text = text.removeprefix(" ")
        is_allowed_text = finish == "stop" and text in allowed_texts
        sampled_tokens = max(self._sampled_tokens, 1)
        return Reply(
            text,
            self.usage,
            finish,
            self._buffer.thinking.strip(),
            labels={text: math.exp(self._constrained_logprob_sum)} if is_allowed_text else {},
            logprob=self._logprob_sum / sampled_tokens,
            warnings=self._constraint.warnings if self._constraint else (),
            entropy=self._entropy_sum / sampled_tokens,
            digit_entropy=self._digit_entropy_sum,
            tool_calls=tuple(
                ToolCall(
                    name,
                    json.dumps(arguments, ensure_ascii=False),
                    f"call_{self._random.randbytes(12).hex()}",
                )
                for name, arguments in calls
            ),
            step_states=step_states,
        )


def get_max_completion_tokens(request: Request, chat: ChatFormat) -> int:
    """Return the maximum number of tokens that `request` can generate, thinking included."""
    return 1 if request.labels else request.max_tokens + THINKING_TOKENS[chat.resolve_effort(request)]


def is_looping(tokens: Sequence[int]) -> bool:
    """Return whether `tokens` end in an exact repetition: see `MIN_LOOP_TOKENS`."""
    for period in range(1, len(tokens) // 3 + 1):
        window_length = max(MIN_LOOP_TOKENS, 3 * period)
        if window_length <= len(tokens) and tokens[-1] == tokens[-1 - period]:
            window = tokens[-window_length:]
            if window[period:] == window[:-period]:
                return True
    return False
