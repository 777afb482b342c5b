"""Extraction of the final answer from a reply."""

from antmoot.answers.outputs import get_output_type
from antmoot.core.ports import Reply
from antmoot.core.question import Question
from antmoot.core.solution import Answer
from antmoot.core.usage import Usage

_NO_USAGE = Usage()


async def read_answer(text: str, question: Question) -> Answer | None:
    """Extract the final answer from a model's reply.

    Args:
        text: The reply. Content in think tags is ignored.
        question: The question, whose kind determines how the answer is parsed.

    Returns:
        The answer, or None if the reply abstains or contains no answer.

    Raises:
        InputError: If the question's kind is "choice" and it has no options.
        AntmootError: If the formula parser's subprocess fails to start.
    """
    return await get_output_type(question).parse_reply(Reply(text, _NO_USAGE))
