"""The viewer's tallies, records, tool calls, scores and formulas."""

import pytest

from antmoot import Question, Reply, Usage
from antmoot.core.question import Tool, ToolCall
from antmoot.report.writer import save_result
from tests.support.sample_results import HOSTILE, get_notes, make_result
from tests.support.scripted import reply_in_sequence

CLIPPED_FRACTIONS = """all => all.filter(node => {
    const inner = node.getBoundingClientRect();
    return [".formula", ".chip", ".words"].some(selector => {
        const outer = node.closest(selector)?.getBoundingClientRect();
        return outer && (inner.top < outer.top - 1 || inner.bottom > outer.bottom + 1);
    });
}).length"""


@pytest.fixture
def open_viewer(open_file, tmp_path):
    return lambda result: open_file(save_result(result, tmp_path / "result.html"), ".summary")


def get_texts(page, selector):
    return page.locator(selector).all_text_contents()


def test_viewer_shows_tally_and_unit_of_sc(open_viewer):
    script = reply_in_sequence("Answer: 5 g", "Answer: 5 mg")
    page = open_viewer(make_result("sc", script, "How much is half of 10 mg?"))
    assert get_texts(page, ".final") == ["5 mg"]
    assert get_texts(page, ".votes li") == ["5 mg88%", "5 g13%"]


@pytest.mark.parametrize("strategy", ["sc", "mot"])
def test_viewer_shows_every_scored_ballot(open_viewer, strategy):
    result = make_result(strategy, verifier=lambda _, text: 0.9 if "40" in text else 0.2)
    ballots = get_notes(result, "vote")[-1]["ballots"]
    page = open_viewer(result)
    assert sorted(get_texts(page, ".ballot")) == sorted(f"{ballot['score']:.0%}" for ballot in ballots)
    assert get_texts(page, ".votes .chip")[0] == result.answer
    page.locator(".ballot").first.click()
    assert "Verifier score" in page.locator(".inspector").text_content()


def test_viewer_shows_fields_with_confidence_and_exact_numbers(open_viewer):
    records = [f'{{"id": 12345678901234567890, "a/b": {{"note": "{note}"}}}}' for note in ("x", "$y$ **z**")]
    result = make_result("sc", reply_in_sequence(*records), Question("Extract.", kind="json"), samples=3)
    result = result.model_copy(update={"field_confidence": {"/id": 0.75, "/a~1b/note": 0.5}})
    page = open_viewer(result)
    assert get_texts(page, ".record tbody :is(th, td)") == [
        *("id", "12345678901234567890", "75%"),
        *("a~1b/note", '"$y$ **z**"', "50%"),
    ]


def test_viewer_shows_tool_call_arguments_as_text(open_viewer):
    call = ToolCall(HOSTILE, '{"city": "<img src=x>"}')
    question = Question("Is it raining?", tools=[Tool(HOSTILE)])
    page = open_viewer(make_result("sc", lambda _: Reply("", Usage(calls=1), tool_calls=(call,)), question))
    page.locator(".box").first.click()
    assert get_texts(page, ".tool h3") == [HOSTILE] * 2
    assert get_texts(page, ".tool td") == ['"<img src=x>"'] * 2
    assert page.locator("img").count() == 0


def test_viewer_shows_reward_of_each_step(open_viewer):
    result = make_result("cot")
    result.trace.calls[0] = result.trace.calls[0].model_copy(
        update={"purpose": "reward", "text": "[0.9, 0.25]"}
    )
    page = open_viewer(result)
    assert get_texts(page, ".box .words") == ["Step 2 · 25%"]
    page.locator(".box").click()
    assert get_texts(page, ".shares li") == ["Step 190%", "Step 225%"]


def test_viewer_reports_agreement_after_debate(open_viewer):
    page = open_viewer(make_result("mot", verifier="judge").model_copy(update={"stop": "unanimous"}))
    assert get_texts(page, ".stop") == ["Stopped: the answers agreed after debate."]


@pytest.mark.parametrize(
    ("answer", "exponent"), [("x^12", "12"), ("2^10", "10"), ("10^-3", "−3"), ("e^(2x)", "2x")]
)
def test_formula_raises_whole_exponent(open_viewer, answer, exponent):
    page = open_viewer(make_result("cot").model_copy(update={"answer": answer}))
    assert page.locator(".final msup > :last-child").text_content() == exponent


def test_formula_keeps_text_after_percent_sign(open_viewer):
    page = open_viewer(make_result("cot", question=r"What is $17% \times 240 + 5\%$?"))
    assert page.locator("h1 math").text_content() == "17%×240+5%"


def test_tall_fraction_is_not_clipped(open_viewer):
    fraction = r"\dfrac{\frac{1}{2} + x^2}{\frac{3}{4}}"
    result = make_result(
        "sc", lambda _: f"So ${fraction}$ it is.\nAnswer: {fraction}", "Simplify $x^2$.", samples=2
    )
    page = open_viewer(result)
    for selector in (".words math", ".chip mfrac", ".final mfrac"):
        page.locator(selector).first.wait_for()
    assert page.locator("mfrac").evaluate_all(CLIPPED_FRACTIONS) == 0
