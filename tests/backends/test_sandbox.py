"""The sandbox: output, errors, limits, isolation and its `fractions` replacement."""

import asyncio
import contextlib
import io

import psutil
import pytest

from antmoot.backends.sandbox import MontySandbox
from antmoot.core.ports import Execution
from tests.support.remote import wait_until


@pytest.fixture
async def sandbox():
    sandbox = MontySandbox()
    yield sandbox
    await sandbox.close()


@pytest.mark.parametrize(
    ("program", "output"),
    [
        ("print(6 * 7)\n1", "42"),
        ("x = 6\nx * 7", "42"),
        ("def f():\n    return 'yes'\nf()", "yes"),
        ("x = 1", ""),
        ("", ""),
        ("0", "0"),
        ("print('done')\n10**5000", "done"),
        ("import re\nre.findall('\\d+', 'a 12')", "['12']"),
        ("if __name__ == '__main__':\n    print(1)", "1"),
        ("Fraction(1, 3) + Fraction(1, 6)", "1/2"),
        ("from __future__ import annotations\n1 + 1", "2"),
        ("from __future__ import annotations\nFraction(2, 4)", "1/2"),
    ],
)
async def test_execute_returns_stdout_or_the_last_value(sandbox, program, output):
    assert await sandbox.execute(program) == Execution(output)


@pytest.mark.parametrize(
    ("program", "error"),
    [
        ("1 +", "SyntaxError"),
        ("x = '\0'", "null bytes"),
        ("x = '\ud800'", "surrogates"),
        ("-" * 50_000 + "1", "Error"),
        ("1" * 200_000, "longer than 100,000"),
        ("import sympy", "sympy"),
        ("Fraction(1, 0)", "ZeroDivisionError"),
        ("raise ValueError('x' * 10**6)", "ValueError: xxx"),
        ("10**5000", "4300 digits"),
        ("'x' * 10**6", "MemoryError"),
    ],
    ids=range(10),
)
async def test_execute_returns_a_truncated_error(sandbox, program, error):
    execution = await sandbox.execute(program)
    assert error in execution.error
    assert len(execution.error) <= 500


async def test_execute_retains_output_printed_before_an_error(sandbox):
    execution = await sandbox.execute("print('so far')\n1 / 0")
    assert execution.output == "so far"
    assert "ZeroDivisionError" in execution.error


async def test_programs_are_isolated_and_reproducible(sandbox):
    await sandbox.execute("value = 1")
    assert "NameError" in (await sandbox.execute("value")).error
    first, second = [await sandbox.execute("import random\nrandom.random()") for _ in range(2)]
    assert first == second
    assert 0 < float(first.output) < 1


FRACTION_PROGRAMS = [
    "print(F(3, -6), F('2/8'), F(' 1.25 '), F(0.5), F(F(1, 2), F(3, 4)), F(), [F(4, 2)], f'{F(1, 3)}')",
    "for x in (F(-7, 3), 2, 0.5):\n for y in (F(5, 4), F(-3)):\n"
    "  print(x+y, y-x, x-y, x*y, x/y, y/x, x//y, x%y)",
    "print(F(2, 3) ** 2, F(2, 3) ** -2, F(1, 4) ** F(1, 2), 2 ** F(3), F(9) ** 0.5, -F(1, 2), abs(F(-1, 2)))",
    "x = F(1, 2); y = x; x += 1; x *= x; x -= y; x /= 2; n = 1; n += y; n *= y; print(x, y, n)",
    "print(sum(F(1, n) for n in range(1, 30)), math.prod([F(1, 2), F(2, 3)]))",
    "for x in (F(5, 2), F(7, 2), F(-5, 2), F(-8, 3)):\n"
    " print(int(x), round(x), round(x, 1), math.floor(x), math.ceil(x))",
    "print(F(1, 2) == 0.5, 24 == F(48, 2), F(1, 3) == 1 / 3, F(1) != 1, F(1) == 'a', F(1, 2) in [F(2, 4)])",
    "print(len({F(1, 2), F(2, 4), 0.5, F(3), 3}), {F(24): 'found'}[24])",
    "print(F(1, 3) < F(1, 2) <= 0.5 < 1, F(1, 3) > 1 / 3, 0 < F(1, 10**500))",
    "print(F(-1, 3) >= F(-2, 6), F(1, 3) < math.inf, F(-1, 3) < F(-1, 4), F(1, "
    "7) > F(10**60 - 1, 7 * 10**60))",
    "print(abs(F(47, 2) - 24) < 1e-6, F(10**30 + 1, 10**30) > 1, {1} < {1, 2}, 'a' < 'b')",
    "xs = [F(1, 2), 1, F(1, 3)]; print(sorted(xs), max(xs), min(F(3, 2), 2), max(xs, key=lambda x: -x))",
    "xs = [(F(1, 2), 'a'), (F(1, 3), 'b')]; xs.sort(); print(xs, min([], default=0))",
    "z = F(0); print(1 if z else 2, not z, bool(z), z or 5, any([z]), all([F(1), z]), [x for x in [z] if x])",
    "x = F(1)\nwhile x:\n x -= F(1, "
    "4)\nif x or F(0):\n print('wrong')\nprint(x, list(filter(None, [x, F(2)])))",
    "print(F(math.pi).limit_denominator(1000), F(0.1).limit_denominator(), F(-0.7071).limit_denominator(9))",
    "import fractions, itertools\nfrom fractions import *\nprint(fractions.Fraction(1, 2) + Fraction(1, 2))",
]


