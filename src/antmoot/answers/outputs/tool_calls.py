"""Answers that are calls of the caller's tools, or else a text reply. The calls are never executed."""

import hashlib
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from math import fsum
from typing import Any

from antmoot.answers.json_values import compute_json_key, format_json, parse_json
from antmoot.answers.outputs.base import OutputType
from antmoot.answers.outputs.json import JsonOutput
from antmoot.answers.records import get_least_certain
from antmoot.answers.schemas import compile_schema, remove_defaults
from antmoot.answers.voting import tally
from antmoot.answers.wording import build_open_answer
from antmoot.core.ports import Reply, Request
from antmoot.core.question import ToolCall
from antmoot.core.solution import Answer, RecordAnswer, Solution

_VALID_ID = re.compile(r"[!-~]+")
_NUMBER = re.compile(r"-?\d+(?:[.,]\d+)*")
_MAX_FACTUAL_REPLY_LENGTH = 400
"""Text replies up to this many characters disagree if their numbers differ. Longer ones are prose."""

_Voter = tuple[Solution, float]


@dataclass(frozen=True, kw_only=True)
class ToolAnswer(RecordAnswer):
    calls: tuple[ToolCall, ...] = ()
    """Empty for a text reply."""
    claims: tuple[str, ...]
    """What is voted on, sorted: the key of each call, or the numbers or the JSON value of a text reply."""


