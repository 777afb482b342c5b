"""The client of the symbolic-math subprocess, which can be killed if a computation does not end."""

import asyncio
import atexit
import functools
import json
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from antmoot.core.errors import AntmootError

CPU_TIMEOUT_SECONDS = 1.0
"""The limit for one formula. It counts CPU time, so that keys do not depend on system load."""
WALL_TIMEOUT_SECONDS = 60.0 if hasattr(signal, "setitimer") else 2.0
"""The wall-clock limit for one formula. It is the only limit on Windows, which has no CPU timer."""
_CACHE_SIZE = 4096


@dataclass(frozen=True)
class Fingerprint:
    """The key that equivalent formulas share, and the other forms that a gold answer may have."""

    key: str
    alternatives: Sequence[str] = ()
    """The keys of other notations: the equation for "y = 2x", and the tuple for "x = 1, y = 2"."""
    variable: str = ""
    """The variable that is assigned or bounded."""
    assignments: str = ""
    """The key of the values with their names, if there are several names."""
    sequence: str = ""
    """The keys of a list's values, in the order in which they are written."""


async def compute_fingerprint(
    latex: str, positive_names: Sequence[str] = (), name_order: Sequence[str] = ()
) -> Fingerprint | None:
    """Fingerprint a formula. Return None if it cannot be parsed or evaluated.

    Args:
        latex: The formula.
        positive_names: The variables that are known to be positive.
        name_order: The order of the variables in a tuple of their values. It defaults to alphabetical.
    """
    worker = _get_symbolic_process(os.getpid())
    request = json.dumps([latex, positive_names, name_order])
    return await asyncio.get_running_loop().run_in_executor(
        worker.executor, worker.request_fingerprint, request
    )


class SymbolicProcess:
    """A lazily started subprocess. A single thread performs its I/O for all event loops."""

    def __init__(self) -> None:
        self.executor = ThreadPoolExecutor(1, thread_name_prefix="antmoot-formulas")
        self.request_fingerprint = functools.lru_cache(_CACHE_SIZE)(self._request_fingerprint)
        self.process: subprocess.Popen[str] | None = None
        atexit.register(self.stop_process)

    def stop_process(self) -> None:
        process, self.process = self.process, None
        if process:
            with suppress(OSError), process:
                process.kill()

    def _request_fingerprint(self, request: str) -> Fingerprint | None:
        process = self.process if self.process and self.process.poll() is None else self._start_process()
        assert process.stdin and process.stdout
        kill_timer = threading.Timer(WALL_TIMEOUT_SECONDS, process.kill)
        kill_timer.start()
        try:
            print(request, file=process.stdin, flush=True)
            fields = json.loads(process.stdout.readline())
        except OSError, json.JSONDecodeError:
            self.stop_process()
            return None
        finally:
            kill_timer.cancel()
        return Fingerprint(**fields) if fields else None

    def _start_process(self) -> subprocess.Popen[str]:
        self.stop_process()
        # Run a standalone script, because multiprocessing would import the user's main module again.
        script_path = Path(__file__).with_name("symbolic_worker.py")
        self.process = process = subprocess.Popen(
            [sys.executable, "-P", script_path, str(CPU_TIMEOUT_SECONDS)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            text=True,
            start_new_session=True,  # Only the parent handles Ctrl-C.
        )
        assert process.stdout
        if not process.stdout.readline():
            self.stop_process()
            raise AntmootError("the formula parser failed to start: reinstall antmoot with its dependencies")
        return process


@functools.cache
def _get_symbolic_process(pid: int) -> SymbolicProcess:
    """Return the instance for process `pid`: a forked child must not share its parent's pipes."""
    return SymbolicProcess()
