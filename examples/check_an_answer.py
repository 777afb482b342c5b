"""Stop the search at the first answer that passes a check.

python examples/check_an_answer.py ollama/qwen3
"""

import sys

import antmoot

QUESTION = "Which whole number from 1 to 100 leaves 2 when divided by 5, and 3 when divided by 21?"


def is_solution(answer: str) -> bool:
    if not answer.isdecimal():
        return False
    number = int(answer)
    return 1 <= number <= 100 and number % 5 == 2 and number % 21 == 3


result = antmoot.solve(QUESTION, model=sys.argv[1:], check=is_solution, budget=antmoot.Budget(calls=12))
print(result.answer or "No answer passed the check.")
print(f"calls: {result.usage.calls}, stopped by: {result.stop}")
