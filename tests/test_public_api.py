"""The public API. Removing or moving a name here breaks users, and needs an upgrade step in the changelog."""

import ast
import importlib
import inspect
from collections import Counter
from pathlib import Path

import pytest

import antmoot

TOP_LEVEL_NAMES = """
    solve run evaluate sweep load_results train_gate
    Engine Config Budget Columns Expert Wish
    Question Message Tool ToolCall Result Usage
    Strategy Run Solution Model Request Reply
    AntmootError InputError ModelError
    ACO Adaptive Auto BoT CoT Debate FoT GoT MoA MoT SC ToT XoT
"""
NAMES_BY_MODULE = {
    "antmoot": TOP_LEVEL_NAMES,
    "antmoot.answers": "recognise read_answer states_answer tally vote unanimous is_correct is_gradable"
    " exact_match token_f1 get_output_type resolve_keys",
    "antmoot.evaluation.benchmarks": "open_benchmark",
    "antmoot.evaluation.comparison": "compare",
    "antmoot.evaluation.outcomes": "Outcome",
    "antmoot.reasoning.attempts": "attempt read",
    "antmoot.reasoning.prompts": "opening",
    "antmoot.report": "write_reports",
    "antmoot.report.viewer": "result_page",
    "antmoot.tables": "open_table sample split write_table",
    "antmoot.training.adapters.expert": "train_expert",
    "antmoot.training.adapters.irpo": "train_irpo",
    "antmoot.training.xot": "train_xot",
}


def test_package_exports_exactly_the_listed_names():
    assert sorted(antmoot.__all__) == sorted(TOP_LEVEL_NAMES.split())


@pytest.mark.parametrize("module_name", NAMES_BY_MODULE)
def test_public_names_exist_and_document_their_arguments(module_name):
    if ".adapters" in module_name:
        pytest.importorskip("trl", reason="needs the [train] extra")
    module = importlib.import_module(module_name)
    for name in NAMES_BY_MODULE[module_name].split():
        member = getattr(module, name)
        assert member.__doc__, name
        if inspect.isfunction(member):
            assert "Args:" in member.__doc__, name


def test_no_class_name_is_defined_twice():
    modules = (ast.parse(path.read_bytes()) for path in Path(antmoot.__file__).parent.rglob("*.py"))
    counts = Counter(
        node.name for module in modules for node in module.body if isinstance(node, ast.ClassDef)
    )
    assert [name for name, count in counts.items() if count > 1] == []
