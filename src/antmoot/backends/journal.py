"""The journal: a log of a run's model calls that is also their cache. Requests are stored only as hashes."""

import asyncio
import base64
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractAsyncContextManager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Literal, Self
from weakref import WeakValueDictionary

from pydantic import BaseModel, Field

from antmoot.backends.jsonl import DiskIndex, JsonlWriter, read_records
from antmoot.backends.request_keys import RequestHasher
from antmoot.core.budget import Budget, BudgetTracker
from antmoot.core.errors import BudgetExceededError, CallCancelled, InputError, ModelError
from antmoot.core.ports import Finish, ModelWrapper, Reply, Request
from antmoot.core.question import ToolCall
from antmoot.core.samples import copy_with
from antmoot.core.usage import Usage

if TYPE_CHECKING:
    from antmoot.core.ports import Vectors

JOURNAL_FILE = "journal.jsonl"

ReplaySources = str | Path | Iterable[str | Path]
"""The directories or journal files of other runs, whose calls are reused."""


class StoredMatrix(BaseModel, frozen=True):
    """A matrix of little-endian float16 values, in base64."""

    column_count: int = Field(gt=0)
    data: str

    @classmethod
    def from_array(cls, array: Vectors) -> Self:
        return cls(column_count=array.shape[1], data=base64.b64encode(array.astype("<f2").tobytes()).decode())

    def to_array(self) -> Vectors:
        import numpy as np

        values = np.frombuffer(base64.b64decode(self.data), "<f2")
        return values.reshape(-1, self.column_count).astype(np.float32)


class JournalEntry(BaseModel, frozen=True, validate_by_name=True, serialize_by_alias=True):
    """One line of a journal. The aliases are the stored keys."""

    version: Literal[1, 2] = 1
    """Version 2 adds `tool_calls`, `projection` and `step_states`. An entry without them is stored as 1."""
    key: str
    state: Literal["replied", "failed", "sent"] = "replied"
    """Under a budget, a call is first logged as `sent` with its maximum usage, which counts after a crash."""
    usage: Usage
    text: str = ""
    thinking: str = ""
    finish: Finish = "stop"
    labels: dict[str, float] = {}
    logprob: float | None = None
    entropy: float | None = None
    digit_entropy: float | None = None
    warnings: tuple[str, ...] = ()
    seconds: float = 0.0
    reserved_tokens: int = Field(default=0, alias="allowance")
    """The limit on completion tokens that the call was sent with."""
    truncated_by_budget: bool = Field(default=False, alias="cut")
    """Whether the reply stopped at `reserved_tokens`, which a budget had set below the request's maximum."""
    imported: bool = Field(default=False, alias="borrowed")
    """Whether it was copied from another run's journal, and so is not charged to this run."""
    logprobs_requested: bool = Field(default=False, alias="scored")
    """The request's `return_logprobs`, which is not part of the key."""
    tool_calls: tuple[ToolCall, ...] = ()
    projection: str | None = None
    """The identity of the request's projection, which is not part of the key."""
    step_states: StoredMatrix | None = None

    def can_replay(self, request: Request, reserved_tokens: int) -> bool:
        """Return whether the model would give this reply to `request`, limited to `reserved_tokens`."""
        if request.return_logprobs and not self.logprobs_requested and self.logprob is None:
            return False
        if request.projection and request.projection.identity != self.projection:
            return False
        # A finished reply is replayed even if `should_abort` rejects it: resampling would be a free retry.
        complete_lines = self.text[: self.text.rfind("\n") + 1]
        if self.finish == "abandoned" and not (request.should_abort and request.should_abort(complete_lines)):
            return False
        if reserved_tokens == self.reserved_tokens:
            return True
        would_continue = self.truncated_by_budget and reserved_tokens > self.reserved_tokens
        return self.usage.completion_tokens <= reserved_tokens and not would_continue

    def to_reply(self, *, with_step_states: bool = False) -> Reply:
        return Reply(
            self.text,
            self.usage,
            self.finish,
            self.thinking,
            self.labels,
            self.logprob,
            self.warnings,
            seconds=self.seconds,
            entropy=self.entropy,
            digit_entropy=self.digit_entropy,
            tool_calls=self.tool_calls,
            step_states=self.step_states.to_array() if with_step_states and self.step_states else None,
        )

    def to_json_line(self) -> bytes:
        """Serialize the entry without a newline. Default values are omitted, except for `version`."""
        version = 2 if self.tool_calls or self.projection is not None else 1
        fields = self.model_dump_json(exclude={"version"}, exclude_defaults=True)
        return f'{{"version":{version},{fields[1:]}'.encode()