class ToolCallsOutput(OutputType):
    """Calls of `Question.tools`. The vote is on call against no call, and then on the set of calls."""

    is_whole_reply = True

    @property
    def instructions(self) -> str:
        if not self.question.json_schema:
            return ""
        return f"When you do not call a tool: {JsonOutput(self.question).instructions}"

    def constrain_request(self, request: Request) -> Request:
        return replace(request, tools=tuple(self.question.tools), tool_choice=self.question.tool_choice)

    def constrain_retry(self, request: Request, previous_solutions: Sequence[Solution]) -> Request:
        """Require a call if every reply so far calls known tools, and one has invalid arguments.

        The embedded engine constrains the arguments only of a required call.
        """
        known_names = {tool.name for tool in request.tools}
        called_names = [
            {call.name for call in solution.reply.tool_calls} if solution.reply else set()
            for solution in previous_solutions
        ]
        has_chosen_to_call = all(names and names <= known_names for names in called_names)
        has_invalid_call = any(solution.answer is None for solution in previous_solutions)
        if request.tool_choice == "auto" and has_chosen_to_call and has_invalid_call:
            return replace(request, tool_choice="required")
        return request

    async def parse_reply(self, reply: Reply) -> Answer | None:
        return self._parse_calls(reply.tool_calls) if reply.tool_calls else await super().parse_reply(reply)

    async def parse_text(self, text: str) -> Answer | None:
        if self.question.tool_choice not in ("auto", "none"):
            return None
        if self.question.json_schema:
            answer = await JsonOutput(self.question).parse_text(text)
            claims = [answer.key] if answer else []
        else:
            answer = build_open_answer(text)
            claims = sorted(set(_NUMBER.findall(text))) if len(text) <= _MAX_FACTUAL_REPLY_LENGTH else []
        return answer and ToolAnswer(answer.text, answer.key, field_voter=self, claims=tuple(claims))

    async def is_correct(self, answer: str, gold: str) -> bool:
        """Compare lists of calls by key. The gold answer `[]` expects a text reply."""
        actual, expected = self._parse_call_list(answer), self._parse_call_list(gold)
        if actual or expected:
            return bool(actual and expected and actual.key == expected.key)
        return gold.strip() == "[]" or await super().is_correct(answer, gold)

    def get_value(self, answer: Answer) -> Any:
        """Return the id, name and argument text of each call, or else the text of the reply."""
        # Under a user's `key` function, only the text of an answer is retained.
        parsed = answer if isinstance(answer, ToolAnswer) else self._parse_call_list(answer.text)
        return [asdict(call) for call in parsed.calls] if parsed and parsed.calls else answer.text

    def merge(self, solutions: Sequence[Solution], weights: Sequence[float]) -> Solution | None:
        """Return the winning sample as it was written. Calls of different samples are never combined."""
        groups, _ = _rank_groups(solutions, weights)
        if not groups or not (total_weight := fsum(weights)):
            return None
        # Among text replies with the same claims, `tally` finds the one most similar to the others.
        winner = tally(*zip(*groups[0], strict=True))[0]
        return winner.solutions[0].with_confidence(min(1.0, winner.weight / total_weight))

    def count_top_votes(self, solutions: Sequence[Solution]) -> tuple[int, int]:
        groups, opposing_count = _rank_groups(solutions, [1.0] * len(solutions))
        counts = [*map(len, groups), 0, 0]
        top_votes, second_votes = get_least_certain((counts[0], counts[1]), (sum(counts), opposing_count))
        return round(top_votes), round(second_votes)

    def _parse_call_list(self, text: str) -> ToolAnswer | None:
        """Parse the text of an answer: a JSON array of objects with `name` and `arguments`."""
        try:
            calls = [ToolCall(call["name"], format_json(call["arguments"])) for call in parse_json(text)]
        except ValueError, TypeError, KeyError:
            return None
        return self._parse_calls(calls) if calls else None

    def _parse_calls(self, calls: Sequence[ToolCall]) -> ToolAnswer | None:
        calls = [replace(call, arguments=call.arguments.strip() or "{}") for call in calls]
        keys = [key for call in calls if (key := self._compute_call_key(call))]
        if len(keys) < len(calls):
            return None
        items = (f'{{"name": {format_json(call.name)}, "arguments": {call.arguments}}}' for call in calls)
        claims = tuple(sorted(keys))
        text, key = f"[{', '.join(items)}]", f"calls:{','.join(claims)}"
        return ToolAnswer(text, key, field_voter=self, calls=self._assign_ids(calls), claims=claims)

    def _compute_call_key(self, call: ToolCall) -> str | None:
        """Return the name with canonical arguments, or None if the question does not allow the call."""
        tool = next((tool for tool in self.question.tools if tool.name == call.name), None)
        if tool is None or self.question.tool_choice not in ("auto", "required", call.name):
            return None
        try:
            arguments = parse_json(call.arguments)
        except ValueError:
            return None
        validator = compile_schema(tool.parameters)
        canonical = remove_defaults(arguments, tool.parameters, tool.parameters)
        # A default is accepted even if it violates its own schema, as `"default": null` often does.
        if isinstance(arguments, dict) and (validator.is_valid(arguments) or validator.is_valid(canonical)):
            return f"{call.name!r}{compute_json_key(canonical)}"
        return None

    def _assign_ids(self, calls: Sequence[ToolCall]) -> tuple[ToolCall, ...]:
        """Replace each id that is missing, malformed or already used in the conversation."""
        turns = (*self.question.history, *self.question.tool_turns)
        used_ids = {call.id for turn in turns for call in turn.tool_calls}
        identified_calls = []
        for index, call in enumerate(calls):
            call_id = call.id
            if call_id in used_ids or not _VALID_ID.fullmatch(call_id):
                digest = hashlib.blake2b(ascii((len(turns), index, call)).encode(), digest_size=12)
                call_id = f"call_{digest.hexdigest()}"
            used_ids.add(call_id)
            identified_calls.append(replace(call, id=call_id))
        return tuple(identified_calls)


def _rank_groups(solutions: Sequence[Solution], weights: Sequence[float]) -> tuple[list[list[_Voter]], float]:
    """Decide call against no call. Return that side's groups, best first, and the other side's weight."""
    sides: dict[bool, dict[tuple[str, ...], list[_Voter]]] = defaultdict(lambda: defaultdict(list))
    side_weights: dict[bool, float] = defaultdict(float)
    for solution, weight in zip(solutions, weights, strict=True):
        if solution.is_valid and isinstance(answer := solution.answer, ToolAnswer):
            sides[bool(answer.calls)][answer.claims].append((solution, weight))
            side_weights[bool(answer.calls)] += weight
    if not sides:
        return [], 0.0
    has_calls = max(side_weights, key=side_weights.__getitem__)
    groups = sides[has_calls]
    claim_counts = Counter(claim for claims, voters in groups.items() for claim in claims * len(voters))

    def compute_rank(claims: tuple[str, ...]) -> tuple[float, float]:
        """A tie goes to the group whose claims recur most in other groups."""
        mean_count = sum(claim_counts[claim] for claim in claims) / max(len(claims), 1)
        return fsum(weight for _, weight in groups[claims]), mean_count

    ranking = sorted(groups, key=compute_rank, reverse=True)
    return [groups[claims] for claims in ranking], side_weights[not has_calls]
