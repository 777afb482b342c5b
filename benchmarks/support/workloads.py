"""A workload for each feature at any size, and a scripted loopback model that answers all of them."""

import asyncio
import json
import re
import sys
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache

from antmoot import Message, Tool, ToolCall
from benchmarks.speed import serving
from benchmarks.support.synthetic import WORDS, make_prose, make_question

QUESTION_COUNT = 10
FIELD_TYPES = ("string", "integer", "number", "boolean")
CODE_INPUTS = "\n".join(f"count_items({n})" for n in range(8))


@dataclass(frozen=True)
class Workload:
    """The task that a set of questions shares."""

    make_answer: Callable[[int], str] = str
    """Returns the expected answer to the question with that index. A tool call is `name arguments`."""
    answer_format: str = "{}"
    """The end of a reply, which follows `step_count` lines of reasoning."""
    step_count: int = 0
    question_count: int = QUESTION_COUNT
    strategy: str = "auto"
    verifier: str | None = None
    kind: str | None = None
    labels: Sequence[str] = ()
    schema: dict | None = None
    tools: Sequence[Tool] = ()
    history: Sequence[Message] = ()
    tool_turns: Sequence[Message] = ()

    def is_expected(self, text: str, index: int) -> bool:
        """Return whether `text` is the expected answer to the question `index`, or a reply that states it."""
        answer = self.make_answer(index)
        return text == answer or text.endswith(self.answer_format.format(answer))


def make_object_schema(properties):
    return {
        "type": "object",
        "properties": properties,
        "required": list(properties),
        "additionalProperties": False,
    }


def make_record_schema(field_count):
    return make_object_schema(
        {
            f"field_{n}": {"type": FIELD_TYPES[n % 4], "description": make_prose(8, n)}
            for n in range(field_count)
        }
    )


def make_record(field_count, seed, index):
    """Return a record whose fields depend on `seed`, except every tenth, which depends on `index`."""

    def make_value(n):
        number = index if n % 10 == 0 else 31 * seed + n
        return (f"{WORDS[number % len(WORDS)]} {number}", number, number + 0.25, number % 2 == 0)[n % 4]

    return {f"field_{n}": make_value(n) for n in range(field_count)}


def build_labels(label_count, question_count=QUESTION_COUNT):
    labels = [f"{WORDS[n]}_{n}" for n in range(label_count)]
    return Workload(
        lambda index: labels[index % label_count],
        '{{"answer": "{}"}}',
        question_count=question_count,
        labels=labels,
    )


def build_fields(field_count):
    return Workload(
        lambda index: json.dumps(make_record(field_count, index // 2, index)),
        schema=make_record_schema(field_count),
    )


def build_items(item_count):
    def make_answer(index):
        items = [make_record(4, index // 2 + n, index if n % 10 == 0 else n) for n in range(item_count)]
        return json.dumps({"items": items})

    schema = make_object_schema({"items": {"type": "array", "items": make_record_schema(4)}})
    return Workload(make_answer, schema=schema)


def build_tools(tool_count, turn_count=0):
    tools = [Tool(f"tool_{n}", make_prose(24, n), make_record_schema(3 + n % 5)) for n in range(tool_count)]
    turns = []
    for n in range(turn_count):
        call = ToolCall("tool_0", json.dumps(make_record(3, n, n)), f"call_{n}")
        turns += [Message("assistant", "", (call,)), Message("tool", make_prose(60, n), tool_call_id=call.id)]

    def make_answer(index):
        tool_index = index % tool_count
        return f"tool_{tool_index} {json.dumps(make_record(3 + tool_index % 5, index, index))}"

    return Workload(make_answer, tools=tools, tool_turns=turns)


def build_chat(turn_count):
    history = [Message(("user", "assistant")[n % 2], make_prose(60, n)) for n in range(turn_count)]
    return Workload(answer_format="Answer: {}", step_count=3, history=history)


def build_verifier(verifier, step_count):
    """The kind is declared, because `signals` reads no steps in a reply to the server's fixed prompt."""
    return Workload(
        answer_format="Answer: {}", step_count=step_count, strategy="sc", verifier=verifier, kind="number"
    )


def build_code(line_count):
    body = "".join(f"    total = (total * {n + 2} + {n}) % 1009\n" for n in range(line_count - 2))
    return Workload(
        lambda index: f"def count_items(total):\n{body}    return total + {index}",
        "```python\n{}\n```",
        kind="code",
    )


def score_by_length(question, text):
    return 1 / len(text)


BUILDERS = {
    "labels": build_labels,
    "rows": lambda row_count: build_labels(20, row_count),
    "fields": build_fields,
    "items": build_items,
    "tools": build_tools,
    "tool-turns": lambda turn_count: build_tools(5, turn_count),
    "chat": build_chat,
    "signals": lambda step_count: build_verifier("signals", step_count),
    "judge": lambda step_count: build_verifier("judge", step_count),
    "function": lambda step_count: build_verifier("benchmarks.support.workloads:score_by_length", step_count),
    "code": build_code,
}


@cache
def build_workload(name: str, size: int) -> Workload:
    return BUILDERS[name](size)


def make_questions(name: str, size: int, batch: str) -> list[str]:
    """Return the questions of a workload. Each names its workload, and `batch` makes it unique."""
    indexes = range(build_workload(name, size).question_count)
    return [f"[{name} {size} {batch}] {make_question(index)}" for index in indexes]


def make_message(workload: Workload, index: int, sample_index: int) -> dict:
    """Return one sample. For every other question, the second of each four answers the previous question."""
    answer = workload.make_answer(index - (index % 2 and sample_index % 4 == 1))
    if workload.tools:
        name, arguments = answer.split(" ", 1)
        function = {"name": name, "arguments": arguments}
        return {"tool_calls": [{"id": "call_new", "type": "function", "function": function}]}
    steps = (
        f"Then {WORDS[n + sample_index]} and {WORDS[n + index]} give {n} + {index} = {n + index}.\n"
        for n in range(workload.step_count)
    )
    return {"content": "".join(steps) + workload.answer_format.format(answer)}


def run_backend():
    """Serve the scripted model. It honours `n`, judges correctly, and proposes test inputs for code."""
    from fastapi import FastAPI, Request, Response

    from antmoot.server.runtime import create_http_server, get_listener_url, open_listener

    app, sample_counts = FastAPI(), Counter()

    def reply_to(prompt):
        question = re.search(r"\[([\w-]+) (\d+) \w+\] Box (\d+)", prompt)
        workload, index = build_workload(question[1], int(question[2])), int(question[3])
        if "Say Yes" in prompt:
            return {"content": "Yes" if f"Answer: {index}\n" in prompt else "No"}
        if "test inputs" in prompt:
            return {"content": CODE_INPUTS}
        sample_counts[question[0]] += 1
        return make_message(workload, index, sample_counts[question[0]] - 1)

    @app.post(serving.CHAT_PATH)
    async def complete_chat(request: Request):
        body = await request.json()
        prompt = "\n".join(message["content"] or "" for message in body["messages"])
        choices = [
            {"index": index, "message": reply_to(prompt), "finish_reason": "stop"}
            for index in range(body.get("n", 1))
        ]
        usage = {"prompt_tokens": len(prompt) // 4, "completion_tokens": 50 * len(choices)}
        return Response(json.dumps({"choices": choices, "usage": usage}), media_type="application/json")

    listener = open_listener("127.0.0.1", 0, None)
    print(get_listener_url(listener), file=sys.stderr)
    asyncio.run(create_http_server(app).serve([listener]))


if __name__ == "__main__":
    run_backend()
