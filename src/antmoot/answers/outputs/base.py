"""The interface of an output type."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

from antmoot.core.ports import Reply, Request
from antmoot.core.question import Question
from antmoot.core.solution import Answer, Solution
from antmoot.core.text import split_thinking, strip_special_tokens


@dataclass(frozen=True)
class OutputType:
    """The prompt, the parser and the equivalence of one type of answer, for one question.

    Strategies read its attributes, and never test `Question.kind`.
    """

    question: Question

    examples: ClassVar[Sequence[tuple[Question, str]]] = ()
    """Few-shot questions with their replies, for the brief prompt style."""
    is_comparable: ClassVar[bool] = True
    """Whether equal answers recur across samples, so that a vote is informative."""
    is_whole_reply: ClassVar[bool] = False
    """Whether the reply is the answer itself, rather than reasoning that ends in an answer line."""
    supports_steps: ClassVar[bool] = False
    """Whether a reply is one step on each line and then "Answer:", so that it can be prefilled, branched
    and concluded."""
    supports_programs: ClassVar[bool] = False
    """Whether the output of a program can be the answer."""
    is_executable: ClassVar[bool] = False
    """Whether an answer is code, whose outputs in the sandbox can serve as its key."""
    has_paraphrases: ClassVar[bool] = False
    """Whether answers with different keys may mean the same, which only a model can determine."""

    @property
    def instructions(self) -> str:
        """The text to append to the system prompt. If it is empty, the caller's messages are unchanged."""
        return ""

    def constrain_request(self, request: Request) -> Request:
        """Return the request for a complete solution, with this type's schema, allowed texts or tools."""
        return request

    def constrain_retry(self, request: Request, previous_solutions: Sequence[Solution]) -> Request:
        """Return `request` with any further constraint that the errors in `previous_solutions` justify."""
        return request

    async def parse_reply(self, reply: Reply) -> Answer | None:
        """Return the answer in a complete reply, or None if it has none."""
        text = strip_special_tokens(split_thinking(reply.text)[1]).strip()
        return await self.parse_text(text) if text else None

    async def parse_text(self, text: str) -> Answer | None:
        """Return the answer in a reply's text, which is not empty and has no thinking."""
        raise NotImplementedError

    async def is_correct(self, answer: str, gold: str) -> bool:
        """Return whether the text of an answer is equivalent to one gold answer."""
        actual, expected = await self.parse_text(answer), await self.parse_text(gold)
        return actual is not None and expected is not None and actual.key == expected.key

    def get_value(self, answer: Answer) -> object:
        """Return `Result.value`."""
        return answer.text

    def find_ungrounded_fields(self, answer: Answer) -> set[str]:
        """Return the fields of `answer` that the input does not support. Each has one vote against it."""
        return set()

    def compute_field_confidence(self, answer: Answer, solutions: Sequence[Solution]) -> dict[str, float]:
        """Return `Result.field_confidence`: the support of `solutions` for each field of `answer`."""
        return {}
