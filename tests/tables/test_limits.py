"""Limits on the width and nesting of a row."""

import json

import openpyxl
import pytest

from antmoot.core.errors import InputError
from antmoot.tables import open_table, write_table
from antmoot.tables.limits import MAX_COLUMNS, MAX_DEPTH, MAX_VALUES


def make_nested_json(depth):
    return '{"question": "Why?", "more": ' + '{"a": ' * (depth - 1) + "1" + "}" * depth


def make_wide_csv(column_count):
    return "question" + "," * (column_count - 1) + "\nWhy?"


def open_content(directory, name, content):
    (directory / name).write_text(content)
    return open_table(directory / name)


def test_row_at_max_depth_round_trips(tmp_path):
    output_path = write_table(
        open_content(tmp_path, "q.jsonl", make_nested_json(MAX_DEPTH)), [{"new": 7}], tmp_path
    )
    assert json.loads(output_path.read_text()) == json.loads(make_nested_json(MAX_DEPTH)) | {"new": 7}


def test_row_at_max_width_is_read(tmp_path):
    assert len(open_content(tmp_path, "q.csv", make_wide_csv(MAX_COLUMNS)).columns) == MAX_COLUMNS


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("q.jsonl", make_nested_json(MAX_DEPTH + 1), "line 1 is nested more than 100 deep"),
        ("q.jsonl", make_nested_json(100_000), "line 1 is nested more than 100 deep"),
        ("q.jsonl", json.dumps({"question": [0] * MAX_VALUES}), "line 1 holds more than 1,000,000 values"),
        ("q.jsonl", json.dumps(dict.fromkeys(range(MAX_COLUMNS + 1))), "line 1 has more than 16,384 columns"),
        ("q.csv", make_wide_csv(MAX_COLUMNS + 1), "the header has more than 16,384 columns"),
    ],
    ids=range(5),
)
def test_row_over_a_limit_is_rejected(tmp_path, name, content, message):
    with pytest.raises(InputError, match=message):
        open_content(tmp_path, name, content)


def test_cyclic_row_is_rejected():
    cyclic_list = []
    cyclic_list += [cyclic_list, cyclic_list]
    with pytest.raises(InputError, match=r"row 1 .* the limit"):
        open_table([{"question": "Why?", "more": cyclic_list}])


@pytest.mark.parametrize("cell", ["{(1, 2): 3}", f"[0x{'f' * 5000}]", "[" * 500 + "]" * 500], ids=range(3))
def test_invalid_container_literal_stays_text(cell):
    [row] = open_table([{"question": "Why?", "context": cell}])
    assert row.question.context == (cell,)


def test_tab_is_escaped_in_error_message(tmp_path):
    with pytest.raises(InputError, match=r"line 2: .*'\\t' expected"):
        open_content(tmp_path, "q.tsv", 'question\tanswer\n"Two\nlines" long\t3\n')


def test_distant_cell_does_not_widen_a_workbook(tmp_path):
    workbook = openpyxl.Workbook()
    for row in [["question", None, "answer"], *([f"q{index}", None, index] for index in range(50))]:
        workbook.active.append(row)
    workbook.active["XFD2"] = "note"
    workbook.save(tmp_path / "q.xlsx")
    output_path = write_table(open_table(tmp_path / "q.xlsx"), [{"new": 7}] * 50, tmp_path)
    rows = list(openpyxl.load_workbook(output_path).active.values)
    assert rows[:2] == [("question", None, "answer", None, "new"), ("q0", None, 0, "note", 7)]
