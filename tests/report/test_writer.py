import json
from itertools import combinations

import pytest
from markdown_it import MarkdownIt

from antmoot.core.errors import AntmootError
from antmoot.evaluation.comparison import Comparison
from antmoot.report import write_reports
from antmoot.report.chart import CHART_SIZES
from antmoot.report.markdown import render_markdown
from antmoot.report.pages import draw_comparison_charts
from tests.support.outcomes import make_comparison, make_many_outcomes, make_outcomes

STRATEGIES = {"cot": make_outcomes("10!1"), "sc": make_outcomes("111", calls=4), "mot": []}


def read_files(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir()}


@pytest.mark.parametrize("strategies", [STRATEGIES, {"cot": []}, {"cot": make_outcomes("!", calls=0)}])
def test_write_reports_writes_three_files(strategies, tmp_path):
    comparison, directory = make_comparison(strategies), tmp_path / "new"
    streams = {name: iter(rows) for name, rows in strategies.items()}
    assert write_reports(comparison, streams, directory) == directory / "report.html"
    written = read_files(directory)
    assert sorted(written) == ["comparison.json", "comparison.md", "report.html"]
    assert json.loads(written["comparison.json"])["version"] == 1
    assert Comparison.model_validate_json(written["comparison.json"]) == comparison


def test_write_reports_keeps_previous_files_on_failure(tmp_path):
    write_reports(make_comparison(STRATEGIES), STRATEGIES, tmp_path)
    before = read_files(tmp_path)

    def fail_midway():
        yield from STRATEGIES["cot"][:2]
        raise OSError(28, "No space left on device")

    with pytest.raises(AntmootError, match="No space left"):
        write_reports(
            make_comparison(STRATEGIES, title="later"), STRATEGIES | {"cot": fail_midway()}, tmp_path
        )
    assert read_files(tmp_path) == before


@pytest.mark.parametrize(
    ("rows", "expected_message"), [([], "was given 0"), (STRATEGIES["cot"][::-1], "row order")]
)
def test_write_reports_rejects_exhausted_or_unordered_outcomes(rows, expected_message, tmp_path):
    with pytest.raises(ValueError, match=expected_message):
        write_reports(make_comparison(STRATEGIES), STRATEGIES | {"cot": rows}, tmp_path)


@pytest.mark.parametrize(
    "text",
    [
        "<img src=x> [a](b) ![c](d)",
        "a|b \\| `c` **d** _e_ ~~f~~ &amp;",
        "- item",
        "1. item",
        "# top #",
        "> quote",
    ],
)
def test_markdown_renders_text_literally(text):
    strategies = {"sc": make_outcomes("0" * 20, calls=2), text: make_outcomes("1" * 20)}
    source = render_markdown(make_comparison(strategies, title=f"{text}\n\n{text}", models=[text]))
    tokens = MarkdownIt().enable(["table", "strikethrough"]).parse(source)
    inline = [child for token in tokens for child in token.children or () if child.content or child.tag]
    assert [child.type for child in inline if child.type != "text"] == ["strong_open", "strong_close"]
    texts = [child.content for child in inline]
    assert {f"{text} {text}", f"20 questions, {text}", f"{text} pays."} <= set(texts)
    assert texts.count(text) == 2
    assert texts[-1].startswith(f"{text} beats sc")


def test_markdown_escapes_bare_links():
    source = render_markdown(make_comparison(STRATEGIES, title="https://a.example www.a.example"))
    assert source.startswith(r"# https\://a.example www\.a.example")


@pytest.mark.parametrize("size", CHART_SIZES)
@pytest.mark.parametrize(
    "strategies",
    [
        make_many_outcomes(40),
        {f"mot[rounds=2,experts=12,temperature={n}]": make_outcomes("11") for n in range(20)},
    ],
)
def test_chart_labels_do_not_overlap(strategies, size):
    chart = draw_comparison_charts(make_comparison(strategies))[size]
    boxes = [label.box for label in chart.labels]
    assert len({label.text for label in chart.labels}) == len(strategies)
    assert not any(first.overlaps(second) for first, second in combinations(boxes, 2))
    assert all(box.get_distance(marker.center) > 5 for box in boxes for marker in chart.markers)
    assert all(box.left >= 0 and box.right <= chart.width and box.bottom <= chart.height for box in boxes)


def test_chart_aligns_points_with_ticks_and_connects_sweeps():
    strategies = {
        f"sc[samples={n}]": make_outcomes(marks, calls=n) for n, marks in [(10, "11110"), (1, "11100")]
    }
    chart = draw_comparison_charts(make_comparison(strategies | {"tot": make_outcomes("10000", calls=5)}))[
        "wide"
    ]
    tick_positions = {text: position for position, text in chart.x_ticks + chart.y_ticks}
    low_cost, high_cost = (
        (tick_positions["100"], tick_positions["60%"]),
        (tick_positions["1,000"], tick_positions["80%"]),
    )
    assert chart.solid_lines == [[low_cost, high_cost]]
    assert chart.dashed_line == [low_cost, (high_cost[0], low_cost[1]), high_cost]


def test_write_reports_replaces_lone_surrogates(tmp_path):
    strategies = {"cot": make_outcomes("1", question="\ud83d", reasoning="\ud83d")}
    page = write_reports(make_comparison(strategies, title="caf\udce9.csv"), strategies, tmp_path)
    assert "caf?.csv" in page.read_text(encoding="utf-8")
