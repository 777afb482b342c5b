"""The parameters of `auto`: each action's reliability, weight and cost, and the stopping thresholds."""

from collections.abc import Sequence
from functools import cached_property
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import ConfigDict, Field

from antmoot.core.question import Kind
from antmoot.core.strategy import Options
from antmoot.strategies.auto.domain import QuestionDomain
from antmoot.strategies.auto.methods import METHODS, Method, get_prompt_key
from antmoot.strategies.auto.posterior import BoolArray, FloatArray
from antmoot.verifiers.features import PRIOR_FEATURE_WEIGHTS

Effort = Literal["low", "medium", "high"]

DEFAULT_MAX_ATTEMPTS: dict[Effort, int] = {"low": 4, "medium": 8, "high": 24}
REQUIRED_LEADS: dict[Effort, int] = {"low": 1, "medium": 2, "high": 3}
"""The vote margin that an untrained policy needs for a record's field or a reasoning model's answer."""
SAME_MODEL_CORRELATION, CROSS_MODEL_CORRELATION = 0.4, 0.25
"""The assumed correlation of two actions' errors, until it is measured."""
MODEL_COST_RATIO = 3
"""The assumed cost of each model in a pool relative to the previous one, until it is measured."""

_STORED_KEYS = {
    "actions": "moves",
    "model_index": "model",
    "prefill_cost": "entry",
    "max_attempts": "most",
    "feature_weights": "signals",
    "none_logit": "doubt",
    "none_logit_slope": "doubt_growth",
    "thresholds": "bars",
    "early_abort": "abandons",
}
"""The key in `gate.json` of each field that has a different name there."""
_ALIAS_CONFIG = ConfigDict(
    alias_generator=lambda name: _STORED_KEYS.get(name, name), validate_by_name=True, serialize_by_alias=True
)


class Action(Options):
    """One method on one model."""

    model_config = _ALIAS_CONFIG

    method: Method
    model_index: int = Field(ge=0)
    """The model's index in the pool."""
    reliability: float = Field(gt=0, le=1)
    """The probability that an attempt is correct."""
    weight: float
    """The evidence of an attempt whose features are all 0, in log-odds."""
    cost: float = Field(gt=0)
    """The cost of one attempt, relative to a draft by the pool's last model."""
    prefill_cost: float = Field(default=0, ge=0)
    """The additional cost of an attempt whose prompt is not cached."""
    max_attempts: int = Field(default=1, ge=1)
    """The maximum number of attempts on one question."""
    correlations: dict[str, Annotated[float, Field(ge=0, lt=1)]] = Field(default_factory=dict)
    """The correlation of its errors with each action's, by `format_action_name`."""

    @property
    def prompt_key(self) -> tuple[int, str]:
        return get_prompt_key(self.method, self.model_index)

    def get_correlation(self, other: Action) -> float:
        """Return the measured correlation of errors with `other`, or else the assumed one."""
        default = get_default_correlation(self.model_index, other.model_index)
        return self.correlations.get(format_action_name(other.method, other.model_index), default)