class Journal:
    """A run's journal, with an index of its replies and those of other runs.

    Args:
        directory: The directory whose journal is read and appended to. If None, no journal file is written.
        replay: Other journals to reuse replies from. They are never modified.
        total_budget: The limit on all usage in the journal, including that of earlier processes.

    Raises:
        InputError: A journal is unreadable or has another version, or a `replay` source has no calls.
    """

    def __init__(
        self, directory: Path | None = None, *, replay: ReplaySources = (), total_budget: Budget | None = None
    ) -> None:
        self._writer = JsonlWriter(directory / JOURNAL_FILE) if directory else None
        self._local_index, self._replay_index = DiskIndex(), DiskIndex()
        self._request_locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        try:
            self.budget_tracker = BudgetTracker(
                total_budget or Budget(), Usage.total(self._load_local_entries())
            )
            for source in [replay] if isinstance(replay, str | Path) else replay:
                self._load_replay_entries(Path(source).expanduser())
        except BaseException:
            self.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._local_index.close()
        self._replay_index.close()
        if self._writer:
            self._writer.close()

    def iterate_replies(self, key: str) -> Iterator[tuple[JournalEntry, bool]]:
        """Yield each recorded reply for `key`, and whether it is in this run's journal."""
        for index in (self._local_index, self._replay_index):
            for line in index.get(key):
                yield JournalEntry.model_validate_json(line), index is self._local_index

    def find_entry(self, key: str, request: Request, reserved_tokens: int) -> JournalEntry | None:
        """Return an entry that can be replayed. One from another run is first copied into this journal."""
        # One strategy may abort a reply that another finishes. Aborted entries are tried first, so that each
        # strategy replays what it received.
        replies = sorted(self.iterate_replies(key), key=lambda reply: reply[0].finish != "abandoned")
        for entry, is_local in replies:
            if entry.can_replay(request, reserved_tokens):
                if not is_local:
                    self.add_entry(entry.model_copy(update={"imported": True}))
                return entry
        return None

    def add_entry(self, entry: JournalEntry) -> None:
        line = entry.to_json_line()
        if self._writer:
            self._writer.append(line)
        if entry.state == "replied":
            self._local_index.add(entry.key, line)

    def get_request_lock(self, key: str) -> asyncio.Lock:
        """Return the lock that serializes identical requests, so that only the first is sent."""
        return self._request_locks.setdefault(key, asyncio.Lock())

    def _load_local_entries(self) -> Iterator[Usage]:
        """Index this run's replies, and yield each usage that is charged to it."""
        if not (self._writer and self._writer.path.exists()):
            return
        unsettled_usages: dict[str, Usage] = {}
        for _, entry in read_records(self._writer.path, JournalEntry):
            if entry.state == "replied":
                self._local_index.add(entry.key, entry.to_json_line())
            if entry.state == "sent":
                yield unsettled_usages.get(entry.key, Usage())
                unsettled_usages[entry.key] = entry.usage.model_copy(update={"estimated": True})
            elif not entry.imported:
                unsettled_usages.pop(entry.key, None)
                yield entry.usage
        yield from unsettled_usages.values()

    def _load_replay_entries(self, source: Path) -> None:
        candidate_paths = [source / JOURNAL_FILE, source / f"{JOURNAL_FILE}.gz", source]
        is_empty = True
        if path := next(filter(Path.is_file, candidate_paths), None):
            for _, entry in read_records(path, JournalEntry):
                is_empty = False
                if entry.state == "replied":
                    self._replay_index.add(entry.key, entry.to_json_line())
        if is_empty:
            raise InputError(
                f"{source} has no calls to replay: `replay` must be a run directory or its {JOURNAL_FILE}"
            )


