"""Answers that are the letter of one option."""

import re
from string import ascii_uppercase

from antmoot.answers.choices import extract_choice
from antmoot.answers.markers import MarkedAnswer
from antmoot.answers.normalization import normalize_text
from antmoot.answers.outputs.number import build_number_answer
from antmoot.answers.outputs.short import ShortAnswerOutput
from antmoot.answers.quantities import parse_quantity
from antmoot.core.question import Question
from antmoot.core.solution import Answer


class ChoiceOutput(ShortAnswerOutput):
    """One of `Question.choices`, by its letter."""

    answer_format = "<letter>"
    examples = (
        (
            Question(
                "Why does a puddle shrink on a warm day?", ["It freezes", "It condenses", "It evaporates"]
            ),
            "Warmth turns water into vapour.\nThat change is evaporation, which is option C.\nAnswer: C",
        ),
        (
            Question("Which of these is a mammal?", ["Shark", "Whale", "Penguin", "Frog"]),
            "Mammals breathe air and suckle their young.\nA whale does both, which is option B.\nAnswer: B",
        ),
    )

    async def parse_marked(self, marked_answer: MarkedAnswer) -> Answer | None:
        if answer := self._parse_choice(marked_answer.text):
            return answer
        # Lettered items may have been mistaken for options. A number that none of them could be shows that.
        are_values = any(parse_quantity(normalize_text(choice[:100])) for choice in self.question.choices)
        if (
            self.question.is_kind_inferred
            and not are_values
            and (number := parse_quantity(marked_answer.text))
        ):
            return build_number_answer(number, self.question)
        return None

    async def parse_unmarked(self, sentences: list[str], reply: str) -> Answer | None:
        """Return the choice in the last or first sentence, ignoring an enumeration of the options."""
        letters = ascii_uppercase[: len(self.question.choices)]
        enumeration = [
            sentence
            for sentence in sentences
            if re.match(rf"[-* ]*(?:Option )?\(?[{letters}][).:]", sentence)
        ]
        for sentence in (sentences[-1], sentences[0]):
            is_enumerated = len(enumeration) > 1 and sentence in enumeration
            if not is_enumerated and (answer := self._parse_choice(normalize_text(sentence))):
                return answer
        return None

    def _parse_choice(self, text: str) -> Answer | None:
        letter = extract_choice(text, self.question.choices)
        return Answer(letter, f"choice:{letter}") if letter else None
