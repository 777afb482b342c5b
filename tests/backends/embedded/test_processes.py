"""Conversion and decoding under concurrent processes and signals."""

import os
import signal
import subprocess
import sys
from contextlib import ExitStack

import pytest

# Prints a line after writing the F16 file, and then blocks on stdin.
CONVERT_SCRIPT = """
import sys
from antmoot.backends.embedded import convert, weights

def quantize(*args, original=convert.quantize):
    print("converting", flush=True)
    input()
    original(*args)

convert.quantize = quantize
print(weights.find_weights(sys.argv[1]).path)
"""

# Prints a line at each decode step of a reply that never ends.
ASK_SCRIPT = """
import sys, time
from antmoot.backends.embedded.generation import Generation
from antmoot.cli import main

def generate_tokens(self, node, row=None):
    self.sequence.tokens.append(100)
    print("decoding", flush=True)
    time.sleep(0.05)

Generation.generate_tokens = generate_tokens
sys.exit(main(["ask", "What is 2 + 2?", "-s", "sc", "-m", sys.argv[1]]))
"""


@pytest.fixture
def start_script(tiny, tmp_path):
    with ExitStack() as stack:

        def start_process(script):
            pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
            process = subprocess.Popen(
                [sys.executable, "-c", script, str(tiny)],
                env=os.environ | {"HF_ASSETS_CACHE": str(tmp_path)},
                text=True,
                **pipes,
            )
            stack.enter_context(process)
            stack.callback(process.kill)
            return process

        yield start_process


def test_conversion_lock_blocks_a_second_process(start_script):
    first = start_script(CONVERT_SCRIPT)
    assert first.stdout.readline() == "converting\n"
    second = start_script(CONVERT_SCRIPT)
    assert second.stderr.readline().startswith("Waiting for another process")
    path = first.communicate("\n")[0]
    assert second.communicate()[0] == path and path.endswith("default.gguf\n")


def test_killed_conversion_is_repeated_and_its_temporary_files_deleted(start_script, tmp_path):
    killed = start_script(CONVERT_SCRIPT)
    assert killed.stdout.readline() == "converting\n"
    killed.kill()
    assert list(tmp_path.rglob("f16.gguf"))
    assert start_script(CONVERT_SCRIPT).communicate("\n")[0].startswith("converting\n")
    assert [path.name for path in tmp_path.rglob("*.gguf")] == ["default.gguf"]


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
def test_sigint_during_decode_exits_without_a_traceback(start_script):
    process = start_script(
        "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)\n" + ASK_SCRIPT
    )
    assert process.stdout.readline() == "decoding\n"
    process.send_signal(signal.SIGINT)
    stderr = process.communicate(timeout=60)[1]
    assert (process.returncode, stderr.splitlines()[-1]) == (130, "antmoot: interrupted")
    assert "Traceback" not in stderr