@dataclass
class JournaledModel(ModelWrapper):
    """A model that replays a call if `journal` has it, and otherwise sends and records it."""

    journal: Journal
    replays_latency: bool = False
    """Whether a replayed call takes its recorded duration, so that a timeout behaves as in a live run."""
    get_slot: Callable[[Request], AbstractAsyncContextManager[object]] = nullcontext
    """Returns a concurrency slot to hold during a call. The wait for it is not in the recorded duration."""

    def __post_init__(self) -> None:
        self._hasher = RequestHasher(self.identity)

    def quote(self, request: Request) -> Usage:
        # A backend detects a reasoning model only from live replies, so its quote may be too low to replay.
        max_usage = self.model.quote(request)
        for entry, _ in self.journal.iterate_replies(self._hasher.compute_key(request)):
            if entry.usage.completion_tokens > max_usage.completion_tokens:
                max_usage = max_usage.model_copy(update={"completion_tokens": entry.usage.completion_tokens})
        return max_usage

    async def complete(self, request: Request) -> Reply:
        key, start_time = self._hasher.compute_key(request), time.monotonic()
        reserved_tokens = request.reserved_tokens or self.quote(request).completion_tokens
        async with self.journal.get_request_lock(key):
            if not (entry := self.journal.find_entry(key, request, reserved_tokens)):
                async with self.get_slot(request):
                    return await self._send_request(key, request, reserved_tokens)
        usage = entry.usage.with_cost(self.price) if entry.usage.cost is None else entry.usage
        if self.replays_latency:
            try:
                await asyncio.sleep(start_time + entry.seconds - time.monotonic())
            except asyncio.CancelledError:
                raise CallCancelled(usage) from None
        return copy_with(
            entry.to_reply(with_step_states=bool(request.projection)), usage=usage, replayed=True
        )

    async def _send_request(self, key: str, request: Request, reserved_tokens: int) -> Reply:
        """Send `request` within the journal's total budget, and record the outcome."""
        journal, tracker = self.journal, self.journal.budget_tracker
        try:
            reservation = await tracker.reserve(self.model, request)
        except BudgetExceededError as error:
            raise _build_total_budget_error(error.limit) from None
        requested_tokens = (
            self.model.quote(request) if tracker.is_limited else reservation
        ).completion_tokens
        granted_tokens, usage = min(reserved_tokens, reservation.completion_tokens), None
        try:
            if tracker.is_limited:
                journal.add_entry(JournalEntry(key=key, state="sent", usage=reservation))
            start_time = time.monotonic()
            try:
                reply = await self.model.complete(copy_with(request, reserved_tokens=granted_tokens))
            except (ModelError, asyncio.CancelledError) as error:
                usage = getattr(error, "usage", None)
                journal.add_entry(JournalEntry(key=key, state="failed", usage=usage or Usage()))
                raise
            usage = reply.usage
        finally:
            tracker.settle(reservation, usage)
        entry = JournalEntry(
            key=key,
            usage=reply.usage,
            text=reply.text,
            thinking=reply.thinking,
            finish=reply.finish,
            labels=dict(reply.labels),
            logprob=reply.logprob,
            entropy=reply.entropy,
            digit_entropy=reply.digit_entropy,
            warnings=reply.warnings,
            seconds=round(time.monotonic() - start_time, 4),
            reserved_tokens=granted_tokens,
            truncated_by_budget=reply.finish == "length" and granted_tokens < requested_tokens,
            logprobs_requested=request.return_logprobs,
            tool_calls=reply.tool_calls,
            projection=request.projection.identity if request.projection else None,
            step_states=None if reply.step_states is None else StoredMatrix.from_array(reply.step_states),
        )
        journal.add_entry(entry)
        truncated_by_total = entry.truncated_by_budget and granted_tokens < reserved_tokens
        if truncated_by_total and (limit := tracker.get_tightest_limit(self.model)):
            raise _build_total_budget_error(limit)
        return entry.to_reply(with_step_states=True)


def _build_total_budget_error(limit: str) -> BudgetExceededError:
    return BudgetExceededError(limit.replace("max_", "max_total_"))
