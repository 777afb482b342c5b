"""The benchmark scripts import, are documented, and replay their journals."""

import importlib
import re
from pathlib import Path

import pytest

import antmoot
from antmoot.core.errors import FatalError
from benchmarks.accuracy.auto_check import STRATEGIES, generate_riddle
from benchmarks.support.models import forbid_live_calls
from benchmarks.support.paths import JOURNAL_MODEL, JOURNALS

ROOT = Path(__file__).parents[1]
RIDDLES = ROOT / "benchmarks/journals/riddles.jsonl.gz"
MODULES = sorted(
    ".".join(path.relative_to(ROOT).with_suffix("").parts)
    for pattern in ("benchmarks/*/*.py", "scripts/*.py")
    for path in ROOT.glob(pattern)
)
# The third-party module that a script imports at load time, and its extra.
OPTIONAL_IMPORTS = {
    "benchmarks.accuracy.quantisation": ("llama_cpp", "local"),
    "benchmarks.speed.token_overhead": ("llama_cpp", "local"),
    "benchmarks.speed.cluster": ("ray", "ray"),
    "scripts.screenshot": ("playwright", "browser"),
}


@pytest.fixture(autouse=True)
def disable_live_calls(monkeypatch):
    monkeypatch.delenv("LIVE_CALLS", raising=False)


@pytest.mark.parametrize("name", MODULES)
def test_script_imports(name):
    if name in OPTIONAL_IMPORTS:
        dependency, extra = OPTIONAL_IMPORTS[name]
        pytest.importorskip(dependency, reason=f"needs the [{extra}] extra")
    assert importlib.import_module(name).__doc__


def test_readme_lists_every_script_and_journal():
    readme = (ROOT / "benchmarks/README.md").read_text("utf-8")
    scripts = {name.removeprefix("benchmarks.") for name in MODULES if name.startswith("benchmarks.")}
    expected = {name for name in scripts if not name.startswith("support.")} - {"speed.peer_client"}
    assert set(re.findall(r"`((?:accuracy|speed|scaling)\.\w+)", readme)) == expected
    assert set(re.findall(r"`(\w+\.jsonl\.gz)`", readme)) == {path.name for path in JOURNALS}


def test_results_page_commands_name_existing_scripts():
    names = re.findall(r"python -m (benchmarks[\w.]+)", (ROOT / "docs/results.md").read_text("utf-8"))
    assert names
    assert set(names) <= set(MODULES)


def test_riddle_journal_replays_without_a_model():
    with forbid_live_calls():
        results = [
            antmoot.solve(
                question, STRATEGIES["Independent samples"], model=JOURNAL_MODEL, check=check, replay=RIDDLES
            )
            for question, check in map(generate_riddle, range(5))
        ]
    assert all(result.verified and all(call.replayed for call in result.trace.calls) for result in results)


def test_unrecorded_call_is_refused():
    with forbid_live_calls(), pytest.raises(FatalError, match="LIVE_CALLS=1"):
        antmoot.solve("What is 2 + 2?", "cot", model=JOURNAL_MODEL)
