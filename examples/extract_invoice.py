"""Extract a record into a pydantic model, with a confidence for each field.

python examples/extract_invoice.py ollama/qwen3
"""

import sys
from datetime import date

from pydantic import BaseModel

import antmoot

TEXT = "Invoice 000123 from Acme Ltd. Please pay 1,250.50 EUR by 3 March 2027."


class Invoice(BaseModel):
    number: str
    vendor: str
    total: float
    due: date | None


result = antmoot.solve(f"Extract the invoice. {TEXT}", model=sys.argv[1:], output=Invoice)
print(repr(result.value))
for pointer, confidence in result.field_confidence.items():
    print(f"{pointer}: {confidence:.2f}")
