"""Compare one call with majority votes. A file path can replace the list. Rerun to resume.

python examples/compare_strategies.py ollama/qwen3
"""

import sys

import antmoot

LABELLED_QUESTIONS = [
    {"question": "A crate holds 12 bottles. How many bottles are in 7 crates?", "answer": "84"},
    {"question": "A coat costs $80. What does it cost at 15% off?", "answer": "68"},
    {"question": "A tap fills 6 litres a minute. How many minutes does it take to fill 90?", "answer": "15"},
]

strategies = antmoot.sweep(["cot", "sc"], {"sc.samples": [3, 5]})
evaluation = antmoot.evaluate(LABELLED_QUESTIONS, strategies, model=sys.argv[1:])
for name, metrics in evaluation.comparison.strategies.items():
    print(f"{name}: {metrics.accuracy:.0%} right, calls a question: {metrics.calls:g}")
print(evaluation.comparison.verdict.headline)
print(f"The report is {evaluation.report}")
