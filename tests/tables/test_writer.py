import csv
import errno
import json
from datetime import datetime
from decimal import Decimal

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from antmoot.core.errors import AntmootError
from antmoot.tables import open_table, parquet, sample, write_table


def write_answers(path, *answers):
    return write_table(open_table(path), ({"answer": answer} for answer in answers), path.parent / "out")


def read_csv_rows(path, **dialect):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.reader(file, **dialect))


def test_csv_preserves_separator_bom_header_and_values(tmp_path):
    header = ["question", "ANSWER", "", "", "note", "note", "antmoot_answer"]
    cells = ["Two\r\nlines?", "070", "yes", "12345678901234567890.10", "1/2/24", "=A1", " x "]
    with (tmp_path / "q.csv").open("w", encoding="utf-8-sig", newline="") as file:
        csv.writer(file, delimiter=";").writerows([header, cells])
    path = write_answers(tmp_path / "q.csv", "70")
    assert read_csv_rows(path, delimiter=";") == [[*header, "antmoot_answer_2"], [*cells, "70"]]
    assert path.read_bytes().startswith(b"\xef\xbb\xbf")


@settings(derandomize=True, max_examples=40, deadline=None, database=None)
@given(
    notes=st.lists(st.text(',;\t"\r\n a0é\u2028'), min_size=1, max_size=4), separator=st.sampled_from(",;\t")
)
def test_csv_round_trips_any_cell(tmp_path_factory, notes, separator):
    path = tmp_path_factory.mktemp("csv") / "q.csv"
    rows = [["note", "question"], *([note, "Why?"] for note in notes)]
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file, delimiter=separator).writerows(rows)
    assert [row[:2] for row in read_csv_rows(write_answers(path, *notes), delimiter=separator)] == rows


def test_csv_escapes_formulas(tmp_path):
    replies = ["=1+1", "+cmd|x", "-x", "@SUM(A1)", "\t=1", "-12.5", "-1/3", -2, None]
    (tmp_path / "q.txt").write_text("=2+2, right?\n" * len(replies))
    rows = read_csv_rows(write_answers(tmp_path / "q.txt", *replies))[1:]
    assert [row[1] for row in rows] == [*(f"'{reply}" for reply in replies[:5]), "-12.5", "-1/3", "-2", ""]
    assert rows[0][0] == "'=2+2, right?"


@pytest.mark.parametrize(("suffix", "template"), [(".jsonl", "{}\n"), (".json", "[\n{}\n]\n")])
def test_json_preserves_types_and_digits(tmp_path, suffix, template):
    cells = (
        '"question": "é", "n": [1.10, 0.12345678901234567890123, 7.0, 10000000000000000000001], "ok": true'
    )
    path = (tmp_path / "q").with_suffix(suffix)
    path.write_text(template.format("{" + cells + "}"), encoding="utf-8")
    written = write_answers(path, "=\ud800").read_text(encoding="utf-8")
    assert written == template.format("{" + cells + ', "answer": "=\\ud800"}')


def test_xlsx_preserves_types_and_formats_and_escapes_formulas(tmp_path):
    header = ["question", "gold", None, "x", "x", 2024]
    cells = ["Share?", 0.25, "070", datetime(2024, 3, 1, 9, 30), True, 70]
    workbook = openpyxl.Workbook()
    workbook.active.append(header)
    workbook.active.append(cells)
    workbook.active.append(["Next?", 1, None, None, None, None, "past the header"])
    workbook.active["B2"].number_format = "0%"
    workbook.active["F2"].number_format = "000"
    workbook.save(tmp_path / "q.xlsx")
    assert [row.gold for row in open_table(tmp_path / "q.xlsx")] == ["25%", "1"]

    path = write_answers(tmp_path / "q.xlsx", "=HYPERLINK(A1)\x1b_x0041_", 0.1 + 0.2)
    worksheet = openpyxl.load_workbook(path).active
    names, first, second = map(list, worksheet.values)
    assert (names, first[:6]) == ([*header, None, "answer"], cells)
    assert second[-2:] == ["past the header", 0.1 + 0.2]
    assert (worksheet["B2"].number_format, worksheet["F2"].number_format, worksheet["H2"].data_type) == (
        "0%",
        "000",
        "s",
    )
    assert next(iter(open_table(path))).cells["answer"].startswith("=HYPERLINK(A1)\x1b")


def test_parquet_preserves_schema_after_sampling(tmp_path, monkeypatch):
    monkeypatch.setattr(parquet, "BATCH_ROWS", 3)
    numbers = [None if number == 4 else number for number in range(10)]
    original = pa.table(
        {
            "question": [None if number is None else f"q{number}" for number in numbers],
            "at": pa.array(numbers, pa.timestamp("ns")),
            "day": pa.array([number and number * 86_400_000 for number in numbers], pa.date64()),
            "price": pa.array([number and Decimal(number) for number in numbers], pa.decimal128(30, 2)),
        }
    )
    pq.write_table(original, tmp_path / "q.parquet")
    table = sample(open_table(tmp_path / "q.parquet"), 6, 0)
    (tmp_path / "q.parquet").unlink()
    added = [
        {"answer": row.question.text, "cost": cost}
        for row, cost in zip(table, [None, 1, 0.5] * 2, strict=True)
    ]
    result = pq.read_table(write_table(table, added, tmp_path))
    original = original.set_column(2, "day", original["day"].cast(pa.date32()))
    assert result.select([0, 1, 2, 3]) == original.take([int(row.question.text[1:]) for row in table])
    assert result["answer"] == result["question"]
    assert result["cost"].to_pylist() == [None, 1.0, 0.5] * 2


def test_source_edit_does_not_affect_output(tmp_path):
    (tmp_path / "q.txt").write_text("a\nb\n")
    table = open_table(tmp_path / "q.txt")
    (tmp_path / "q.txt").write_text("new\na\nb\n")
    assert read_csv_rows(write_table(table, [{"answer": 1}, {"error": "x"}], tmp_path)) == [
        ["question", "answer", "error"],
        ["a", "1", ""],
        ["b", "", "x"],
    ]


def test_input_file_is_not_overwritten(tmp_path):
    source = tmp_path / "answers.csv"
    source.write_text("question\na\n")
    assert write_table(open_table(source), [{"answer": 1}], tmp_path).name == "antmoot_answers.csv"
    assert source.read_text() == "question\na\n"


def test_write_failure_preserves_previous_output(tmp_path, monkeypatch):
    def raise_disk_full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    table = open_table(["a"])
    path = write_table(table, [{"answer": "old"}], tmp_path)
    monkeypatch.setattr("os.fsync", raise_disk_full)
    with pytest.raises(AntmootError, match="No space left"):
        write_table(table, [{"answer": "new"}], tmp_path)
    assert list(tmp_path.iterdir()) == [path]
    assert json.loads(path.read_text()) == {"question": "a", "answer": "old"}
