"""A tree of thoughts that a model expands one node at a time."""

import re
from dataclasses import dataclass, field, replace
from difflib import SequenceMatcher
from typing import TYPE_CHECKING

from antmoot.answers import get_output_type, resolve_keys, states_answer
from antmoot.core.ports import Reply
from antmoot.core.run import Run
from antmoot.core.solution import Solution
from antmoot.core.text import strip_repeated_lines
from antmoot.core.verifier import Candidate, Verifier, get_score_value, score_candidate
from antmoot.reasoning.attempts import build_request, read
from antmoot.reasoning.prompts import Messages, append_text

if TYPE_CHECKING:
    from antmoot.core.ports import Vectors

STEP_MAX_TOKENS = 256
NEXT_STEP_INSTRUCTION = "Write only the next step, on one line. If no step is left, write the Answer line."
FINISH_INSTRUCTION = "Write the remaining steps and the Answer line."
DUPLICATE_SIMILARITY = 0.9
"""The word-level similarity above which two steps with the same arithmetic are duplicates."""

_ARITHMETIC_TOKEN = re.compile(r"\d+(?:\.\d+)?|[-+*/^=]")
_EQUATION = re.compile(r"\d\s*=\s*\W?\d")


@dataclass(eq=False)
class Thought:
    """A node of the tree, which holds the steps from the root to itself."""

    id: str
    steps: tuple[str, ...] = ()
    solution: Solution | None = None
    """The parsed solution if the node is a leaf."""
    copies: int = 1
    """The number of the parent's proposals that were merged into this node."""
    children: list[Thought] | None = None
    """None until the node is expanded."""
    greedy_continuation: Reply | None = field(default=None, repr=False)
    """The greedy completion from this node to the answer, if it is already generated."""
    reply: Reply | None = field(default=None, repr=False)
    """The reply that produced the last step. None for the root. Its `step_states` start at the root."""
    rollout_count: int = 0
    """The number of rollouts that start at this node or pass through it."""

    @property
    def text(self) -> str:
        return "\n".join(self.steps)

    @property
    def answer(self) -> str | None:
        return self.solution.answer.text if self.solution and self.solution.answer else None


