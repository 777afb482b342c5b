"""Fast operations on the requests and replies of a vote, whose samples differ only in their seeds."""

from dataclasses import fields
from operator import attrgetter

from antmoot.core.ports import Reply, Request

_PER_SAMPLE_FIELDS = ("seed", "reserved_tokens", "should_abort", "on_text")

get_prompt_fields = attrgetter(
    *(field.name for field in fields(Request) if field.name not in _PER_SAMPLE_FIELDS)
)
"""Returns a tuple that is equal for all samples of one prompt, and is cheap to compare."""


def copy_with[T: (Request, Reply)](instance: T, /, **changes: object) -> T:
    """Act as `dataclasses.replace`, but several times faster, because each layer of a call makes a copy."""
    copy = object.__new__(type(instance))
    vars(copy).update(vars(instance), **changes)
    return copy
