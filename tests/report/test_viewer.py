from functools import partial
from itertools import combinations

import pytest

from antmoot import Question, Usage
from antmoot.core.errors import TransientError
from antmoot.core.result import STOP_DESCRIPTIONS
from antmoot.report.label_layout import Box
from antmoot.report.writer import save_result
from antmoot.strategies import STRATEGY_NAMES
from tests.support.sample_results import HOSTILE, get_notes, make_disagreeing_reply, make_result
from tests.support.scripted import reply_in_sequence

EDGES = "all => all.map(node => node.getBoundingClientRect()).map(b => [b.left, b.top, b.right, b.bottom])"


@pytest.fixture
def open_viewer(open_file, tmp_path):
    return lambda result: open_file(save_result(result, tmp_path / "result.html"), ".summary")


def get_texts(page, selector):
    return page.locator(selector).all_text_contents()


def get_keys(page, selector):
    return page.locator(selector).evaluate_all("all => all.map(node => node.dataset.key)")


def get_path_keys(leaf):
    return [f"central/{leaf[:end]}" for end in range(3, len(leaf) + 1, 2)]


def test_viewer_draws_every_strategy_without_overlap(open_viewer):
    for strategy in STRATEGY_NAMES:
        result = make_result(strategy)
        page = open_viewer(result)
        page.set_viewport_size({"width": 360, "height": 740})
        assert get_texts(page, ".final") == [result.answer_with_unit], strategy
        assert page.locator(".span").count() == result.usage.calls, strategy
        boxes = [Box(*edges) for edges in page.locator(".box, .trial").evaluate_all(EDGES)]
        assert boxes and not any(first.overlaps(second) for first, second in combinations(boxes, 2)), strategy
        assert page.evaluate("document.documentElement.scrollWidth") <= 360, strategy


def test_viewer_shows_mot_stages(open_viewer):
    result = make_result("mot", verifier="judge")
    page = open_viewer(result)
    assert get_texts(page, ".gate .active bdi") == get_texts(page, ".grove h3") == result.details["experts"]
    assert page.locator(".gate li").count() == len(get_notes(result, "gate")[0]["experts"])
    assert get_texts(page, ".ruling") == ["✗ Rejects"] * len(get_notes(result, "validation"))
    assert page.locator(".box").count() == len(get_notes(result, "thought"))
    assert {f"{entry['tree']}/{entry['id']}" for entry in get_notes(result, "chosen")} <= set(
        get_keys(page, ".box.chosen")
    )
    assert get_notes(result, "debate")
    for debate in get_notes(result, "debate"):
        column = f".debate td:nth-of-type({debate['round'] + 1}) .chip"
        assert get_texts(page, column) == [stance["answer"] for stance in debate["answers"]]
    assert get_texts(page, ".weight") == [
        f"{entry['weight']:.0%}" for entry in get_notes(result, "vote")[0]["ballots"]
    ]
    assert get_texts(page, ".tally li")[0] == f"{result.answer}{result.confidence:.0%}"
    page.locator(".verdict").last.click()
    assert get_texts(page, ".turn pre")[-1].endswith(result.details["experts"][-1])


def test_viewer_shows_call_and_ratings_of_thought(open_viewer):
    result = make_result("tot", search="bfs", depth=2, ratings=1)
    thought = get_notes(result, "thought")[-1]
    (call,) = (call for call in result.trace.calls if call.path == thought["call"])
    assert thought["text"] in call.text
    page = open_viewer(result)
    page.locator(f"[data-key='tot/{thought['id']}']").click()
    page.get_by_text("earlier message").click()
    page.locator("details .turn").first.wait_for()
    assert get_texts(page, ".turn pre") == [*(turn.content for turn in call.messages), call.prefill]
    prompt, reply, time, *_ = get_texts(page, ".spent dd")
    assert prompt == f"{call.usage.prompt_tokens} tokens, 0 cached"
    assert reply == f"{call.usage.completion_tokens} tokens"
    assert time.endswith(" ms")
    page.get_by_text("evaluator:").click()
    assert thought["text"] in page.locator("details .call .turn pre").last.text_content()


