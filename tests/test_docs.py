"""The manual's Python examples run, its commands parse, and its links, paths and option tables are valid."""

import re
import shlex
from pathlib import Path

import pytest
from typer.main import get_command

from antmoot.backends.embeddings import LocalEncoder
from antmoot.cli import app
from antmoot.cli.options import normalize_ray_flag
from scripts.generate_options import OUTPUT_PATH, render_options_page
from tests.support import fake_experts
from tests.support.scripted import HashingEmbedder
from tests.support.server import Server, get_prompt
from tests.support.serving import start_server

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]
# The start of each Python example's output, in page order.
EXPECTED_OUTPUTS = {
    "README.md": ["2024"],
    "evaluation.md": ["0 2024 None\n1 2024 None\n", "Too few questions to tell."],
    "quickstart.md": ["2024", "2024"],
    "reference.md": ["5 rows"],
    "server.md": ["Answer: 2024"],
    "strategies.md": ["2024", "2024"],
    "tasks.md": ["billing", "vendor='Acme' total=1250.5 0.83"],
    "training.md": ["100.0% correct for "],
    "verifiers.md": ["2024 True", "2024"],
}


def extract_code_blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text("utf-8"), re.DOTALL)


def extract_commands(page):
    script = "".join(extract_code_blocks(page, "sh")).replace("\\\n", " ")
    return re.findall(r"(?m)(?:^|[ /])antmoot ([a-z-].*)", script)


def extract_anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", page.read_text("utf-8"))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def make_reply(body):
    prompt = get_prompt(body)
    if "and 1000 more" in prompt:
        return fake_experts.make_reply(prompt, 0.8, body["model"])
    if "charged twice" in prompt:
        return "billing"
    if "Extract the invoice" in prompt:
        return '{"vendor": "Acme", "total": 1250.5}'
    return "Answer: 2024"


@pytest.mark.parametrize(
    "page", [page for page in PAGES if extract_code_blocks(page, "python")], ids=lambda page: page.name
)
def test_python_examples_print_expected_output(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(LocalEncoder, "encode", HashingEmbedder.embed)
    rows = (f"{row['question']},{row['answer']}\n" for row in fake_experts.make_questions(30))
    Path("labelled.csv").write_text("".join(["question,answer\n", *rows]))
    Path("models.toml").write_text('models = { small.model = "ollama/small", large.model = "ollama/large" }')
    examples = extract_code_blocks(page, "python")
    with Server(make_reply) as backend, start_server(backend) as server:
        monkeypatch.setenv("OLLAMA_BASE_URL", backend.url)
        for example, expected_output in zip(examples, EXPECTED_OUTPUTS[page.name], strict=True):
            exec(example.replace("http://127.0.0.1:8000", server.url), {"__name__": __name__})
            assert capsys.readouterr().out.startswith(expected_output)


@pytest.mark.parametrize("page", list(filter(extract_commands, PAGES)), ids=lambda page: page.name)
def test_commands_parse(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("lease.txt", "invoice.json"):
        Path(name).touch()
    Path("labels").mkdir()
    for line in extract_commands(page):
        command, arguments = get_command(app), normalize_ray_flag(shlex.split(line, comments=True))
        while hasattr(command, "commands"):
            command = command.commands[arguments.pop(0)]
        assert command.make_context(line, arguments).params


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_resolve_to_files_and_headings(page):
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)", page.read_text("utf-8")):
        target = page.parent / file if file else page
        assert target.exists(), file
        assert not anchor or anchor in extract_anchors(target), f"{file}#{anchor}"


def test_architecture_paths_exist():
    paths = re.findall(
        r"`([\w.]+/[\w./]*|[a-z_]+\.pyi?)`", (ROOT / "docs/architecture.md").read_text("utf-8")
    )
    assert paths
    for path in paths:
        assert (ROOT / path).exists() or (ROOT / "src/antmoot" / path).exists(), path


def test_options_page_is_current():
    assert OUTPUT_PATH.read_text("utf-8") == render_options_page(), "run python -m scripts.generate_options"
