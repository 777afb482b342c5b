"""Addition questions whose answers a scripted model can compute."""

import re

from tests.support.scripted import ScriptedModel, get_last_prompt


def make_sum_questions(count):
    return [{"question": f"What is {n} plus 1000?", "answer": str(n + 1000)} for n in range(count)]


def parse_number(text):
    return int(re.findall(r"What is (\d+) plus 1000", text)[-1])


def make_solution(text):
    return f"Add them.\nAnswer: {parse_number(text) + 1000}"


def make_adding_model(get_error=lambda number, request: None, **options):
    """Return a model that answers correctly, unless `get_error` returns an exception to raise."""

    def make_reply(request):
        prompt = get_last_prompt(request)
        if error := get_error(parse_number(prompt), request):
            raise error
        return make_solution(prompt)

    return ScriptedModel(make_reply, **options)


def write_sum_questions(path, count):
    lines = [f"{row['question']},{row['answer']}\n" for row in make_sum_questions(count)]
    path.write_text("".join(["question,answer\n", *lines]))
    return path
