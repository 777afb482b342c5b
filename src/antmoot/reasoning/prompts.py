"""Prompt text, and the functions that assemble prompts.

Text that calls share comes first (instructions, examples, passages, question, steps) and text that
differs between sibling calls comes last, which maximizes hits in a server's prefix cache.
"""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from string import ascii_uppercase

from antmoot.answers import get_output_type
from antmoot.answers.classification import has_fixed_prompt
from antmoot.core.question import Message, Question
from antmoot.core.solution import Solution

Messages = tuple[Message, ...]

SOLUTION_REVIEW_QUESTION = "Does the proposed solution use every fact correctly and answer what was asked?"
STEPS_REVIEW_QUESTION = "Are these first steps correct?"
REJECTION_NOTICE = "That answer was checked, and it is wrong."
FIRST_STEP = "Step 1:"
MAX_REJECTED_LENGTH = 8000
MAX_RESTATED_LENGTH = 2000
"""In characters. Repeating a longer question costs more tokens than the copied solution that it prevents."""


def opening(question: Question, *, before: str = "", after: str = "") -> Messages:
    """Build the standard prompt: the question with its history, passages, choices and answer format.

    Args:
        question: The question to ask. An open-ended one gets no instructions or examples.
        before: Text to insert before the question's text, after any passages.
        after: Text to insert after the question's text and choices.

    Returns:
        The messages, ending with the user turn that contains the question.
    """
    output_type = get_output_type(question)
    if not (instructions := output_type.instructions):
        return (*question.history, _build_question_turn(question, before, after), *question.tool_turns)
    examples = [
        message
        for example, solution in output_type.examples
        if question.prompt_style == "brief"
        for message in (Message("user", format_question(example)), Message("assistant", solution))
    ]
    # After long passages, a small model ignores the answer format unless it is repeated.
    after = join_paragraphs(instructions if question.context else "", after)
    return build_prompt(question, instructions, examples, before=before, after=after)


def build_prompt(
    question: Question, instructions: str, examples: Iterable[Message], *, before: str = "", after: str = ""
) -> Messages:
    """Build a prompt with the given system instructions and few-shot turns."""
    system_texts = [message.content for message in question.history if message.role == "system"]
    # In a conversation, examples are omitted because they would appear to be the user's earlier turns.
    turns = [message for message in question.history if message.role != "system"] or examples
    return (
        Message("system", join_paragraphs(*system_texts, instructions)),
        *turns,
        _build_question_turn(question, before, after),
        *question.tool_turns,
    )


def _build_question_turn(question: Question, before: str, after: str) -> Message:
    return Message("user", join_paragraphs(*question.context, before, format_question(question), after))


def format_question(question: Question) -> str:
    """Return the question verbatim, followed by its lettered choices."""
    choices = (
        f"{letter}. {choice}" for letter, choice in zip(ascii_uppercase, question.choices, strict=False)
    )
    return "\n".join([question.text, *choices])


def append_turn(messages: Messages, reply: str, instruction: str) -> Messages:
    """Return `messages` followed by an assistant turn and a user turn."""
    return (*messages, Message("assistant", reply.strip() or "(no reply)"), Message("user", instruction))


def append_text(messages: Messages, text: str) -> Messages:
    """Return `messages` with a paragraph appended to the last turn."""
    return (*messages[:-1], replace(messages[-1], content=join_paragraphs(messages[-1].content, text)))


def append_rejection(messages: Messages, question: Question, rejections: Mapping[str, str]) -> Messages:
    """Append the last answer that a check rejected with a message, unless the caller's prompt is fixed."""
    answer = next((answer for answer in reversed(list(rejections)) if rejections[answer]), None)
    if answer is None or has_fixed_prompt(question) or messages[-1].role != "user":
        return messages
    return append_text(
        messages,
        f"This earlier answer failed a check:\n{answer[:MAX_REJECTED_LENGTH]}\n\n"
        f"The check reported: {rejections[answer][:MAX_RESTATED_LENGTH]}\nGive a corrected answer.",
    )