class Policy(Options):
    """The actions that `auto` chooses from, and the parameters of its decision rule."""

    model_config = _ALIAS_CONFIG

    actions: tuple[Action, ...] = Field(min_length=1)
    kinds: tuple[Kind, ...] = ()
    """The question kinds for which it was trained. It is empty for an untrained policy."""
    domain: QuestionDomain | None = None
    """The training questions, to which calibration is limited. A version 1 gate has none."""
    is_calibrated: bool = True
    """Whether the weights were fitted to gold answers."""
    verifier_identity: str | None = None
    """The verifier whose score the `verifier` feature was during training."""
    min_confidence: float = Field(default=0, ge=0, le=1)
    """The confidence below which the answer is withheld, to meet `max_error`."""
    max_attempts: int | None = Field(default=None, ge=1)
    """Replaces the attempt limit of every effort."""
    feature_weights: dict[str, float] = PRIOR_FEATURE_WEIGHTS
    """The coefficient of each feature in an attempt's weight."""
    none_logit: float = 3.1
    """The logit of the outcome that no answer so far is correct."""
    none_logit_slope: float = 1.4
    """The increase of `none_logit` per unit log of the number of distinct outcomes."""
    thresholds: dict[Effort, Annotated[float, Field(ge=0)]] = Field(
        default={"low": 0.06, "medium": 0.02, "high": 0.004}, min_length=3
    )
    """The minimum expected gain per unit cost at which an attempt is made."""
    early_abort: bool = False
    """Whether a reply is aborted at its first detected error. Larger models often correct their errors."""

    @classmethod
    def create_untrained(cls, model_count: int) -> Self:
        """Create the default policy: the last model is called only if the others' two attempts disagree."""
        methods: tuple[Method, ...] = ("draft", "sample")
        last_index = model_count - 1
        actions = [
            Action(
                method=method,
                model_index=index,
                reliability=0.75 - 0.15 * (last_index - index) / max(last_index, 1),
                weight=4.2 + 0.3 * index,
                cost=MODEL_COST_RATIO ** float(index - last_index),
                max_attempts=METHODS[method].max_attempts if index == last_index else 1,
            )
            for index in range(model_count)
            for method in methods
        ]
        # These need fitting: integer answers depend on the dataset, and typical entropy and the length of
        # thinking on the model. Shorter thinking only breaks ties.
        disabled_features = dict.fromkeys(["uncountable", "entropy", "digit_entropy", "thought"], 0.0)
        weights = PRIOR_FEATURE_WEIGHTS | disabled_features | {"thinking": PRIOR_FEATURE_WEIGHTS["length"]}
        return cls(actions=tuple(actions), feature_weights=weights)

    def with_thinking(self) -> Self:
        """Return a copy whose last action is `think`, for a pool of one model."""
        reference = max(self.actions, key=lambda action: action.weight)
        return self.with_fields(actions=[*self.actions, _derive_action(reference, "think")])

    def with_untrained_verifier(self) -> Self:
        """Return an uncalibrated copy, for a verifier other than the one that it was fitted with."""
        weights = self.feature_weights | {"verifier": PRIOR_FEATURE_WEIGHTS["verifier"]}
        return self.with_fields(feature_weights=weights, is_calibrated=False)

    def with_methods(self, methods: Sequence[Method]) -> Self:
        """Return a copy with only `methods`. An unmeasured one is derived from its model's first action."""
        measured = {(action.method, action.model_index): action for action in self.actions}
        first_actions = {action.model_index: action for action in reversed(self.actions)}
        actions = [
            measured.get((method, index)) or _derive_action(first_actions[index], method)
            for index in sorted(first_actions)
            for method in dict.fromkeys(methods)
        ]
        return self.with_fields(actions=actions, kinds=(), min_confidence=0)

    def with_fields(self, **changes: object) -> Self:
        """Return a validated copy with `changes`. Unlike `model_copy`, it drops the cached properties."""
        return self.model_validate({name: getattr(self, name) for name in type(self).model_fields} | changes)

    def get_max_attempts(self, effort: Effort) -> int:
        """Return the attempt limit. Each additional model adds 2, so that the last model can be reached."""
        model_count = len({action.model_index for action in self.actions})
        return self.max_attempts or DEFAULT_MAX_ATTEMPTS[effort] + 2 * (model_count - 1)

    @cached_property
    def correlations(self) -> FloatArray:
        """Shape (action, action): the correlation of errors."""
        return np.array(
            [[action.get_correlation(other) for other in self.actions] for action in self.actions]
        )

    @cached_property
    def prerequisites(self) -> BoolArray:
        """Shape (action, action): whether the column's action must follow the row's, its model's draft."""
        return np.array(
            [
                [
                    METHODS[later.method].reads_draft
                    and (action.method, action.model_index) == ("draft", later.model_index)
                    for later in self.actions
                ]
                for action in self.actions
            ]
        )

    @cached_property
    def prompt_sharing(self) -> BoolArray:
        """Shape (action, action): whether both actions use the same cached prompt."""
        keys = [action.prompt_key for action in self.actions]
        return np.array([[key == other for other in keys] for key in keys])


def format_action_name(method: Method, model_index: int) -> str:
    return f"{method}@{model_index}"


def get_default_correlation(model_index: int, other_model_index: int) -> float:
    return SAME_MODEL_CORRELATION if model_index == other_model_index else CROSS_MODEL_CORRELATION


def _derive_action(reference: Action, method: Method) -> Action:
    """Estimate the parameters of `method` from those of `reference`, an action on the same model."""
    spec = METHODS[method]
    return Action(
        method=method,
        model_index=reference.model_index,
        reliability=reference.reliability,
        weight=reference.weight * spec.relative_weight,
        cost=reference.cost * spec.relative_cost,
        prefill_cost=reference.prefill_cost * (1 if spec.shares_prompt else spec.relative_cost),
        max_attempts=spec.max_attempts,
    )
