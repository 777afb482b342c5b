import hashlib
import io
import json
import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from antmoot.core.errors import InputError
from antmoot.evaluation.benchmarks import BENCHMARKS, open_benchmark
from antmoot.tables import sample, write_table

# One synthetic row in the columns of each hub repository, with the gold answer that it should give.
HUB_ROWS = {
    "gsm8k": ({"question": "Pay?", "answer": "600 * 2 = <<600*2=1200>>1,200\n#### 1,200"}, "1200"),
    "math": (
        {"problem": "Half?", "type": "Algebra", "solution": r"So $\boxed{\frac{1}{2}}$."},
        r"\frac{1}{2}",
    ),
    "math500": ({"problem": "Roots?", "solution": "Factor it.", "answer": "1,2"}, "1,2"),
    "aime2024": ({"id": 1, "problem": "Sum?", "solution": r"\boxed{070}", "answer": "070"}, "70"),
    "mmlu": ({"question": "One?", "subject": "counting", "choices": ["1", "2", "3", "4"], "answer": 1}, "B"),
    "hotpotqa": (
        {"question": "Who?", "answer": "Ada", "context": {"title": ["T"], "sentences": [["A."]]}},
        "Ada",
    ),
    "arc": (
        {"question": "Wet?", "choices": {"text": ["a", "b"], "label": ["1", "2"]}, "answerKey": "1"},
        "A",
    ),
    "game24": ({"numbers": [4, 4, 6, 8], "solutions": ["(4+8)×(6-4)"], "solvable": True}, None),
}
OPEN_ALL = """
import json
from antmoot.core.errors import AntmootError
from antmoot.evaluation.benchmarks import BENCHMARKS, open_benchmark

def load_gold_answers(name):
    try:
        return [row.gold for row in open_benchmark(name)]
    except AntmootError as error:
        return str(error)

print(json.dumps({name: load_gold_answers(name) for name in BENCHMARKS}))
"""


def serialize_row(file, row):
    if file.endswith(".jsonl"):
        return json.dumps(row).encode()
    pq.write_table(pa.Table.from_pylist([row]), buffer := io.BytesIO())
    return buffer.getvalue()


class HubHandler(BaseHTTPRequestHandler):
    def do_HEAD(self):
        body = self.server.files.get(self.path, b"")
        self.send_response(200 if body else 404)
        self.send_header("X-Repo-Commit", "a" * 40)
        self.send_header("ETag", f'"{hashlib.sha256(body).hexdigest()}"')
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        return body

    def do_GET(self):
        self.wfile.write(self.do_HEAD())

    def log_message(self, *args):
        pass


@pytest.fixture
def hub():
    with ThreadingHTTPServer(("127.0.0.1", 0), HubHandler) as server:
        server.files = {
            f"/datasets/{benchmark.repository}/resolve/main/{file}": serialize_row(file, HUB_ROWS[name][0])
            for name, benchmark in BENCHMARKS.items()
            for file in benchmark.files
        }
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def test_download_is_cached_and_failure_is_one_line(hub, tmp_path):
    def open_all(**settings):
        # The hub's client reads its settings once, on import.
        environment = {name: value for name, value in os.environ.items() if not name.startswith("HF_")}
        environment |= {"HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}", "HF_HOME": str(tmp_path)}
        environment |= {"HF_HUB_DISABLE_TELEMETRY": "1", "NO_PROXY": "127.0.0.1", **settings}
        return json.loads(subprocess.check_output([sys.executable, "-c", OPEN_ALL], env=environment))

    expected = {name: [gold] * len(BENCHMARKS[name].files) for name, (_, gold) in HUB_ROWS.items()}
    assert open_all() == expected
    hub.files.clear()
    assert open_all(HF_HUB_OFFLINE="1") == expected
    for name, message in open_all(HF_HOME=str(tmp_path / "empty")).items():
        assert message.startswith(f"{name} could not be downloaded")
        assert "\n" not in message


def write_files(root, files):
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(content if isinstance(content, str) else json.dumps(content))
    return root


