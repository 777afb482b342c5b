"""Ask for a function. The samples run in the sandbox, and those with equal outputs vote together.

python examples/write_code.py ollama/qwen3
"""

import sys

import antmoot

question = antmoot.Question("Write is_leap(year) in Python, for the Gregorian calendar.", kind="code")
result = antmoot.solve(question, model=sys.argv[1:])
print(result.answer or "The model wrote no code.")
