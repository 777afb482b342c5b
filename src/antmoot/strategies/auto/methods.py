"""The methods by which `auto` makes an attempt. `ant`, `judge` and `shortlist` read previous attempts."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from string import ascii_uppercase
from typing import Literal

from antmoot.answers import get_output_type
from antmoot.core.errors import BudgetExceededError
from antmoot.core.ports import Finish, ReasoningEffort, Reply, Request, get_capacity
from antmoot.core.question import Question
from antmoot.core.run import Run
from antmoot.core.solution import Answer, Solution
from antmoot.core.verifier import Candidate, Score, Verifier, score_candidate
from antmoot.reasoning.attempts import build_request, read, suppress_model_error
from antmoot.reasoning.labels import LABEL_MAX_TOKENS
from antmoot.reasoning.programs import build_program_request, run_program
from antmoot.reasoning.prompts import (
    Messages,
    build_merge_prompt,
    get_revision_prefill,
    join_revision,
    opening,
)
from antmoot.strategies.auto.retrieval import RETRIEVED_PASSAGE_COUNT, retrieve_passages
from antmoot.strategies.auto.shortlist import select_shortlist
from antmoot.verifiers.features import MAX_SCANNED_LENGTH, compute_verifier_feature, extract_features

Method = Literal[
    "draft", "sample", "decompose", "quote", "program", "glance", "skim", "shortlist", "think", "ant", "judge"
]

SAMPLING_TEMPERATURE = 0.7
MIN_RUNNER_UP_RATIO = 0.5
"""`judge` is available when the second answer has more than this fraction of the first's probability."""
MAX_SAMPLED_ATTEMPTS = 1024


@dataclass(frozen=True, kw_only=True)
class MethodSpec:
    """The static properties of a method."""

    is_sampled: bool = False
    """If False, the method is greedy, so a second attempt would be a duplicate."""
    starts_greedy: bool = False
    """Whether the first attempt of a sampled method is greedy."""
    shares_prompt: bool = True
    """Whether it uses the default prompt, which a prefix cache bills only once."""
    is_prose: bool = True
    reads_history: bool = False
    """Whether it depends on previous attempts, in which case training cannot simulate it."""
    reads_draft: bool = False
    """Whether it depends on its model's draft and on no other attempt, and therefore follows the draft."""
    relative_cost: float = 1
    """The assumed cost relative to a draft's, until it is measured."""
    relative_weight: float = 1
    """The assumed weight relative to a draft's, until it is measured."""
    prefill: str = ""
    """The start of the reply. A small model ignores an instruction but continues a prefill."""
    instruction: str = ""
    """Replaces `prefill` on a model that does not support prefills."""

    @property
    def max_attempts(self) -> int:
        return MAX_SAMPLED_ATTEMPTS if self.is_sampled else 1


METHODS: dict[Method, MethodSpec] = {
    "draft": MethodSpec(),
    "sample": MethodSpec(is_sampled=True),
    "decompose": MethodSpec(
        prefill="To find", instruction="Split the question into smaller ones, and answer each in turn."
    ),
    "quote": MethodSpec(prefill="We are told that", instruction="First quote the facts that matter."),
    "program": MethodSpec(shares_prompt=False, is_prose=False),
    "glance": MethodSpec(
        is_prose=False,
        relative_cost=0.2,
        relative_weight=0.7,
        prefill="Answer:",
        instruction="Give only the letter.",
    ),
    "skim": MethodSpec(
        is_sampled=True, starts_greedy=True, shares_prompt=False, relative_cost=0.4, relative_weight=0.9
    ),
    "shortlist": MethodSpec(
        is_sampled=True, starts_greedy=True, shares_prompt=False, reads_draft=True, relative_cost=0.3
    ),
    "think": MethodSpec(is_sampled=True, shares_prompt=False, relative_cost=10, relative_weight=1.7),
    "ant": MethodSpec(is_sampled=True, reads_history=True, relative_cost=0.5, relative_weight=0.7),
    "judge": MethodSpec(shares_prompt=False, reads_history=True, relative_cost=2),
}