def test_mmlu_opens_from_headerless_files(tmp_path):
    files = {
        "test/art_test.csv": "Not prose?,text,question,None,verse,D\n",
        "test/zoology_test.csv": '"Legs,\nusually?",2,4,6,8,C\nEggs?,yes,no,some,all,A\n',
        "dev/art_dev.csv": "An example?,a,b,c,d,A\n",
    }
    rows = list(open_benchmark("MMLU", path=write_files(tmp_path, files)))
    assert [(row.cells["subject"], row.gold) for row in rows] == [
        ("art", "D"),
        ("zoology", "C"),
        ("zoology", "A"),
    ]
    assert (rows[0].question.choices, rows[0].question.kind) == (
        ("text", "question", "None", "verse"),
        "choice",
    )


def test_math_opens_from_one_file_per_problem(tmp_path):
    files = {
        f"{split}/algebra/1.json": {"problem": split, "solution": r"$\boxed 2$"}
        for split in ("test", "train")
    }
    [row] = open_benchmark("math", path=write_files(tmp_path, files))
    assert (row.question.text, row.gold) == ("test", "2")


def test_hotpotqa_paragraphs_have_titles(tmp_path):
    record = {
        "question": "Where?",
        "answer": "no",
        "context": [["Ant", ["It digs.", " It bites."]], ["Bee", []]],
    }
    [row] = open_benchmark(
        "hotpotqa", path=write_files(tmp_path, {"hotpot_dev_distractor_v1.json": [record]})
    )
    assert row.question.context[0] == "Ant: It digs. It bites."
    assert [name for name, benchmark in BENCHMARKS.items() if benchmark.f1] == ["hotpotqa"]


def test_arc_opens_from_original_file(tmp_path):
    question = {"stem": "Cold?", "choices": [{"label": "1", "text": "fire"}, {"label": "2", "text": "ice"}]}
    files = {"ARC-Challenge-Test.jsonl": {"question": question, "answerKey": "2"}}
    [row] = open_benchmark("ARC-Challenge", path=write_files(tmp_path, files))
    assert (row.question.text, row.question.choices, row.gold) == ("Cold?", ("fire", "ice"), "B")


def test_game24_rows_have_checks(tmp_path):
    table = open_benchmark(
        "game-of-24", path=write_files(tmp_path, {"24.csv": "Rank,Puzzles\n1,4 4 6 8\n2,1 2 3 4\n"})
    )
    assert [row.check("1*2*3*4") for row in table] == [False, True]
    [row] = sampled = sample(table, 1, 0)
    assert row.cells["Puzzles"] in row.question.text
    assert json.loads(write_table(sampled, [{"answer": "x"}], tmp_path).read_text()) == {
        **row.cells,
        "answer": "x",
    }


@pytest.mark.parametrize(
    ("name", "file", "cause"),
    [
        ("gsm9k", "test.jsonl", "choose from gsm8k"),
        ("gsm8k", "train.jsonl", "holds no test questions"),
        ("math", "math500_test.jsonl", "holds no test questions"),
        ("arc", "test.jsonl", "not in the format of arc"),
    ],
)
def test_open_benchmark_rejects_mismatched_data(tmp_path, name, file, cause):
    with pytest.raises(InputError, match=cause):
        open_benchmark(name, path=write_files(tmp_path, {file: HUB_ROWS["gsm8k"][0]}))


def test_game24_from_the_hub_is_sorted_by_solving_time(tmp_path):
    times = {(1, 1, 1, 8): 10.5, (1, 1, 2, 6): 5.0, (1, 1, 4, 6): 4.4, (1, 2, 3, 4): 5.0}
    lines = [json.dumps({"numbers": numbers, "amt": seconds}) for numbers, seconds in times.items()]
    (tmp_path / "hub.jsonl").write_text("\n".join(lines))
    table = open_benchmark("game24", path=tmp_path / "hub.jsonl")
    assert [row.cells["numbers"] for row in table] == [[1, 1, 4, 6], [1, 1, 2, 6], [1, 2, 3, 4], [1, 1, 1, 8]]
