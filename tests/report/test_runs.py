import pytest

import antmoot
from antmoot.core.result import STOP_DESCRIPTIONS
from antmoot.report import pages
from antmoot.report.writer import ensure_page
from tests.support.scripted import ScriptedModel

ROWS = [{"question": f"How many legs have {count} ants?", "answer": str(6 * count)} for count in (1, 2, 3)]


@pytest.fixture
def run_evaluation(tmp_path):
    model = ScriptedModel(lambda _: "Answer: 12")
    return lambda: antmoot.evaluate(ROWS, ["cot", "sc"], model=model, out=tmp_path / "run").report


def test_report_row_opens_its_trace(open_file, run_evaluation):
    page = open_file(run_evaluation(), ".question")
    page.locator(".question > summary").nth(1).click()
    page.get_by_role("button", name="Show the search").nth(1).click()
    assert page.locator("#search h1").text_content() == ROWS[1]["question"]
    assert page.locator("#place").text_content() == "Question 2: right, gold answer 12"
    assert page.locator(".box").count() == 8
    page.locator(".box").first.click()
    page.keyboard.press("Escape")
    assert (page.locator(".inspector").is_visible(), page.locator("#search").is_visible()) == (False, True)
    page.get_by_role("button", name="Questions").click()
    assert page.locator(".open:focus").is_visible()


def test_report_shows_view_command_beyond_trace_limit(open_file, run_evaluation, monkeypatch):
    monkeypatch.setattr(pages, "MAX_TRACE_BYTES", 1)
    report = run_evaluation()
    page = open_file(report, ".question")
    page.locator(".question > summary").last.click()
    assert page.locator(".attempt code").first.text_content() == "antmoot view DIRECTORY --rows 2:3"
    assert page.locator(".open").count() == 0

    page = open_file(ensure_page(report.parent, slice(2, 3)), ".question")
    page.locator(".question > summary").click()
    page.locator(".open").click()
    assert page.locator("#search h1").text_content() == ROWS[2]["question"]


def test_report_marks_withheld_answer(open_file, tmp_path):
    withholding_strategy = antmoot.Auto(min_confidence=1, attempts=1)
    report = antmoot.evaluate(
        ROWS, [withholding_strategy], model=ScriptedModel(lambda _: "Answer: 12"), out=tmp_path / "run"
    )
    page = open_file(report.report, ".question")
    page.locator(".question > summary").first.click()
    assert page.locator(".attempt .line i").text_content() == "withheld"
    assert "too unsure" in page.locator(".attempt .note").text_content()


def test_listing_does_not_mark_ungraded_answers_wrong(open_file, tmp_path):
    questions = [row["question"] for row in ROWS]
    antmoot.run(questions, "cot", model=ScriptedModel(lambda _: "Answer: 12"), out=tmp_path / "run")
    page = open_file(ensure_page(tmp_path / "run"), ".question")
    assert page.locator(".signs").all_text_contents() == ["○"] * 3


def test_report_names_columns_and_survives_back(open_file, run_evaluation):
    page = open_file(run_evaluation(), ".question")
    assert page.locator("#columns > *").all_text_contents() == ["cot", "sc"]
    page.locator(".question > summary").first.click()
    assert STOP_DESCRIPTIONS["finished"] in page.locator(".facts").first.text_content()
    page.locator(".open").first.click()
    page.locator("#search h1").wait_for()
    page.go_back()
    page.locator("#search").wait_for(state="hidden")
    assert page.locator(".question").count() == len(ROWS)
