import gzip
import json
import uuid
import zipfile

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from antmoot.core.errors import InputError
from antmoot.core.question import Message, Question
from antmoot.tables import Columns, QuestionSource, json_stream, limits, open_table, xlsx

EXPECTED_PAIRS = [("Add 3, then 4; sum?", "7"), ("Half of 5 cafés?", "2.5")]
RECORDS = [{"question": question, "answer": json.loads(answer)} for question, answer in EXPECTED_PAIRS]
CSV = 'question,answer\n"Add 3, then 4; sum?",7\nHalf of 5 cafés?,2.5\n'
JSONL = "".join(json.dumps(record) + "\n" for record in RECORDS)


@pytest.fixture
def open_content(tmp_path):
    def open_content(name, content, **options):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return open_table(path, **{"graded": True, **options})

    return open_content


def get_question_gold_pairs(table):
    return [(row.question.text, row.gold) for row in table]


def write_workbook(path, **worksheets):
    workbook = openpyxl.Workbook()
    workbook.remove(workbook.active)
    for title, rows in worksheets.items():
        worksheet = workbook.create_sheet(title)
        for row in rows:
            worksheet.append(row)
    workbook.save(path)
    return path


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("q.CSV", "\ufeff" + CSV.replace("\n", "\r\n")),
        ("q.csv", CSV.replace("\n", "\r")),
        ("q.csv", "Questions\nExported,today,\n\n" + CSV),
        ("q.csv", "```csv\n" + CSV + "```\n"),
        ("q.csv", CSV.replace("\nHalf", "\n\n , \nquestion,answer\nHalf")),
        ("q.csv", 'Question, Correct Answer\n"Add 3, then 4; sum?", "7"\nHalf of 5\xa0cafés? , 2.5'),
        ("q.csv", 'question;answer\n"Add 3, then 4; sum?";7\nHalf of 5 cafés?;2,5\n'),
        ("q.csv", "sep=~\nquestion~answer\nAdd 3, then 4; sum?~7\nHalf of 5 cafés?~2.5\n"),
        ("q.tsv", "PROBLEM\tgold\nAdd 3, then 4; sum?\t7\nHalf of 5 cafés?\t2,5\n"),
        ("q.txt", "question\tanswer\nAdd 3, then 4; sum?\t7\nHalf of 5 cafés?\t2.5\n"),
        ("q.csv.gz", gzip.compress(CSV.encode())),
        ("q.jsonl", "\ufeff" + JSONL.replace(": 7", ": 7.0") + "\n{}\n"),
        ("q.jsonl.gz", gzip.compress(JSONL.encode())),
        ("q.json", JSONL),
        ("q.json", json.dumps(RECORDS, indent=2)),
        ("q.json", json.dumps({"version": 1, "data": RECORDS})),
    ],
)
def test_format_variants_parse_identically(open_content, name, content):
    table = open_content(name, content)
    assert get_question_gold_pairs(table) == EXPECTED_PAIRS
    assert table.fingerprint == open_content("clean.csv", CSV).fingerprint


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("q.csv", "", "no questions"),
        ("q.csv", "question,answer\n", "no questions"),
        ("q.csv", "question,prompt,answer\na,b,1\n", r"'question', 'prompt'.*--question-column"),
        ("q.csv", "question,answer,gold\na,1,2\n", r"'answer', 'gold'.*--gold-column"),
        ("q.csv", "id,Frage,type\n1,Wer?,text\n2,Wo?,text\n", r"'Frage'.*--question-column"),
        ("q.csv", "Questions\nid,Frage,answer\n1,Wer?,2\n", r"'Frage'.*--question-column"),
        ("q.csv", "question,note\na,b\n", "no gold column"),
        ("q.csv", "question,answer\na,\n", "gold column 'answer' is empty"),
        ("q.csv", "question,answer\nOne, two?,3\n", "line 2 has 3 cells"),
        ("q.csv", 'question,answer\n"open,1\nb,2\n', "line 2: a quoted cell"),
        ("q.csv", "question;answer\na;1,250\n", "decimal mark or a thousands"),
        ("q.csv", "question;answer\na;1,5\nb;2.5\n", "mix decimal commas"),
        ("q.csv", "question,A,B,C,answer\nq,x,y,z,2\n", "from 0 or a position from 1"),
        ("q.csv", "question,A,B,C,answer\nq,x,y,z,E\n", "line 2: .*none of the 3 choices"),
        ("q.csv", "question,choices,answer\nq,['x' 'y'],A\n", "only one choice"),
        ("q.csv", CSV.encode("cp1252"), "--encoding"),
        ("q.csv", CSV.encode("utf-16"), "--encoding"),
        ("q.txt", "abc".encode("utf-16-le"), "--encoding"),
        ("q.csv.gz", gzip.compress(CSV.encode())[:-12], "gzip"),
        ("q.jsonl", JSONL + '{"question": "torn', "line 3 is not valid JSON"),
        ("q.json", json.dumps(RECORDS)[:-1], "not valid JSON"),
        ("q.jsonl", '{"question": "a", "question": "b"}', "appears twice"),
        ("q.jsonl", '{"question": ["a"], "answer": 1}\n' * 2, "line 1: a cell contains a list"),
        ("q.json", "[" * 100_000, "line 1"),
        ("q.json", json.dumps({"train": RECORDS, "test": RECORDS}), "'train', 'test'"),
        ("q.xlsx", CSV, "not an xlsx"),
        ("q.parquet", CSV, "not a readable Parquet"),
        ("q.pdf", CSV, "save it as"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_input_error_is_one_line_with_file_and_cause(open_content, name, content, cause):
    with pytest.raises(InputError, match=cause) as error_info:
        open_content(name, content)
    assert name in str(error_info.value)
    assert "\n" not in str(error_info.value)


def test_missing_file_and_unknown_encoding_are_rejected(open_content, tmp_path):
    with pytest.raises(InputError, match=r"absent\.csv"):
        open_table(tmp_path / "absent.csv")
    with pytest.raises(InputError, match="not a known text encoding"):
        open_content("q.csv", CSV, encoding="hex")


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_explicit_encoding_is_used(open_content, encoding):
    assert (
        get_question_gold_pairs(open_content("q.csv", CSV.encode(encoding), encoding=encoding))
        == EXPECTED_PAIRS
    )


@pytest.mark.parametrize("name", ["q.csv", "q.txt"])
def test_single_column_retains_separators_and_quotes(open_content, name):
    questions = ["Add 1,000, then 2; sum?", "a;b;c", '"Hamlet" is by whom, again?', 'A 5" nail?']
    table = open_content(name, "\n".join(["question"] * (name == "q.csv") + questions), graded=False)
    assert [row.question.text for row in table] == questions


def test_decimal_comma_is_inferred_for_the_column(open_content):
    table = open_content("q.csv", "question;answer\na;1,250\nb;-1.234,5 €\nc;12.000\nd;(1,2)\n")
    assert [row.gold for row in table] == ["1.250", "-1234.5 €", "12000", "(1,2)"]


@pytest.mark.parametrize(
    ("cells", "golds"), [(["(12.5)", "3-", "7"], ["-12.5", "-3", "7"]), (["(1)", "(2)"], ["(1)", "(2)"])]
)
def test_accounting_negatives_require_plain_numbers(cells, golds):
    assert [row.gold for row in open_table({"question": "q", "answer": cell} for cell in cells)] == golds


def test_explicit_columns_override_detection(open_content):
    columns = Columns(question="frage", gold="Lösung", choices="x,y", context="prompt")
    [row] = open_content(
        "q.csv", "Quiz\nFrage,x,y,prompt,Lösung\nWer?,ich,du,Ein Text.,du\n", columns=columns
    )
    assert (row.question, row.gold) == (Question("Wer?", ("ich", "du"), ("Ein Text.",)), "B")


def test_invalid_gold_is_ignored_when_ungraded(open_content):
    assert get_question_gold_pairs(open_content("q.csv", "question,answer,gold\na,1,2\n", graded=False)) == [
        ("a", None)
    ]


def test_row_without_question_is_retained(open_content):
    table = open_content("q.csv", "id,question,answer\n1,,5\n,,\n2,b\n")
    assert [(row.index, row.question.text, row.gold) for row in table] == [(0, "", "5"), (1, "b", None)]


@pytest.mark.parametrize(
    "cells",
    [
        {"choices": {"text": ["red", "green", "blue"], "label": ["1", "2", "3"]}, "answerKey": "2"},
        {"choices": ["red", "green", "blue"], "answer": 1},
        {"options": ["A) red", "B) green", "C) blue"], "answer": "(b)"},
        {"options": "['red', 'green', 'blue']", "answer": "Green"},
        {"options": "red | green | blue", "answer": "B. green"},
        {"A": "red", "B": "green", "C": "blue", "D": "", "answer": "B"},
        {"Option 1": "red", "Option 2": "green", "Option 3": "blue", "answer": "green"},
    ],
)
def test_choice_layouts_parse_identically(cells):
    [row] = open_table([{"question": "Grass?", **cells}], graded=True)
    assert (row.question.choices, row.gold) == (("red", "green", "blue"), "B")


@pytest.mark.parametrize(("keys", "letters"), [(("0", "1"), "AB"), (("1", "3.0"), "AC"), (("2", "30"), "AC")])
def test_numeric_key_format_is_inferred_for_the_column(keys, letters):
    rows = [{"question": "q", "A": "2", "B": "20", "C": "30", "answer": key} for key in keys]
    assert "".join(row.gold for row in open_table(rows, graded=True)) == letters


@pytest.mark.parametrize(
    ("cells", "gold"),
    [
        ({"answer": "2 + 2 = <<2+2=4>>4\n#### 4"}, "4"),
        ({"solution": r"Not \boxed{1} but $\boxed{\frac{1}{2}}$."}, r"\frac{1}{2}"),
        ({"solution": "Long.", "answer": "5", "problem": "q"}, "5"),
        ({"answer": 0.1 + 0.2}, "0.3"),
        ({"answer": 1e21}, "1" + "0" * 21),
        ({"answer": 0, "a": 3, "b": 4}, "0"),
        ({"answer": False}, "false"),
    ],
)
def test_gold_is_the_final_answer(cells, gold):
    assert get_question_gold_pairs(open_table([{"question": "q", **cells}], graded=True)) == [("q", gold)]


def test_workbook_skips_title_and_unrelated_sheet(tmp_path):
    rows = [["Quiz"], [], [None, "Question", "Answer"], *([None, *record.values()] for record in RECORDS)]
    path = write_workbook(tmp_path / "q.xlsx", Notes=[["Read me"]], Data=rows)
    assert get_question_gold_pairs(open_table(path, graded=True)) == EXPECTED_PAIRS


def test_ambiguous_worksheet_requires_a_name(tmp_path):
    path = write_workbook(tmp_path / "q.xlsx", Easy=[["question"], ["a"]], Hard=[["question"], ["b"]])
    with pytest.raises(InputError, match=r"'Easy', 'Hard'.*--sheet"):
        open_table(path)
    with pytest.raises(InputError, match="no sheet is named"):
        open_table(path, sheet="Other")
    assert get_question_gold_pairs(open_table(path, sheet="hard")) == [("b", None)]


def test_formula_without_cached_value_is_rejected(tmp_path):
    path = write_workbook(tmp_path / "q.xlsx", Data=[["question", "answer"], ["a", 1], ["b", "=1+1"]])
    with pytest.raises(InputError, match="row 3: a formula has no saved value"):
        open_table(path, graded=True)


def test_corrupt_or_oversized_workbook_is_rejected(tmp_path, monkeypatch):
    with zipfile.ZipFile(tmp_path / "other.xlsx", "w") as archive:
        archive.writestr("readme", "not a workbook")
    with pytest.raises(InputError, match="not an xlsx"):
        open_table(tmp_path / "other.xlsx")
    monkeypatch.setattr(xlsx, "MAX_UNZIPPED_BYTES", 5)
    with pytest.raises(InputError, match="the limit"):
        open_table(tmp_path / "other.xlsx")


def test_question_source_applies_its_options(tmp_path):
    path = tmp_path / "q.csv"
    path.write_text(CSV, encoding="cp1252")
    source = QuestionSource(str(path), encoding="cp1252")
    assert get_question_gold_pairs(source.open_table(graded=True)) == EXPECTED_PAIRS
    assert (source.path, source.has_default_format) == (path, False)
    assert QuestionSource(["a"], limit=1).has_default_format


@pytest.mark.parametrize("has_arrow_schema", [True, False])
def test_parquet_uuids_and_distant_dates_are_readable(tmp_path, has_arrow_schema):
    identifier = uuid.UUID(int=5)
    columns = {
        "question": ["q"],
        "key": pa.array([identifier.bytes], pa.uuid()),
        "day": pa.array([5_000_000], pa.date32()),
    }
    pq.write_table(pa.table(columns), tmp_path / "q.parquet", store_schema=has_arrow_schema)
    [row] = open_table(tmp_path / "q.parquet")
    assert (row.cells["key"], row.cells["day"]) == (identifier, "+15659-07-15")


def test_parquet_file_is_parsed(tmp_path):
    pq.write_table(pa.Table.from_pylist(RECORDS), tmp_path / "q.parquet")
    assert get_question_gold_pairs(open_table(tmp_path / "q.parquet", graded=True)) == EXPECTED_PAIRS


@pytest.mark.parametrize("chunk_size", range(1, 12))
def test_json_parsing_is_independent_of_chunk_size(open_content, monkeypatch, chunk_size):
    monkeypatch.setattr(json_stream, "CHUNK_CHARACTERS", chunk_size)
    records = [{"question": "😀 \\ \u2028" * n, "answer": -1.5e-7, "more": [True, None]} for n in range(1, 9)]
    assert [row.cells for row in open_content("q.json", json.dumps(records, indent=1))] == records


@pytest.mark.parametrize(("name", "content"), [("q.txt", "x" * 500), ("q.json", f'["{"x" * 500}"]')])
def test_oversized_row_is_rejected(open_content, monkeypatch, name, content):
    monkeypatch.setattr(limits, "MAX_ROW_CHARACTERS", 100)
    monkeypatch.setattr(json_stream, "MAX_ROW_CHARACTERS", 100)
    with pytest.raises(InputError, match="the limit"):
        open_content(name, content, graded=False)


def test_generator_source_supports_concurrent_iteration():
    provided = Question("b", choices=["x", "y"], history=[Message("user", "hi")], kind="choice")
    table = open_table(iter(["a", provided, {"question": "c"}]), kind="text")
    expected = [Question("a", kind="text"), provided, Question("c", kind="text")]
    assert [(first.question, second.question) for first, second in zip(table, table, strict=True)] == [
        (question, question) for question in expected
    ]
    assert [row.cells for row in table] == [{"question": name} for name in "abc"]


def test_mapping_of_columns_is_rejected():
    with pytest.raises(InputError, match="list of rows"):
        open_table({"question": ["a"]})
