"""The recorded journals, and the model that generated them."""

from pathlib import Path

JOURNAL_MODEL = "hf:HuggingFaceTB/SmolLM2-1.7B-Instruct"
"""The model's name and identity. A journal key includes the identity, so no other model can replay them."""
JOURNALS = sorted((Path(__file__).parents[1] / "journals").glob("*.jsonl.gz"))