@dataclass(frozen=True)
class Attempt:
    """One reply, with its parsed solution and its features."""

    method: Method
    model: str
    solution: Solution
    features: dict[str, float]
    text: str
    """The first `MAX_SCANNED_LENGTH` characters of the thinking, the prefill and the reply."""
    finish: Finish
    parent_call: str | None = None
    """For `ant`, the path of the call whose first lines it continued."""
    score: Score | None = None

    @property
    def valid_answer(self) -> Answer | None:
        """The answer, unless the user's check rejected it."""
        return self.solution.answer if self.solution.is_valid else None

    @property
    def key(self) -> str | None:
        return self.valid_answer.key if self.valid_answer else None


def get_prompt_key(method: Method, model_index: int) -> tuple[int, str]:
    """Return a key that is equal for attempts that share a cached prompt."""
    return model_index, "" if METHODS[method].shares_prompt else method


def is_applicable(method: Method, question: Question) -> bool:
    """Return whether `method` supports this kind of question."""
    match method:
        case "program":
            return get_output_type(question).supports_programs
        case "decompose" | "quote" | "ant" | "judge":
            return get_output_type(question).supports_steps
        case "glance":
            return bool(question.choices) and get_output_type(question).supports_steps
        case "skim":
            return len(question.context) > RETRIEVED_PASSAGE_COUNT
        case "shortlist":
            return bool(select_shortlist(question))
    return True


def is_available(
    run: Run, method: Method, model: str, history: Sequence[Attempt], ranking: Sequence[Solution]
) -> bool:
    """Return whether `method` can run after the attempts in `history`, whose answers are in `ranking`."""
    if not is_applicable(method, run.question):
        return False
    if method == "ant":
        return any(_compute_pheromone(history)) and run.model(model).prefills
    if method == "judge":
        probabilities = [solution.confidence or 0 for solution in ranking]
        return len(ranking) > 1 and probabilities[1] > MIN_RUNNER_UP_RATIO * probabilities[0]
    return True


async def run_method(
    run: Run,
    method: Method,
    model: str,
    *,
    repetition: int = 0,
    history: Sequence[Attempt] = (),
    ranking: Sequence[Solution] = (),
    should_abort: Callable[[str], bool] | None = None,
    verifier: Verifier | None = None,
    controls_thinking: bool = False,
    constrains_retries: bool = False,
) -> Attempt:
    """Make one attempt. `repetition` counts the previous attempts by `method` and `model` on this question.

    `ant` continues an attempt from `history`, `shortlist` includes the label of the draft in `history`, and
    `judge` compares the first two solutions of `ranking`.
    With `controls_thinking`, the model thinks only for the method `think`. With `constrains_retries`, invalid
    replies in `history` may tighten the request's constraints.
    """
    # A walk that picks each branch in proportion to the pheromone below it ends at an attempt in proportion
    # to that attempt's deposit, so one weighted sample replaces the walk.
    parent = run.random().choices(history, _compute_pheromone(history))[0] if method == "ant" else None
    if method == "shortlist":
        request = _build_shortlist_request(run, model, history)
    else:
        request = _build_request(run, method, model, parent, ranking)
    is_in_process = get_capacity(run.model(model)).is_in_process
    # At temperature 0, an embedded model thinks with its recommended sampling settings.
    starts_greedy = METHODS[method].starts_greedy or (method == "think" and is_in_process)
    if METHODS[method].is_sampled and (repetition or not starts_greedy):
        request = replace(request, temperature=SAMPLING_TEMPERATURE)
    # A server may reject a constraint that the user did not request.
    if constrains_retries and is_in_process:
        previous_solutions = [attempt.solution for attempt in history]
        request = get_output_type(run.question).constrain_retry(request, previous_solutions)
    if controls_thinking:
        request = replace(request, reasoning_effort=_get_reasoning_effort(run, method, model))
    if method == "think":
        should_abort = None
    reply = await run.ask(
        replace(request, return_logprobs=True, should_abort=should_abort),
        model=model,
        purpose=method,
        # Every policy draws the same samples, so one collection replays all of them.
        seed_key=f"{method}/{repetition}",
    )
    solution = await _parse_solution(run, method, request, reply)
    # Features are fitted, and a head is trained, on replies without thinking.
    features = {} if method == "think" else extract_features(run.question, reply, solution)
    score, is_in_head_domain = None, METHODS[method].is_prose and method != "think"
    if verifier and solution.is_valid and (verifier.name != "head" or is_in_head_domain):
        candidate = Candidate.from_solution(opening(run.question), solution)
        if score := await _score_within_budget(run, verifier, candidate):
            features["verifier"] = compute_verifier_feature(score)
    return Attempt(
        method,
        model,
        solution,
        features=features,
        text=(reply.thinking + solution.reasoning)[:MAX_SCANNED_LENGTH],
        finish=reply.finish,
        parent_call=parent.solution.call if parent else None,
        score=score,
    )


