"""The `verifier` option of a strategy: what its values mean."""

import re
from pathlib import Path
from typing import Annotated

from pydantic import PlainSerializer, WithJsonSchema, field_validator

from antmoot.core.references import import_reference
from antmoot.core.run import Run
from antmoot.core.strategy import Strategy
from antmoot.core.verifier import REWARD_IDENTITY_PREFIX, Verifier
from antmoot.verifiers.doctests import DoctestVerifier
from antmoot.verifiers.function import FunctionVerifier, ScoreFunction
from antmoot.verifiers.judge import JudgeVerifier
from antmoot.verifiers.reward_model import RewardModelVerifier
from antmoot.verifiers.signals import SignalVerifier

BUILT_IN_VERIFIERS = ("judge", "signals")
_FUNCTION_REFERENCE = re.compile(r"[^\W\d][\w.]*:[^\W\d][\w.]*")


def _serialize_verifier(value: str | ScoreFunction | None) -> str | None:
    return FunctionVerifier(value).identity if callable(value) else value


VerifierOption = Annotated[
    str | ScoreFunction | None,
    PlainSerializer(_serialize_verifier, when_used="json"),
    WithJsonSchema({"type": ["string", "null"]}),
]


class VerifiedStrategy(Strategy):
    """The base class of strategies that score candidates."""

    verifier: VerifierOption = None
    """What scores steps and solutions: judge, signals, a directory from `antmoot train verifier`, a
    function as module:name, or the name of a reward model or of another model that judges."""

    @field_validator("verifier", mode="before")
    @classmethod
    def _normalize_verifier(cls, value: object) -> object:
        if value == "":
            raise ValueError("expected a name, a directory or a function, got an empty string")
        return str(value.absolute()) if isinstance(value, Path) else value

    def get_model_names(self) -> list[str]:
        return [name] if (name := self._get_verifier_model()) else []

    def get_input_paths(self) -> dict[str, Path]:
        directory = self._get_verifier_directory()
        return super().get_input_paths() | ({"verifier": directory} if directory else {})

    async def load_resources(self, run: Run) -> None:
        if verifier := self.create_verifier(run):
            verifier.prepare(run)

    def create_verifier(self, run: Run) -> Verifier | None:
        """Return the verifier that the option names, or else `create_default_verifier`."""
        if self.verifier is None:
            return self.create_default_verifier(run)
        if callable(self.verifier):
            return FunctionVerifier(self.verifier)
        if name := self._get_verifier_model():
            is_reward_model = run.model(name).identity.startswith(REWARD_IDENTITY_PREFIX)
            return RewardModelVerifier(name) if is_reward_model else JudgeVerifier(model=name)
        if self.verifier == "judge":
            return self.create_judge()
        if self.verifier == "signals":
            return SignalVerifier()
        if directory := self._get_verifier_directory():
            from antmoot.verifiers.head import load_head  # NumPy is slow to import.

            return load_head(directory)
        return FunctionVerifier(import_reference(self.verifier, "verifier"))

    def create_default_verifier(self, run: Run) -> Verifier | None:
        """Return the verifier to use if the option is unset."""
        return None if run.check else DoctestVerifier.from_question(run.question)

    def require_verifier(self, run: Run) -> Verifier:
        """Return `create_verifier`, or the judge if that is None."""
        return self.create_verifier(run) or self.create_judge()

    def create_judge(self) -> Verifier:
        """Return the strategy's form of the generative judge."""
        return JudgeVerifier()

    def _get_verifier_directory(self) -> Path | None:
        if not isinstance(self.verifier, str) or self.verifier in BUILT_IN_VERIFIERS:
            return None
        path = Path(self.verifier).expanduser()
        is_model = path.suffix == ".gguf" or (path / "config.json").is_file()
        is_path = path.is_dir() or self.verifier.startswith((".", "~", "/")) or self.verifier.endswith("/")
        return path if is_path and not is_model else None

    def _get_verifier_model(self) -> str | None:
        name = self.verifier
        if not isinstance(name, str) or name in BUILT_IN_VERIFIERS or _FUNCTION_REFERENCE.fullmatch(name):
            return None
        return None if self._get_verifier_directory() else name
