"""Extraction, comparison, grading and voting of final answers."""

from antmoot.answers.classification import recognise
from antmoot.answers.extraction import read_answer
from antmoot.answers.grading import exact_match, is_correct, is_gradable, token_f1
from antmoot.answers.keys import resolve_keys
from antmoot.answers.markers import states_answer
from antmoot.answers.outputs import OutputType, get_output_type
from antmoot.answers.voting import VoteGroup, tally, unanimous, vote

__all__ = [
    "OutputType",
    "VoteGroup",
    "exact_match",
    "get_output_type",
    "is_correct",
    "is_gradable",
    "read_answer",
    "recognise",
    "resolve_keys",
    "states_answer",
    "tally",
    "token_f1",
    "unanimous",
    "vote",
]