@dataclass
class ThoughtTree:
    """The thought generator. A step is one line, except that the last level continues to the answer.

    A node's first child is greedy and the others are sampled. One call generates the root's whole
    greedy continuation: it gives the run an immediate answer, and its later lines become the greedy
    children at deeper levels.

    A sample's seed depends on its position in the tree, so every search algorithm explores the same
    tree. A comparison of search settings is therefore paired, and pays for each node once.
    """

    run: Run
    name: str
    messages: Messages
    depth: int
    branch: int
    temperature: float = 0.7
    model: str | None = None

    def __post_init__(self) -> None:
        self.root = Thought("0")
        self._seed = self.run.random().getrandbits(32)
        if not get_output_type(
            self.run.question
        ).supports_steps:  # Without steps, every child is a complete reply.
            self.depth = 1

    async def expand(self, node: Thought) -> list[Thought]:
        """Return the node's distinct children, generating them on the first call."""
        if node.children is None:
            proposals = await self.run.map(lambda index: self._propose_child(node, index), range(self.branch))
            node.children = []
            for child in proposals:
                duplicates = (sibling for sibling in node.children if _are_duplicates(child, sibling))
                if duplicate := next(duplicates, None):
                    duplicate.copies += 1
                else:
                    child.id = f"{node.id}.{len(node.children)}"
                    node.children.append(child)
            for child in node.children:
                self._record_node(child)
        return node.children

    async def score_node(self, verifier: Verifier, node: Thought) -> float:
        """Return the verifier's score for the node, and record it in the trace."""
        reply = node.reply
        if reply and not node.solution:
            reply = replace(reply, step_states=_get_step_states(node))
        candidate = Candidate(self.messages, node.steps, node.solution, reply)
        score = await score_candidate(self.run, verifier, candidate, tree_name=self.name, node_id=node.id)
        return get_score_value(score)

    def reserve_rollout(self, node: Thought) -> int:
        """Return the index of the node's next rollout, which determines its seed. Index 0 is greedy."""
        node.rollout_count += 1
        return node.rollout_count - 1

    async def generate_rollout(self, node: Thought, index: int) -> Solution:
        """Generate a complete solution that begins with the node's steps. The tree is not modified."""
        reply = await self._generate_continuation(node, index, to_end=True)
        return await read(self.run, reply, "\n".join([*node.steps, reply.text]))

    def attach_rollout(self, node: Thought, solution: Solution) -> list[Thought]:
        """Add a rollout below `node`, merging its steps with duplicates, and return its nodes.

        The leaf is always new, so that each rollout has its own score.
        """
        assert solution.reply
        path, remainder = [], solution.reply.text
        while not node.solution:
            step, _, later_steps = remainder.strip().partition("\n")
            if len(node.steps) + 1 >= self.depth or states_answer(step) or not later_steps:
                child = Thought("", (*node.steps, remainder.strip()), solution, reply=solution.reply)
            else:
                child = Thought("", (*node.steps, step), reply=solution.reply)
            node.children = siblings = node.children or []
            duplicates = (
                sibling for sibling in siblings if not child.solution and _are_duplicates(child, sibling)
            )
            if not (node_to_enter := next(duplicates, None)):
                child.id = f"{node.id}.{len(siblings)}"
                siblings.append(node_to_enter := child)
                self._record_node(child)
            node, remainder = node_to_enter, later_steps
            node.rollout_count += 1
            path.append(node)
        return path

    async def _propose_child(self, node: Thought, index: int) -> Thought:
        is_last_level = len(node.steps) + 1 >= self.depth
        if index == 0 and node is self.root:
            node.greedy_continuation = await self._generate_continuation(node, index, to_end=True)
            await read(self.run, node.greedy_continuation)
        if index == 0 and (reply := node.greedy_continuation):
            step, _, remainder = reply.text.strip().partition("\n")
            if is_last_level or states_answer(step) or not remainder:
                return await self._build_leaf(node, reply)
            continuation = replace(reply, text=remainder)
            return Thought("", (*node.steps, step), greedy_continuation=continuation, reply=reply)

        if not is_last_level:
            reply = await self._generate_continuation(node, index, to_end=False)
            if states_answer(reply.text):
                return await self._build_leaf(node, reply)
            # Empty text is a blank line or the end of the reply. Only a full continuation shows which.
            if reply.text:
                return Thought("", (*node.steps, reply.text), reply=reply)
        return await self._build_leaf(node, await self._generate_continuation(node, index, to_end=True))

    async def _generate_continuation(self, node: Thought, index: int, *, to_end: bool) -> Reply:
        temperature = self.temperature if index else 0.0
        request = build_request(self.run, self.messages, temperature=temperature)
        request = request if to_end else replace(request, max_tokens=STEP_MAX_TOKENS)
        if supports_prefill := self.run.model(self.model).prefills:
            prefill = "".join(f"{step}\n" for step in node.steps)
            request = replace(request, prefill=prefill, stop=() if to_end else ("\n",))
        elif node.steps or not to_end:
            instruction = FINISH_INSTRUCTION if to_end else NEXT_STEP_INSTRUCTION
            task = f"Steps so far:\n{node.text or '(none)'}\n\n{instruction}"
            request = replace(request, messages=append_text(self.messages, task))
        seed_key = f"{self._seed}/{node.id}/{index}/{to_end}"
        reply = await self.run.ask(request, model=self.model, purpose="think", seed_key=seed_key)
        text = f"{reply.text.strip()}\n".removeprefix(f"{node.text}\n")
        if not supports_prefill:  # Without a prefill, models often repeat previous steps.
            text = strip_repeated_lines(text, node.text)
        step_states = reply.step_states
        if step_states is not None and (prefix_states := _get_step_states(node)) is not None:
            import numpy as np

            step_states = np.concatenate([prefix_states, step_states])
        return replace(reply, text=text.strip(), step_states=step_states)

    async def _build_leaf(self, parent: Thought, reply: Reply) -> Thought:
        leaf = Thought("", (*parent.steps, reply.text.strip()), reply=reply)
        leaf.solution = await read(self.run, reply, leaf.text)
        return leaf

    def _record_node(self, node: Thought) -> None:
        assert node.reply
        self.run.note(
            "thought",
            tree=self.name,
            id=node.id,
            text=node.steps[-1],
            answer=node.answer,
            copies=node.copies,
            call=node.reply.call,
        )


def _get_step_states(node: Thought) -> Vectors | None:
    """Return the rows of an inner node's steps. Its reply may continue past them."""
    step_states = node.reply.step_states if node.reply else None
    return None if step_states is None else step_states[: len(node.steps)]


def _are_duplicates(first: Thought, second: Thought) -> bool:
    """Return whether two siblings have the same answer, the same equation, or near-identical wording."""
    if first.solution and second.solution:
        first_key, second_key = resolve_keys([first.solution.answer, second.solution.answer])
        return first_key == second_key
    if first.solution or second.solution:
        return False
    first_step, second_step = first.steps[-1], second.steps[-1]
    if _ARITHMETIC_TOKEN.findall(first_step) != _ARITHMETIC_TOKEN.findall(second_step):
        return False
    if _EQUATION.search(first_step) and _EQUATION.search(second_step):
        return True
    matcher = SequenceMatcher(None, first_step.lower().split(), second_step.lower().split())
    return matcher.ratio() > DUPLICATE_SIMILARITY
