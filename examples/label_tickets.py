"""Label support tickets with a closed set, and send the doubtful ones to a person.

python examples/label_tickets.py ollama/qwen3
"""

import sys
from typing import Literal

import antmoot

Category = Literal["billing", "bug", "feature request", "unknown"]
MIN_CONFIDENCE = 0.6
TICKETS = ["I was charged twice in March.", "The export button does nothing."]

for ticket in TICKETS:
    result = antmoot.solve(ticket, model=sys.argv[1:], output=Category, system="You triage support tickets.")
    queue = result.answer if (result.confidence or 0) >= MIN_CONFIDENCE else "manual review"
    print(f"{ticket} -> {queue}")
