"""The playground against the real server."""

import asyncio
import re
import threading
from contextlib import ExitStack

import pytest

from antmoot.core.errors import FatalError
from antmoot.core.usage import Price
from antmoot.reasoning.experts import GENERALIST
from antmoot.strategies import STRATEGY_NAMES
from tests.support.sample_results import HOSTILE, QUESTION, make_disagreeing_reply
from tests.support.scripted import ScriptedModel, get_last_prompt
from tests.support.serving import start_server

LAPTOP_VIEWPORT = {"width": 1280, "height": 800}


@pytest.fixture
def open_playground(browser):
    errors = []
    with ExitStack() as stack:

        def open_page(script, key=None):
            url = stack.enter_context(
                start_server(ScriptedModel(script, prefills=True), key=key, default="sc")
            ).url
            page = stack.enter_context(browser.new_page())
            page.on("pageerror", lambda error: errors.append(error))
            page.goto(url)
            page.get_by_label("Question").fill(QUESTION)
            return page

        yield open_page
    assert not errors


def block_at_validation(release, cancelled):
    async def script(request):
        try:
            is_expert = "Your role" in get_last_prompt(request) and GENERALIST.role not in get_last_prompt(
                request
            )
            while is_expert and not release.is_set():  # noqa: ASYNC110 - the event is another thread's
                await asyncio.sleep(0.01)
        except asyncio.CancelledError:
            cancelled.set()
            raise
        return make_disagreeing_reply(request, step_suffix=HOSTILE)

    return script


def test_playground_draws_live_search_and_stops_it(open_playground):
    release, cancelled = threading.Event(), threading.Event()
    page = open_playground(block_at_validation(release, cancelled))
    page.get_by_label("Strategy").select_option("mot")
    assert sorted(page.locator("option").all_text_contents()) == sorted(STRATEGY_NAMES)
    page.get_by_label("Options").fill("k_max=2, rounds=1, verifier=judge")
    page.get_by_role("button", name="Solve").click()
    page.locator(".gate").wait_for()
    assert page.locator(".gate .active").count() == 2
    page.get_by_role("button", name="Stop").click()
    assert page.locator(".stop").text_content() == "Stopped: you stopped it."
    assert cancelled.wait(10)

    page.get_by_label("Question").press("Control+Enter")
    page.locator(".viewer:has(.working) .box").first.click()
    release.set()
    page.locator(".tally").wait_for()
    page.locator(".stop").wait_for()
    assert page.locator(".final").text_content().split()[0].isdigit()
    assert page.locator(".box.selected").count() == 1
    assert HOSTILE in page.locator(".inspector").text_content()
    assert page.locator("img").count() == 0


def test_playground_requests_key_without_storing_it(open_playground):
    page = open_playground(make_disagreeing_reply, key="sesame")
    page.get_by_text("This server needs its key.").wait_for()
    page.get_by_label("Server key").fill("barley")
    page.get_by_label("Server key").press("Enter")
    page.get_by_text("did not accept").wait_for()
    page.get_by_label("Server key").fill("sesame")
    page.get_by_role("button", name="Solve").click()
    page.locator(".stop").wait_for()
    assert page.locator(".tag").text_content() == "sc"
    assert page.evaluate("[localStorage.length, sessionStorage.length, document.cookie]") == [0, 0, ""]
    assert "sesame" not in page.url + page.content()


def test_playground_shows_error_messages(open_playground):
    def raise_error(_):
        raise FatalError("the model is gone")

    page = open_playground(raise_error)
    for options, expected_message in [
        ("samples", "key=value"),
        ("sample=2", "has no option"),
        ("", "model is gone"),
    ]:
        page.get_by_label("Options").fill(options)
        page.get_by_role("button", name="Solve").click()
        page.get_by_role("alert").filter(has_text=expected_message).wait_for()
    assert page.locator(".final").text_content() == "No answer"


def test_playground_counts_time_cost_and_cancelled_calls(browser):
    latencies = iter([0, 0, 0])
    model = ScriptedModel(
        make_disagreeing_reply, price=Price(input=10, output=10), latency=lambda _: next(latencies, 60)
    )
    with start_server(model, default="sc") as server, browser.new_page(viewport=LAPTOP_VIEWPORT) as page:
        page.goto(server.url)
        page.get_by_label("Question").fill(QUESTION)
        page.get_by_role("button", name="Solve").dblclick()
        page.locator(".figures", has_text="$").wait_for()
        page.locator(".elapsed", has_text=re.compile(r"\d\.\d s")).wait_for()
        page.locator(".viewer:has(.working) .box").first.click()
        page.get_by_role("button", name="Stop").click(timeout=5000)
        page.locator(".stop").wait_for()
        calls, _, _, cost = page.locator(".figures dd").all_text_contents()
        assert int(calls) == server.get_metric("antmoot_calls_total") == 8
        assert cost == f"${server.get_metric('antmoot_cost_dollars_total'):.5f}"


def test_playground_describes_strategy_and_request_options(open_playground):
    page = open_playground(make_disagreeing_reply)
    page.get_by_text("Self-Consistency").click()
    assert "samples=8" in page.locator("#option-list dt").all_text_contents()
    page.get_by_label("Strategy").select_option("bot")
    assert not any(usage.startswith("store") for usage in page.locator("#option-list dt").all_text_contents())
