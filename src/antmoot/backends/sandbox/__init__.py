"""Runs model-written Python in Monty, an interpreter with no access to the host's files or network."""

import asyncio
import os
from contextlib import AsyncExitStack
from typing import TYPE_CHECKING

from antmoot.backends.sandbox.rewrite import PRINT_LAST_VALUE, build_snippets
from antmoot.core.errors import ModelError
from antmoot.core.ports import Execution

if TYPE_CHECKING:
    from pydantic_monty import AsyncMonty

DEFAULT_TIMEOUT_SECONDS = 5.0
KILL_GRACE_SECONDS = 1.0
"""How long a single operation may run past the timeout before its worker process is killed."""
MAX_MEMORY_BYTES = 128 * 2**20
MAX_OUTPUT_BYTES = 64 * 2**10
MAX_RECURSION_DEPTH = 1000
MAX_PROGRAM_LENGTH = 100_000
MAX_ERROR_LENGTH = 500
MAX_WORKERS = 4


class MontySandbox:
    """A `Sandbox` that runs each program in a new session. Its worker processes start on first use."""

    def __init__(self, *, timeout_seconds: float = DEFAULT_TIMEOUT_SECONDS) -> None:
        self._timeout_seconds = timeout_seconds
        self._pool: AsyncMonty | None = None
        self._start_lock = asyncio.Lock()
        self._exit_stack = AsyncExitStack()

    async def execute(self, program: str) -> Execution:
        """Run `program`. The output is its standard output, or else the value of its last expression."""
        if len(program) > MAX_PROGRAM_LENGTH:
            return Execution("", f"the program is longer than {MAX_PROGRAM_LENGTH:,} characters")
        try:
            snippets = build_snippets(program)
        except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
            return Execution("", f"{type(error).__name__}: {error}"[:MAX_ERROR_LENGTH])
        try:
            return await self._run_snippets(snippets)
        except (OSError, RuntimeError) as error:  # A ModelError fails only the calling branch.
            raise ModelError(f"the sandbox did not start: {error}") from error

    async def close(self) -> None:
        self._pool = None
        await self._exit_stack.aclose()

    async def _run_snippets(self, snippets: list[str]) -> Execution:
        import pydantic_monty as monty

        async with self._start_lock:
            self._pool = pool = self._pool or await self._exit_stack.enter_async_context(
                monty.AsyncMonty(
                    max_processes=min(os.process_cpu_count() or 1, MAX_WORKERS),
                    request_timeout=self._timeout_seconds + KILL_GRACE_SECONDS,
                )
            )
        stdout = monty.CollectString(MAX_OUTPUT_BYTES)
        session_context = pool.checkout(
            limits={
                "max_feed_duration_secs": self._timeout_seconds,
                "max_memory": MAX_MEMORY_BYTES,
                "max_recursion_depth": MAX_RECURSION_DEPTH,
                "max_total_sleep_secs": self._timeout_seconds,
            },
            # A fixed seed makes runs reproducible.
            os_policy={"random_start": {"seed": 0}},
        )
        try:
            async with session_context as session:
                for snippet in snippets:
                    await session.feed_run(snippet, print_callback=stdout)
                if not stdout.output.strip():
                    await session.feed_run(PRINT_LAST_VALUE, print_callback=stdout)
        except monty.MontyError as error:
            return Execution(stdout.output.strip(), str(error)[:MAX_ERROR_LENGTH])
        return Execution(stdout.output.strip())
