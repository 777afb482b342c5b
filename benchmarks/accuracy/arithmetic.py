"""Counts the arithmetic expressions that each quantization of SmolLM2-1.7B evaluates correctly.

Usage: python -m benchmarks.accuracy.arithmetic GSM8K_TEST.jsonl

The expressions are the longer ones in the worked solutions of the first 300 rows.
"""

import asyncio
import json
import random
import re
import sys
from pathlib import Path

from antmoot import Engine, Message, Request
from benchmarks.support.paths import JOURNAL_MODEL


def sample_calculations(path):
    solutions = "\n".join(json.loads(line)["answer"] for line in Path(path).read_text().splitlines()[:300])
    matches = re.findall(r"<<([^=>]+)=([\d.]+)>>", solutions)
    calculations = sorted(
        {(expression, value) for expression, value in matches if len(expression) >= 7 and len(value) >= 3}
    )
    random.Random(0).shuffle(calculations)
    return calculations[:64]


async def check_calculation(model, expression, value):
    prefill = "2 * 3 = 6.\n" + re.sub(r"([-+*/])", r" \1 ", expression) + " ="
    reply = await model.complete(
        Request((Message("user", "Work it out."),), 7, prefill=prefill, stop=("\n",))
    )
    number = re.search(r"\d+(\.\d+)?|$", reply.text.replace(",", ""))[0]
    return abs(float(number or 0) - float(value)) < 0.011


async def main(calculations):
    for quantisation in ("Q8_0", "Q4_K_M"):
        async with Engine(f"{JOURNAL_MODEL}:{quantisation}") as engine:
            grades = await asyncio.gather(
                *(check_calculation(engine.pool[0], *calculation) for calculation in calculations)
            )
        print(f"{quantisation:<7} {sum(grades)} of {len(grades)}", "".join("x."[grade] for grade in grades))


if __name__ == "__main__":
    asyncio.run(main(sample_calculations(sys.argv[1])))