def test_viewer_follows_aco_slider_and_ants(open_viewer):
    result = make_result("aco", iterations=3, patience=4, depth=3)
    page = open_viewer(result)
    page.get_by_role("slider").press("Home")
    for iteration in get_notes(result, "iteration"):
        assert get_texts(page, "output") == [f"Iteration {iteration['number']} of 3"]
        assert get_keys(page, ".box.chosen") == get_path_keys(iteration["leader"])
        widths = page.locator("path.trodden").evaluate_all(
            "all => all.map(e => parseFloat(e.style.strokeWidth))"
        )
        levels = sorted(iteration["pheromone"].values())
        assert sorted(widths) == pytest.approx([max(widths) * entry / levels[-1] for entry in levels], 1e-4)
        page.get_by_role("slider").press("ArrowRight")
    for ant, walk in zip(page.locator(".ant").all(), iteration["walks"], strict=True):
        ant.press("Enter")
        assert get_keys(page, ".box.chosen") == get_path_keys(walk["leaf"])


def test_viewer_shows_auto_beliefs_and_stop_reason(open_viewer):
    result = make_result("auto", effort="high")
    evidence = get_notes(result, "evidence")
    page = open_viewer(result.model_copy(update={"details": {"calibrated": True}}))
    assert get_texts(page, ".trial .chip") == [entry["answer"] or "no answer" for entry in evidence]
    assert page.locator(".plot > .dot").count() == sum(len(entry["beliefs"]) + 1 for entry in evidence)
    assert get_texts(page, ".end .chip") == [belief["answer"] for belief in evidence[-1]["beliefs"]]
    assert STOP_DESCRIPTIONS[result.stop] in page.locator(".card", has=page.locator(".plot")).text_content()
    assert "uncalibrated" not in get_texts(page, ".figures")[0]


def test_viewer_hides_withheld_answer_and_sorts_beliefs(open_viewer):
    result = make_result(
        "auto", reply_in_sequence("Answer: 7", "6 * 7\nAnswer: 42", "Twice 21\nAnswer: 42"), min_confidence=1
    )
    page = open_viewer(result)
    assert get_texts(page, ".final") == ["Answer withheld"]
    assert "Answer:" not in page.locator(".summary").inner_text()
    page.get_by_text("Show it").click()
    assert page.locator(".summary .prose").text_content() == result.reasoning
    page.locator(".trial").last.click()
    assert get_texts(page, ".shares bdi") == ["42", "7"]


def test_timeline_stacks_concurrent_calls(open_viewer):
    page = open_viewer(make_result("moa", samples=3, layers=2))
    *proposers, aggregator = (Box(*edges) for edges in page.locator(".span").evaluate_all(EDGES))
    assert len({box.top for box in proposers}) == 3
    assert aggregator.top == proposers[0].top
    assert aggregator.left >= max(box.right for box in proposers) - 1


def test_viewer_merges_retries_into_one_node(open_viewer):
    error = TransientError("overloaded", retry_after=0, usage=Usage(calls=1))
    page = open_viewer(make_result("cot", reply_in_sequence(error, "Answer: 20")))
    assert (page.locator(".span").count(), page.locator(".span.failed").count()) == (2, 1)
    page.locator(".box").click()
    page.get_by_text("Try 1").click()
    assert "overloaded" in page.locator(".inspector .alarm").text_content()


