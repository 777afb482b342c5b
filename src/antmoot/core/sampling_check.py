"""Detects a server that ignores temperature and seed, which makes a vote's agreement meaningless."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable
from itertools import groupby
from operator import attrgetter

from antmoot.core.trace import Call

MIN_SAMPLES, MIN_PROMPTS = 4, 20
MIN_TEXT_LENGTH = 80
"""Characters. Shorter replies, such as a bare answer, are often equal by chance."""
LONG_TEXT_LENGTH = 400
"""At this length, even two identical replies are not a coincidence."""
LOW_ENTROPY_KINDS = ("code", "json", "tools")
"""These replies largely copy the prompt, so on one question even long ones are often equal by chance."""
IDENTICAL_SAMPLES_WARNING = (
    "the replies to a prompt were all identical: the server may be ignoring temperature and seed"
)


class DuplicateSampleDetector:
    """Detects identical samples within one question."""

    def __init__(self) -> None:
        self._texts: defaultdict[Hashable, Counter[str]] = defaultdict(Counter)
        self._greedy_texts: dict[Hashable, str] = {}
        self._collapsed: set[Hashable] = set()

    def add(self, prompt: Hashable, text: str, *, greedy: bool) -> None:
        """Record a reply. A long sample that equals the greedy reply also counts as a duplicate."""
        if greedy:
            self._greedy_texts[prompt] = text
            return
        texts = self._texts[prompt]
        texts[text] += 1
        is_duplicate = len(text) >= LONG_TEXT_LENGTH and (
            texts[text] > 1 or text == self._greedy_texts.get(prompt)
        )
        if len(texts) > 1:
            self._collapsed.discard(prompt)
        elif is_duplicate or (texts[text] >= MIN_SAMPLES and len(text) >= MIN_TEXT_LENGTH):
            self._collapsed.add(prompt)

    @property
    def collapsed(self) -> bool:
        return bool(self._collapsed)


class BatchDuplicateDetector:
    """Detects identical samples over many questions, where each may stop after only two equal replies."""

    def __init__(self) -> None:
        self._duplicate_counts: Counter[str] = Counter()
        self._varying_models: set[str] = set()

    def add(self, calls: Iterable[Call]) -> None:
        calls_by_prompt: defaultdict[Hashable, list[Call]] = defaultdict(list)
        finished_calls = (call for call in calls if call.finish == "stop" and not call.error)
        for prompt, group in groupby(finished_calls, attrgetter("model", "messages", "prefill")):
            calls_by_prompt[prompt] += group
        for first, *others in calls_by_prompt.values():
            text = first.thinking + first.text
            if any(other.thinking + other.text != text for other in others):
                self._varying_models.add(first.model)
            elif len(text) >= MIN_TEXT_LENGTH and any(other.seed != first.seed for other in others):
                self._duplicate_counts[first.model] += 1

    @property
    def collapsed(self) -> bool:
        return any(
            self._duplicate_counts[model] >= MIN_PROMPTS
            for model in self._duplicate_counts.keys() - self._varying_models
        )
