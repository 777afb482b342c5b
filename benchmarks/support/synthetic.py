"""Seeded synthetic questions, files, models and results."""

import csv
import io
import json
import random
import re
import zipfile
from dataclasses import dataclass
from itertools import accumulate
from string import ascii_lowercase

from antmoot import Message, Question, Reply, Result, Usage
from antmoot.core.trace import Call, Note, Trace
from benchmarks.support.models import SubstituteModel

NOUNS = ["apples", "coins", "triangles", "trains", "votes", "litres"]
WORDS = ["".join(random.Random(rank).choices(ascii_lowercase, k=2 + rank % 7)) for rank in range(5000)]
ZIPF_CUMULATIVE_WEIGHTS = list(accumulate(1 / rank for rank in range(1, len(WORDS) + 1)))


@dataclass
class SimulatedModel(SubstituteModel):
    """Answers `make_question` correctly with probability `skill`."""

    skill: float

    async def complete(self, request):
        task = request.messages[-1].content
        rng, number = (
            random.Random(f"{self.name} {task} {request.seed}"),
            task.split("Box ")[-1].split()[0],
        )
        answer = int(number) + (0 if rng.random() < self.skill else rng.randint(1, 4))
        steps = "".join(f"Step {n} counts them again, as the question asks of us.\n" for n in range(10))
        text = rng.choice(request.labels) if request.labels else f"{steps}Answer: {answer}"
        return Reply(text, Usage(calls=1, completion_tokens=int(len(text) * self.skill**3) + 1))


def make_question(n):
    return f"Box {n} holds as many {NOUNS[n % len(NOUNS)]} as its number says. How many are in it?"


def make_prose(word_count, seed):
    """Return sentences of twelve words, with the word frequencies of Zipf's law."""
    words = random.Random(seed).choices(WORDS, cum_weights=ZIPF_CUMULATIVE_WEIGHTS, k=word_count)
    return " ".join(
        f"{' '.join(words[start : start + 12]).capitalize()}." for start in range(0, word_count, 12)
    )


def make_rows(count):
    return [
        {"id": n, "question": f"{make_prose(12, f'{count} {n}')} {make_question(n)}", "answer": n}
        for n in range(count)
    ]


def save_records(path, records):
    """Write `records` in the format of the path's suffix."""
    grid = [list(records[0]), *([*record.values()] for record in records)]
    match path.suffix:
        case ".csv":
            with path.open("w", newline="") as file:
                csv.writer(file).writerows(grid)
        case ".txt":
            path.write_text("\n".join(record["question"] for record in records))
        case ".jsonl":
            path.write_text("\n".join(map(json.dumps, records)))
        case ".json":
            path.write_text(json.dumps(records))
        case ".parquet":
            import pyarrow as pa
            import pyarrow.parquet as pq

            pq.write_table(pa.Table.from_pylist(records), path)
        case ".xlsx":
            save_with_shared_strings(path, grid)


def save_with_shared_strings(path, rows):
    """Write a workbook with a shared string table, as Excel does. A reader holds that table in memory."""
    import openpyxl
    from openpyxl.xml.constants import ARC_CONTENT_TYPES, ARC_SHARED_STRINGS, SHARED_STRINGS, SHEET_MAIN_NS

    workbook, inline, strings = openpyxl.Workbook(write_only=True), io.BytesIO(), []
    worksheet = workbook.create_sheet()
    for row in rows:
        worksheet.append(row)
    workbook.save(inline)

    def share_string(cell):
        strings.append(b"<si>%b</si>" % cell[1])
        return b't="s"><v>%d</v>' % (len(strings) - 1)

    with zipfile.ZipFile(inline) as source:
        parts = {name: source.read(name) for name in source.namelist()}
    sheet = "xl/worksheets/sheet1.xml"
    parts[sheet] = re.sub(rb't="inlineStr"><is>(.*?)</is>', share_string, parts[sheet])
    assert len(strings) >= len(rows)
    parts[ARC_SHARED_STRINGS] = b'<sst xmlns="%b">%b</sst>' % (SHEET_MAIN_NS.encode(), b"".join(strings))
    entry = f'<Override PartName="/{ARC_SHARED_STRINGS}" ContentType="{SHARED_STRINGS}"/></Types>'
    parts[ARC_CONTENT_TYPES] = parts[ARC_CONTENT_TYPES].replace(b"</Types>", entry.encode())
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as target:
        for name, content in parts.items():
            target.writestr(name, content)


def make_large_result(node_count):
    """Return a result with a ternary tree. Each node has a formula, a rating, and a call for each."""
    ids, trace = ["0"], Trace()
    usage = Usage(calls=1, prompt_tokens=400, completion_tokens=30)
    for index in range(node_count):
        ids.append(f"{ids[index // 3]}.{index % 3}")
        text = rf"Then the tank holds $\frac{{{index}}}{{3}} + x^2$ litres, which is what we carry forward."
        prompt = (Message("user", "A tank is filled by two pipes. " * 50 + text),)
        for step, purpose in enumerate(["think", "rate"]):
            start = index // 16 + step / 2
            request_fields = {
                "purpose": purpose,
                "model": "m",
                "messages": prompt,
                "temperature": 0,
                "seed": 0,
            }
            path = f"{step}.{index}.0"
            trace.calls.append(
                Call(path=path, **request_fields, text=text, usage=usage, start=start, end=start + 0.5)
            )
        node_fields = {"tree": "tot", "id": ids[-1]}
        thought = {**node_fields, "text": text, "answer": None, "copies": 1, "call": f"0.{index}.0"}
        rating = {**node_fields, "expert": "evaluator", "rating": index % 10 / 10}
        trace.notes.append(Note(path=f"0.{index}.1", kind="thought", data=thought, time=0))
        trace.notes.append(Note(path=f"1.{index}.1", kind="rating", data=rating, time=0))
    outcome_fields = {
        "answer": "20",
        "reasoning": text,
        "confidence": 0.9,
        "stop": "finished",
        "seconds": start,
    }
    input_fields = {"question": Question("How much is left?"), "strategy": "tot", "models": ["m"], "seed": 0}
    return Result(**outcome_fields, **input_fields, usage=trace.usage, trace=trace)