def test_viewer_supports_keyboard_navigation(open_viewer):
    page = open_viewer(make_result("moa", samples=3, layers=2))
    page.locator(".box").first.focus()
    for key, expected in [("ArrowDown", "call/0.1.0"), ("ArrowRight", "call/1"), ("Tab", "time/0")]:
        page.keyboard.press(key)
        assert get_keys(page, ":focus") == [expected]
    page.keyboard.press("Enter")
    assert page.locator(".inspector:focus").is_visible()
    page.keyboard.press("Escape")
    assert page.locator(".inspector").is_hidden()
    assert get_keys(page, ":focus") == ["time/0"]


@pytest.mark.parametrize(
    ("strategy", "options"),
    [("mot", {"experts": [HOSTILE, "b"]}), ("aco", {"ants": [HOSTILE], "depth": 2}), ("auto", {})],
)
def test_viewer_escapes_untrusted_text(open_viewer, strategy, options):
    question = Question(f"{HOSTILE} How many?", context=[HOSTILE])
    result = make_result(
        strategy, partial(make_disagreeing_reply, step_suffix=HOSTILE), question, name=HOSTILE, **options
    )
    fields = dict.fromkeys(["answer", "stop", "error"], HOSTILE)
    page = open_viewer(result.model_copy(update={**fields, "warnings": [HOSTILE]}))
    page.locator(".box, .trial").first.click()
    for selector in [
        "h1",
        ".origin",
        ".final",
        ".stop",
        ".alarm",
        ".caution",
        ".summary .prose",
        ".call .prose",
    ]:
        assert HOSTILE in get_texts(page, selector)[0], selector
    page.evaluate("document.querySelectorAll('.pick, summary').forEach(node => node.click())")
    assert HOSTILE in page.locator("details .prose").first.text_content()
    assert page.title().startswith(HOSTILE[:80])
    assert (page.locator("img").count(), page.locator("script").count()) == (0, 3)


def test_viewer_typesets_formulas_but_not_prices(open_viewer):
    maths = [
        r"$\frac{1}{2}$",
        r"\(x^2\)",
        "$$a+b$$",
        r"\[\begin{matrix}1\\2\end{matrix}\]",
        r"\boxed{\sqrt{2}}",
    ]
    plain = ["It costs $5 and $6.", "$5*3=$15", "2**3 + 4**2", r"\(\nosuch{1}\)", "from $5 to about 9$"]
    result = make_result("cot").model_copy(
        update={"reasoning": "\n".join(maths + plain), "answer": r"\sqrt{2}"}
    )
    page = open_viewer(result)
    page.locator(".summary .prose msqrt").wait_for()
    assert page.locator(".summary .prose math").count() == len(maths)
    assert get_texts(page, ".summary .prose")[0].endswith("\n".join(plain))
    assert page.locator(".final msqrt").count() == page.locator("h1 mfrac").count() == 1


def test_formula_creates_no_link_image_or_id(open_viewer):
    sources = [
        r"\href{javascript:alert(1)}{x}",
        r"\includegraphics{x.png}",
        r"\id{viewer}{x}\class{inspector}{x}\style{position:fixed}{x}",
        r"\tag{1}\label{stops}\ref{stops}",
        r"\def\a{\a\a}\a",
        r"\text{<img src=x onerror=alert(1)>}",
    ]
    reasoning = "\n".join(rf"\({source}\)" for source in sources)
    page = open_viewer(make_result("cot").model_copy(update={"reasoning": reasoning}))
    page.locator(".summary .prose mtext").wait_for()
    assert page.locator(".summary .prose math").count() == 1
    assert page.locator(".summary :is(a, img, [href], [id], [src])").count() == 0


def test_notebook_frame_is_sandboxed(open_file, tmp_path):
    result = make_result("cot", question=f"{HOSTILE} How many?")
    (tmp_path / "notebook.html").write_text(f"<meta charset=utf-8>{result._repr_html_()}", "utf-8")
    page = open_file(tmp_path / "notebook.html", "iframe")
    final = page.frame_locator("iframe").locator(".final")
    assert final.text_content() == result.answer_with_unit
    assert final.evaluate("() => origin") == "null"
