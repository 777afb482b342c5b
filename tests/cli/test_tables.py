import pytest

from antmoot.cli.tables import print_comparison
from antmoot.report.table import build_sections
from tests.support.outcomes import PRICE, make_comparison, make_outcomes


@pytest.mark.parametrize("width", [40, 80, 160])
def test_print_comparison_does_not_truncate_numbers(width, monkeypatch, capsys):
    monkeypatch.setenv("COLUMNS", str(width))
    comparison = make_comparison(
        {
            "cot": make_outcomes("10!1", price=PRICE, exact_match=1, f1=0.5),
            "mot[rounds=2,experts=12,temperature=0.75]": make_outcomes("111", calls=123_456, price=PRICE),
        }
    )
    print_comparison(comparison)
    output = capsys.readouterr().out
    assert max(map(len, output.splitlines())) <= width
    for columns in build_sections(comparison).values():
        for column in columns:
            assert all(text in output for text in [column.heading, *column.cells])
    assert "12,345,600" in output
    assert comparison.verdict.headline in output
    assert "…" not in output


def test_print_comparison_prints_names_literally(capsys):
    names = ["sc[samples=4]", "[/bold]:ant:", "a\x1b[2Jb"]
    print_comparison(
        make_comparison({name: make_outcomes("10") for name in names}, title="[red]\x1b]0;x\x07")
    )
    output = capsys.readouterr().out
    assert "\x1b" not in output
    assert output.startswith("[red]")
    for name in ["sc[samples=4]", "[/bold]:ant:", r"a\x1b[2Jb"]:
        assert any(line.startswith(f"{name} ") and "50.0%" in line for line in output.splitlines())
