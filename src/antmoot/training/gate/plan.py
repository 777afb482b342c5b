"""Validates the arguments of `train_gate`, and turns them into the strategies that collect its data."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

from antmoot.core.errors import InputError
from antmoot.core.strategy import scope_options, validate_options
from antmoot.engine import Engine
from antmoot.strategies.auto.policy import DEFAULT_MAX_ATTEMPTS
from antmoot.training.gate.auto_data import AttemptCollector
from antmoot.training.gate.auto_fit import Wish
from antmoot.training.gate.examples import ParaphraseCollector
from antmoot.training.gate.mot_data import ExpertCollector

STRATEGY_NAMES = ("auto", "mot")
COLLECTION_OPTIONS = {
    "auto": list(AttemptCollector.model_fields),
    "mot": [
        name
        for name in ExpertCollector.model_fields
        if name not in ("gate", "threshold", "sparse", "debate", "rounds")
    ],
}
MIN_BOUND = 1e-6
MAX_VARIED_POOL_SIZE = 3
"""In a larger pool, every model makes only a draft by default, because the models are diverse enough."""


@dataclass(frozen=True)
class CollectionPlan:
    """The strategies to train, and the collector for each stage."""

    strategy_names: tuple[str, ...]
    target: Wish | None
    attempt_collector: AttemptCollector
    """Without `auto`, it makes only drafts. The correct ones become the solved examples of `mot`."""
    expert_collector: ExpertCollector | None
    paraphrase_collector: ParaphraseCollector | None
    max_disagreement: float | None = None
    max_error: float | None = None

    @property
    def attempt_stage(self) -> str:
        """The name of the stage that runs `attempt_collector`."""
        return "auto" if "auto" in self.strategy_names else "drafts"

    def with_bounds(self, max_disagreement: float | None, max_error: float | None) -> Self:
        """Return a copy that certifies one of the bounds. Raise `InputError` if they do not fit the plan."""
        bounds = {"max_disagreement": max_disagreement, "max_error": max_error}
        for name, bound in bounds.items():
            if bound is not None and not MIN_BOUND <= bound < 1:
                raise InputError(f"{name} must be a fraction from {MIN_BOUND:g} to below 1, got {bound:g}")
            if bound and "auto" not in self.strategy_names:
                raise InputError(f"{name} applies only to auto, which is not being trained")
        if not max_disagreement:
            return replace(self, max_error=max_error)
        if max_error or self.target or self.paraphrase_collector:
            raise InputError(
                "max_disagreement uses no gold answers: it excludes max_error, accuracy, cost and paraphrases"
            )
        attempts = self.attempt_collector
        defaults = {"methods": ("draft", "sample"), "samples": DEFAULT_MAX_ATTEMPTS["medium"] - 1}
        changes = {name: value for name, value in defaults.items() if name not in attempts.model_fields_set}
        return replace(
            self,
            strategy_names=("auto",),
            attempt_collector=attempts.model_copy(update=changes),
            expert_collector=None,
            max_disagreement=max_disagreement,
        )

    def resolve_defaults(self, engine: Engine) -> Self:
        """Return a copy with the config's experts, and with the default of `varied` for the pool's size."""
        attempts = self.attempt_collector
        # Drafts are always collected, because they are the baseline of the report.
        changes: dict[str, object] = {"methods": tuple(dict.fromkeys(["draft", *attempts.methods]))}
        if not {"methods", "samples", "varied"} & attempts.model_fields_set:
            changes["varied"] = int(len(engine.pool) <= MAX_VARIED_POOL_SIZE)
        experts = self.expert_collector and engine.resolve_strategy(self.expert_collector)
        assert experts is None or isinstance(experts, ExpertCollector)
        return replace(self, attempt_collector=attempts.model_copy(update=changes), expert_collector=experts)


def build_plan(
    strategy_names: Sequence[str], options: Mapping[str, object], target: Wish | None, paraphrase_count: int
) -> CollectionPlan:
    """Build the plan, or raise `InputError`. An empty `strategy_names` means all of `STRATEGY_NAMES`."""
    names = tuple(dict.fromkeys(name.lower() for name in strategy_names)) or STRATEGY_NAMES
    if unknown_names := [name for name in names if name not in STRATEGY_NAMES]:
        raise InputError(f"a gate is trained for auto or mot, not for {unknown_names[0]!r}")
    target = None if target == Wish() else target
    if target and "auto" not in names:
        raise InputError("a target accuracy or cost applies only to auto, which is not being trained")
    if paraphrase_count and "mot" not in names:
        raise InputError(f"paraphrases={paraphrase_count} applies only to mot, which is not being trained")
    scoped, unknown_keys = scope_options(options, {name: COLLECTION_OPTIONS[name] for name in names})
    if unknown_keys:
        valid_keys = ", ".join(f"{name}.{option}" for name in names for option in COLLECTION_OPTIONS[name])
        raise InputError(f"the collection has no option {unknown_keys[0]!r}: its options are {valid_keys}")
    return CollectionPlan(
        names,
        target,
        validate_options(AttemptCollector, scoped.get("auto", {"methods": ["draft"], "varied": 0}), "auto"),
        validate_options(ExpertCollector, scoped["mot"], "mot") if "mot" in names else None,
        validate_options(ParaphraseCollector, {"count": paraphrase_count}, "paraphrases")
        if paraphrase_count
        else None,
    )