@pytest.mark.parametrize("body", FRACTION_PROGRAMS, ids=range(len(FRACTION_PROGRAMS)))
async def test_fractions_match_cpython(sandbox, body):
    program = f"import math\nfrom fractions import Fraction as F\n{body}"
    with contextlib.redirect_stdout(io.StringIO()) as expected:
        exec(program, {})
    assert await sandbox.execute(program) == Execution(expected.getvalue().strip())


async def test_concurrent_programs_fail_independently(tmp_path, monkeypatch):
    existing, new = tmp_path / "existing.txt", tmp_path / "new.txt"
    existing.write_text("private")
    monkeypatch.setenv("SANDBOX_TEST", "private")
    expected_errors = {
        "while True: pass": "TimeoutError",
        "while True:\n try:\n  while True: pass\n except BaseException: pass": "TimeoutError",
        "[0] * 10**10": "MemoryError",
        "xs = []\nwhile True: xs.append([0] * 10**6)": "Error",
        "9**9**9": "MemoryError",
        "x = 7**30_000_000": "worker",
        f"print(open({str(existing)!r}).read())": "PermissionError",
        f"open({str(new)!r}, 'w').write('x')": "PermissionError",
        "import os\nprint(os.getenv('SANDBOX_TEST'))": "Error",
        "import socket": "ModuleNotFoundError",
        "def f(): return f()\nf()": "RecursionError",
        "while True: print('x' * 1000)": "MemoryError",
        "import time\ntime.sleep(100)": "TimeoutError",
    }
    valid = [f"{n} * 2" for n in range(50 - len(expected_errors))]
    sandbox = MontySandbox(timeout_seconds=0.5)
    try:
        executions = await asyncio.gather(*map(sandbox.execute, [*expected_errors, *valid]))
        assert await sandbox.execute("'next'") == Execution("next")
    finally:
        await sandbox.close()
    for (program, error), execution in zip(expected_errors.items(), executions, strict=False):
        assert error in (execution.error or ""), program
        assert "private" not in execution.output
        assert len(execution.output) <= 2**16
    assert executions[len(expected_errors) :] == [Execution(str(n * 2)) for n in range(len(valid))]
    assert existing.read_text() == "private"
    assert not new.exists()


async def test_killed_worker_fails_only_its_program(sandbox):
    existing_children = set(psutil.Process().children())
    await sandbox.execute("1")
    [worker] = set(psutil.Process().children()) - existing_children
    idle_cpu_seconds = sum(worker.cpu_times())
    infinite_loop = asyncio.create_task(sandbox.execute("while True: pass"))
    await wait_until(lambda: sum(worker.cpu_times()) > idle_cpu_seconds + 0.03)
    valid = asyncio.gather(*(sandbox.execute(f"{n} * 2") for n in range(49)))
    worker.kill()
    assert "worker crashed" in (await infinite_loop).error
    assert await valid == [Execution(str(n * 2)) for n in range(49)]
    await sandbox.close()
    assert set(psutil.Process().children()) <= existing_children


async def test_cancelled_programs_free_their_workers(sandbox):
    await sandbox.execute("1")
    tasks = [asyncio.create_task(sandbox.execute("while True: pass")) for _ in range(6)]
    await asyncio.sleep(0.1)
    for task in tasks:
        task.cancel()
    await asyncio.wait(tasks)
    assert all(task.cancelled() for task in tasks)
    assert await sandbox.execute("2") == Execution("2")