def build_review_prompt(messages: Messages, work: Solution | str, reply_format: str) -> Messages:
    """Build a prompt to judge a solution or, if `work` is a string, its first steps.

    The work is quoted in the user turn, because a small model approves of its own assistant turns.
    """
    text, criterion = (
        (work, STEPS_REVIEW_QUESTION) if isinstance(work, str) else (work.reasoning, SOLUTION_REVIEW_QUESTION)
    )
    return append_text(
        messages, join_paragraphs(f"Proposed solution:\n{text}", f"{criterion} {reply_format}")
    )


def format_numbered(label: str, texts: Iterable[str]) -> str:
    """Format `texts` as paragraphs headed by `label` and a number that starts at 1."""
    return join_paragraphs(*(f"{label} {number}:\n{text.strip()}" for number, text in enumerate(texts, 1)))


def join_paragraphs(*parts: str) -> str:
    """Join the non-empty parts with blank lines."""
    return "\n\n".join(part for part in parts if part)


def build_merge_prompt(question: Question, solutions: Iterable[Solution], role_text: str = "") -> Messages:
    """Build a prompt that shows `solutions` and asks for a better one."""
    return append_text(opening(question), format_solutions(question, solutions, role_text))


def format_solutions(question: Question, solutions: Iterable[Solution], role_text: str = "") -> str:
    """Format the solutions that have an answer, an instruction to improve on them, and `role_text`."""
    texts = [format_solution(solution) for solution in solutions if solution.answer]
    if not texts:
        return role_text
    rewrite_instruction = _get_rewrite_instruction(question)
    instruction = f"Any of these may be wrong. Check them against the question, then {rewrite_instruction}"
    return join_paragraphs(
        format_numbered("Solution", texts), instruction, role_text, _restate_question(question)
    )


def build_refine_prompt(question: Question, solution: Solution, critique: str = "") -> Messages:
    """Build a prompt to correct `solution`. If it has no answer, return the standard prompt instead."""
    if solution.answer is None:
        return opening(question)
    rejection = REJECTION_NOTICE if solution.verified is False else ""
    instruction = join_paragraphs(
        rejection,
        critique,
        f"Check each step and mend any mistake, then {_get_rewrite_instruction(question)}",
    )
    return append_turn(opening(question), solution.reasoning, instruction)


def get_refine_prefill(question: Question) -> str:
    """Return the prefill of a revision. Without it, a small model repeats the prompt's end or only agrees."""
    if not get_output_type(question).supports_steps:
        return ""
    return "I will work it out again from the question, in short steps.\n"


def get_revision_prefill(question: Question, supports_prefill: bool) -> str:
    """Return `get_refine_prefill` plus `FIRST_STEP`, without which a small model copies "Solution 1"."""
    prefill = get_refine_prefill(question)
    return prefill + FIRST_STEP if prefill and supports_prefill else prefill


def join_revision(prefill: str, text: str) -> str:
    """Return the text of a revision, with the prefilled `FIRST_STEP` if `text` continues that step."""
    return FIRST_STEP + text if prefill.endswith(FIRST_STEP) and text.startswith(" ") else text


def format_solution(solution: Solution) -> str:
    """Format a solution for inclusion in a prompt, noting whether the check rejected it."""
    if solution.answer is None:
        return "(no answer)"
    return f"{solution.reasoning}\n{REJECTION_NOTICE}" if solution.verified is False else solution.reasoning


def _restate_question(question: Question) -> str:
    """Repeat the question. Unless it comes last, a small model copies the preceding solutions."""
    text = format_question(question)
    is_restated = get_output_type(question).supports_steps and len(text) <= MAX_RESTATED_LENGTH
    return f"The question again: {text}" if is_restated else ""


def _get_rewrite_instruction(question: Question) -> str:
    if not get_output_type(question).supports_steps:
        return "write the best reply that you can. Give only that reply, without mentioning earlier ones."
    return "write the correct solution in full."
