import asyncio
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from antmoot.answers import read_answer, symbolic
from antmoot.core.question import Question

EQUIVALENCE_CLASSES = [
    ["x^2+6x+9", "(x+3)^2", "x² + 6x + 9", "(x + 3)**2", "y = (3+x)(x+3)"],
    [
        r"2\sqrt{3}",
        r"\sqrt{12}",
        "2√3",
        "2*sqrt(3)",
        r"\frac{6}{\sqrt3}",
        r"2\sqrt3 \approx 3.46",
    ],
    [r"2\sqrt3\text{ cm}", r"\sqrt{12} cm", r"2\sqrt3\,\text{centimeters}"],
    [r"2\sqrt3\text{ km}"],
    ["1024", "2^{10}", r"\sqrt{2^{20}}", r"\binom{5}{2}+1014"],
    ["0", r"\sin^2 x + \cos^2 x - 1", r"e^{i\pi}+1"],
    ["1/2", r"\sin 30^\circ", r"\log_4 2"],
    [r"\frac{\pi}{2}", "π/2", r"0.5\pi", "pi/2"],
    ["2i", "(1+i)^2"],
    ["1, -2", r"\{-2, 1\}", "x = 1 or x = -2", r"-2 \text{ and } 1", r"1}$ and $\boxed{-2"],
    [r"1 \pm \sqrt{19}", r"1-\sqrt{19}, 1+\sqrt{19}"],
    [r"\left( 3, \frac12 \right)", "(3,0.5)", r"\begin{pmatrix} 3 \\ 1/2 \end{pmatrix}", "(x, y) = (3, 1/2)"],
    ["(0.5, 3)"],
    [r"(-\infty, 2) \cup [3, \infty)", "[3, ∞) ∪ (-∞, 2)", r"x \in (-\infty,2)\cup[3,+\infty)"],
    ["5x - 7y + 4 = 0", "14y = 10x + 8"],
    ["x > 3", "6 < 2x"],
    ["x < 3"],
    [r"x \le 3", "x <= 3"],
    ["x = 1, y = 2", "y = 2, x = 1"],
    ["x = 2, y = 1"],
    ["|x|", r"\sqrt{x^2}"],
    ["x"],
    ["3R^2"],
    ["3r^2"],
    ["2^{200}"],
    ["2^{200}+1"],
    ["e^{-200}"],
    ["e^{-201}"],
    [r"\pi"],
    ["3.14159265358979"],
    ["9^{9^{9^9}}", "9^{ 9^{9^9} }"],
    ["(10^{9})!"],
]


async def compute_key(latex, question="What is it?"):
    return (await read_answer(f"So it is $\\boxed{{{latex}}}$.", Question(question, kind="math"))).key


@pytest.mark.parametrize("forms", EQUIVALENCE_CLASSES, ids=[forms[0] for forms in EQUIVALENCE_CLASSES])
async def test_equal_formulas_share_a_key(forms):
    assert {form: await compute_key(form) for form in forms} == dict.fromkeys(
        forms, await compute_key(forms[0])
    )


async def test_unequal_formulas_have_distinct_keys():
    assert len({await compute_key(forms[0]) for forms in EQUIVALENCE_CLASSES}) == len(EQUIVALENCE_CLASSES)


async def test_list_key_is_ordered_when_requested():
    assert await compute_key("1, 2", "Sort them.") != await compute_key("2, 1", "Sort them.")


async def test_plain_numbers_bypass_the_subprocess(monkeypatch):
    monkeypatch.delattr(symbolic, "_get_symbolic_process")
    for latex in (
        "-12",
        "0.5",
        r"\dfrac{6}{16}",
        r"2\frac12",
        "12{,}600",
        r"35\%",
        r"90^\circ",
        r"15\text{ cm}^2",
    ):
        assert (await compute_key(latex)).startswith("number:")


async def test_formula_is_not_executed_as_code(tmp_path):
    await compute_key(f"open('{tmp_path.as_posix()}/ran','w')")
    await symbolic.compute_fingerprint(f"__import__('os').mkdir('{tmp_path.as_posix()}/ran')")
    assert not list(tmp_path.iterdir())


def test_concurrent_event_loops_get_correct_keys():
    with ThreadPoolExecutor(4) as threads:
        keys = list(threads.map(lambda power: asyncio.run(compute_key(f"3^{{{power}}}")), range(12)))
    assert keys == [f"number:{3**power}" for power in range(12)]


async def test_subprocess_is_replaced_after_timeout_without_blocking():
    await compute_key("x + 1")
    old_process = symbolic._get_symbolic_process(os.getpid()).process
    task = asyncio.create_task(compute_key("(" * 60 + "x" + "+1)" * 60))
    iteration_count = 0
    while not task.done():
        iteration_count += 1
        await asyncio.sleep(0.01)
    assert iteration_count > 5
    assert task.result().startswith("latex:")
    assert old_process.poll() is not None
    assert await compute_key("7^3") == "number:343"


@pytest.mark.skipif(sys.platform == "win32", reason="signal 0 is POSIX's way to ask whether a process exists")
def test_script_without_main_guard_runs_once_and_leaks_no_process(tmp_path):
    script = tmp_path / "script.py"
    script.write_text(
        "import asyncio, os\n"
        "from antmoot.answers import symbolic\n"
        "print(asyncio.run(symbolic.compute_fingerprint('2^5')).key)\n"
        "print(symbolic._get_symbolic_process(os.getpid()).process.pid)\n"
    )
    completed = subprocess.run(
        [sys.executable, "-X", "dev", script], capture_output=True, text=True, check=True
    )
    value, pid = completed.stdout.split()
    assert (value, completed.stderr) == ("32", "")
    with pytest.raises(ProcessLookupError):
        os.kill(int(pid), 0)
