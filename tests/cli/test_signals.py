"""SIGTERM in a process that ignores SIGINT, as a background job does."""

import subprocess
import sys

import pytest

PROGRAM = """
import asyncio, signal, threading
from antmoot.cli.signals import interrupt_on_sigterm

async def write_record():
    signal.raise_signal(signal.SIGTERM)
    print("written")
    await asyncio.sleep(60)

signal.signal(signal.SIGINT, signal.SIG_IGN)
try:
    with interrupt_on_sigterm(threading.Event()):
        asyncio.run(write_record())
except KeyboardInterrupt:
    print("interrupted")
"""


@pytest.mark.skipif(sys.platform == "win32", reason="needs Unix signals")
def test_sigterm_interrupts_a_task_only_where_it_awaits():
    process = subprocess.run([sys.executable, "-c", PROGRAM], capture_output=True, text=True, timeout=50)
    assert (process.stdout.split(), process.stderr) == (["written", "interrupted"], "")
