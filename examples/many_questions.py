"""Answer several questions concurrently with one Engine. For a pool, list the models weakest first.

python examples/many_questions.py ollama/qwen3
"""

import asyncio
import sys

import antmoot

QUESTIONS = [
    antmoot.Question("A crate holds 12 bottles. How many bottles are in 7 crates?"),
    antmoot.Question("Which gas do plants take in to make sugar?", choices=["oxygen", "carbon dioxide"]),
    antmoot.Question("Who signed the lease?", context=["Ada drew up the lease, and Ben signed it."]),
]


async def main() -> None:
    budget = antmoot.Budget(calls=8)
    async with antmoot.Engine(sys.argv[1:]) as engine:
        results = await asyncio.gather(*(engine.solve(question, budget=budget) for question in QUESTIONS))
    for result in results:
        print(f"{result.question.text} {result.answer} ({result.usage.tokens:,} tokens)")


asyncio.run(main())
