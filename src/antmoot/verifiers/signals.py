"""The free signals of a reply as a verifier."""

from dataclasses import dataclass

from antmoot.core.run import Run
from antmoot.core.solution import Solution
from antmoot.core.verifier import Candidate, Score
from antmoot.verifiers.features import PRIOR_FEATURE_WEIGHTS, extract_features

TYPICAL_LOGIT = 0.5
"""The score of a reply whose features are all 0, which is a probability of 0.62."""
IGNORED_FEATURES = ("uncountable", "thought")
"""Their meaning depends on the question set and on the model, so they need fitted weights."""
REPLY_TOTALS = ("length", "thinking", "digit_entropy")


@dataclass(frozen=True)
class SignalVerifier:
    """Scores a candidate by its entropy, its length and its arithmetic errors, with no model call."""

    name = identity = "signals"

    def prepare(self, run: Run) -> None:
        run.return_logprobs = True

    async def score(self, run: Run, candidate: Candidate) -> Score | None:
        if candidate.reply is None:
            return None
        features = extract_features(
            run.question, candidate.reply, candidate.solution or Solution(candidate.text, None)
        )
        if (
            not candidate.solution
        ):  # The reply may continue past the steps, so its totals do not describe them.
            features = {name: value for name, value in features.items() if name not in REPLY_TOTALS}
        logit = sum(
            PRIOR_FEATURE_WEIGHTS[name] * value
            for name, value in features.items()
            if name not in IGNORED_FEATURES
        )
        return Score.from_logit(TYPICAL_LOGIT + logit)
