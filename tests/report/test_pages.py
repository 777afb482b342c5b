from itertools import combinations

import pytest

from antmoot.report import write_reports
from antmoot.report.label_layout import Box
from tests.support.outcomes import make_comparison, make_many_outcomes, make_outcomes
from tests.support.sample_results import HOSTILE


@pytest.fixture
def open_report(open_file, tmp_path):
    def open_page(strategies, **options):
        return open_file(
            write_reports(make_comparison(strategies, **options), strategies, tmp_path), ".question"
        )

    return open_page


def get_listed_numbers(page):
    return [int(number) for number in page.locator(".number").all_text_contents()]


def test_report_escapes_untrusted_text(open_report):
    fields = dict.fromkeys(["question", "gold", "answer", "stop", "error"], HOSTILE)
    rows = make_outcomes("1", choices=[HOSTILE, "b"], reasoning=f"{HOSTILE}\x00\u2028😀", **fields)
    page = open_report({HOSTILE: rows, "sc": make_outcomes("1", calls=2)}, title=HOSTILE, models=[HOSTILE])
    page.locator(".question > summary").click()
    page.locator(".attempt > summary").first.click()
    for selector in [
        ".subject",
        "tbody th",
        "#strategy",
        ".mark title",
        ".wording",
        ".choices",
        ".gold",
        ".line .answer",
        ".error",
    ]:
        assert HOSTILE in page.locator(selector).first.text_content()
    assert page.locator(".reasoning").first.text_content() == f"{HOSTILE}\x00\u2028😀"
    assert page.title().startswith(HOSTILE)
    assert page.locator("img").count() == 0
    assert page.locator("script:not([type])").count() == 1


def test_report_shows_choices(open_report):
    page = open_report(
        {"cot": make_outcomes("1", choices=["four", "six"], gold="B") + make_outcomes(" 1", gold="")}
    )
    for summary in page.locator(".question > summary").all():
        summary.click()
    page.locator(".body").nth(1).wait_for()
    assert page.locator(".choices li").all_inner_texts() == ["four", "six"]
    assert page.locator(".choices").evaluate("list => getComputedStyle(list).listStyleType") == "upper-alpha"
    assert page.locator(".gold").all_inner_texts() == ["Gold answer B"]
    page.get_by_label("Search").fill("four")
    assert get_listed_numbers(page) == [1]


def test_report_combines_filters(open_report):
    page = open_report({"cot": make_outcomes("110!00"), "sc": make_outcomes("1011 0", calls=4)})
    for strategy, result, text, expected in [
        ("Any strategy", "Any result", "", [1, 2, 3, 4, 5, 6]),
        ("Any strategy", "Strategies disagree", "", [2, 3, 4]),
        ("Any strategy", "Failed", "", [4]),
        ("sc", "Any result", "", [1, 2, 3, 4, 6]),
        ("sc", "Right", "", [1, 3, 4]),
        ("cot", "Wrong", "", [3, 4, 5, 6]),
        ("cot", "Wrong", "SEVEN  5 ants", [5]),
        ("cot", "Wrong", ".*", []),
    ]:
        page.get_by_label("Strategy", exact=True).select_option(label=strategy)
        page.get_by_label("Result").select_option(label=result)
        page.get_by_label("Search").fill(text)
        assert get_listed_numbers(page) == expected
        assert page.get_by_role("status").text_content() == f"{len(expected)} of 6 questions"


def test_report_paginates_and_supports_keyboard(open_report):
    page = open_report({"cot": make_outcomes("1" * 70)})
    assert get_listed_numbers(page) == list(range(1, 51))
    page.get_by_role("button", name="Show more").press("Enter")
    assert get_listed_numbers(page) == list(range(1, 71))
    assert page.locator("#more").is_hidden()
    page.keyboard.press("Enter")
    assert "multiply 51 by six" in page.locator(".reasoning").inner_text()


def test_report_fits_desktop_and_phone_widths(open_report):
    page = open_report(make_many_outcomes(40))
    for width in (1280, 360):
        page.set_viewport_size({"width": width, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        edges = page.locator(".chart:visible .mark text").evaluate_all(
            "all => all.map(label => label.getBBox()).map(b => [b.x, b.y, b.x + b.width, b.y + b.height])"
        )
        assert len(edges) == 16
        assert not any(Box(*first).overlaps(Box(*second)) for first, second in combinations(edges, 2))