async def _score_within_budget(run: Run, verifier: Verifier, candidate: Candidate) -> Score | None:
    """Return None if the verifier's call fails or exceeds the budget, so that the attempt still counts."""
    try:
        return await suppress_model_error(run, score_candidate(run, verifier, candidate))
    except BudgetExceededError:
        return None


def _get_reasoning_effort(run: Run, method: Method, model: str) -> ReasoningEffort | None:
    """Return the effort that switches thinking on or off for `method`, or None if the run does so."""
    if method == "think":
        # A model that thinks by default may still skip thinking unless the request sets an effort.
        return "medium" if run.reasoning_effort in (None, "none") else None
    thinks_by_default = get_capacity(run.model(model)).default_thinking
    return "none" if thinks_by_default or run.reasoning_effort else None


def _build_request(
    run: Run, method: Method, model: str, parent: Attempt | None, ranking: Sequence[Solution]
) -> Request:
    question, supports_prefill, spec = run.question, run.model(model).prefills, METHODS[method]
    if method == "program":
        return build_program_request(run, "", supports_prefill)
    if method == "skim":
        question = replace(question, context=retrieve_passages(question))
    messages: Messages | None
    if method == "judge":
        messages = build_merge_prompt(question, ranking[:2])
        prefill = get_revision_prefill(question, supports_prefill)
    else:
        instruction = "" if supports_prefill else spec.instruction
        messages = opening(question, after=instruction) if instruction or method == "skim" else None
        prefill = _get_reasoning_prefix(parent) if parent else spec.prefill
    request = build_request(run, messages, prefill=prefill if supports_prefill else "")
    if method == "glance":
        labels = tuple(ascii_uppercase[: len(question.choices)])
        return replace(request, max_tokens=LABEL_MAX_TOKENS, labels=labels)
    return request


def _build_shortlist_request(run: Run, model: str, history: Sequence[Attempt]) -> Request:
    """Restrict the labels to the shortlist and the draft's label. If the draft has none, allow them all."""
    drafts = (attempt for attempt in history if (attempt.method, attempt.model) == ("draft", model))
    if not (draft_answer := next((draft.valid_answer for draft in drafts), None)):
        return build_request(run, temperature=SAMPLING_TEMPERATURE)
    labels = tuple(dict.fromkeys([*select_shortlist(run.question), draft_answer.text]))
    return replace(build_request(run, opening(replace(run.question, labels=labels))), allowed_texts=labels)


async def _parse_solution(run: Run, method: Method, request: Request, reply: Reply) -> Solution:
    if method == "program":
        return (await run_program(run, request, reply)).solution
    if request.labels and reply.labels:
        top_label = max(reply.labels, key=reply.labels.__getitem__)
        return await read(run, replace(reply, finish="stop"), f"Answer: {top_label}")
    if method == "judge":
        return await read(run, reply, join_revision(request.prefill, reply.text), verdict=reply.text.strip())
    return await read(run, reply, request.prefill + reply.text)


def _compute_pheromone(attempts: Sequence[Attempt]) -> list[int]:
    """Return, for each attempt, how many others reached its answer from a different first line."""

    def get_first_line(attempt: Attempt) -> str:
        return attempt.solution.reasoning.partition("\n")[0]

    return [
        sum(
            other.key == attempt.key and get_first_line(other) != get_first_line(attempt)
            for other in attempts
        )
        if attempt.key and _get_reasoning_prefix(attempt)
        else 0
        for attempt in attempts
    ]


def _get_reasoning_prefix(attempt: Attempt) -> str:
    """Return the first half of the reasoning in complete lines, or "" for a program."""
    lines = attempt.solution.reasoning.splitlines(keepends=True)
    return "" if lines[:1] == ["```python\n"] else "".join(lines[: (len(lines) - 1) // 2])
