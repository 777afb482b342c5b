import json
import os
import webbrowser

import pytest

from antmoot import Result
from antmoot.cli import main
from antmoot.report.viewer import result_page
from tests.support.sample_results import make_result
from tests.support.server import Server


@pytest.fixture(autouse=True)
def opened_urls(monkeypatch, tmp_path):
    urls = []
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("BROWSER", "any")
    monkeypatch.setattr(webbrowser, "open", urls.append)
    return urls


@pytest.fixture
def server():
    with Server("Answer: 42") as server:
        yield server


def build_server_flags(server):
    return ["--base-url", server.url, "-s", "cot"]


def test_ask_html_matches_printed_result(server, tmp_path, capsys):
    assert main(["ask", "What is 6 * 7?", *build_server_flags(server), "--json", "--html", "page.html"]) == 0
    result = Result.model_validate_json(capsys.readouterr().out)
    assert (tmp_path / "page.html").read_text("utf-8") == result_page(result)


@pytest.mark.parametrize("target", ["nowhere/page.html", "notes.txt"])
def test_ask_rejects_invalid_html_path_before_any_request(server, target):
    assert main(["ask", "What is 6 * 7?", *build_server_flags(server), "--html", target]) == 2
    assert not server.requests


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_view_writes_page_next_to_result(encoding, tmp_path, opened_urls, capsys):
    result = make_result("cot")
    (tmp_path / "tank.json").write_text(result.model_dump_json(), encoding)
    assert main(["view", "tank.json"]) == 0
    assert (tmp_path / "tank.view.html").read_text("utf-8") == result_page(result)
    assert (capsys.readouterr().out, opened_urls) == (
        "tank.view.html\n",
        [(tmp_path / "tank.view.html").as_uri()],
    )


def test_view_opens_report_unless_stale(server, tmp_path, opened_urls, capsys):
    (tmp_path / "sums.csv").write_text("question,answer\nWhat is 6 * 7?,42\n")
    main(["eval", "sums.csv", *build_server_flags(server), "--out", "run"])
    capsys.readouterr()
    main(["view", "run", "--no-open"])
    os.utime("run/report.html", (0, 0))
    main(["view", "run", "--no-open"])
    assert capsys.readouterr().out.split() == [f"run{os.sep}report.html", f"run{os.sep}view.html"]
    assert not opened_urls
    assert main(["view", "run", "--rows", "5:"]) == 2
    assert "no results in those rows" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("content", "arguments", "message"),
    [
        ("question,answer", ["file.json"], "not one JSON document"),
        ("[" * 100_000, ["file.json"], "not one JSON document"),
        (json.dumps({"answer": None, "stop": "error"}), ["file.json"], "not a result"),
        (json.dumps({"version": 99}), ["file.json"], "upgrade antmoot"),
        ("", ["file.json", "--rows", "0:1"], "for a run directory"),
        ("", ["."], "holds no results"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_view_reports_invalid_input_in_one_line(content, arguments, message, tmp_path, capsys):
    (tmp_path / "file.json").write_text(content)
    assert main(["view", *arguments]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert [path.name for path in tmp_path.iterdir()] == ["file.json"]
