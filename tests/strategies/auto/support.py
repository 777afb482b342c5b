"""Scripted models and gates for the tests of `auto`."""

from antmoot.reasoning.gate_file import MANIFEST_FILE
from antmoot.strategies.auto.policy import Policy
from antmoot.training.gate.stages import Gate
from tests.support.scripted import ScriptedModel, reply_in_sequence

QUESTION = "A box holds some eggs. How many are in all the boxes?"


def make_answering_model(*answers, **options):
    """Return a model that gives `answers` in sequence, each with different reasoning."""
    replies = [
        f"{index}. Count them.\nAdd them.\nCheck.\nAnswer: {answer}" for index, answer in enumerate(answers)
    ]
    return ScriptedModel(reply_in_sequence(*replies), **options)


def write_gate(directory, **changes):
    policy = Policy.create_untrained(1).with_fields(**{"kinds": ["number"], **changes})
    gate = Gate(models=[{"name": "scripted", "identity": "scripted"}], policies=[policy])
    (directory / MANIFEST_FILE).write_text(gate.model_dump_json())
    return directory
