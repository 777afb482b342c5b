"""Run a tool loop in which every turn is voted on. antmoot chooses the calls, and this script executes them.

python examples/call_tools.py ollama/qwen3
"""

import json
import sys

import antmoot
from antmoot import Message, Question, Tool

MAX_TURNS = 4
STOCK = {"A-100": 42, "B-200": 0}
GET_STOCK = Tool(
    "get_stock",
    "Return the number of units in stock.",
    {"type": "object", "properties": {"sku": {"enum": list(STOCK)}}, "required": ["sku"]},
)

turns: list[Message] = []
for _ in range(MAX_TURNS):
    question = Question("How many units of A-100 are in stock?", tool_turns=turns)
    result = antmoot.solve(question, model=sys.argv[1:], tools=[GET_STOCK])
    if not result.tool_calls:
        print(result.answer or "The model gave no valid reply.")
        break
    turns.append(Message("assistant", result.reasoning, result.tool_calls))
    for call in result.tool_calls:
        print(f"{call.name}({call.arguments})")
        unit_count = STOCK[json.loads(call.arguments)["sku"]]
        turns.append(Message("tool", str(unit_count), tool_call_id=call.id))
