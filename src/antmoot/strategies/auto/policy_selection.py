"""Loads the `auto` section of a gate, and selects the policy for a question."""

from functools import cache
from pathlib import Path
from typing import Self

from pydantic import model_validator

from antmoot.core.errors import InputError
from antmoot.core.run import Run
from antmoot.reasoning.gate_file import MANIFEST_FILE, GateFile, load_gate
from antmoot.strategies.auto.policy import Policy

DEFAULT_GATE_DIRECTORY = Path(__file__).with_name("default_gate")


class AutoGate(GateFile):
    """`gate.json`, with the `policies` section parsed."""

    policies: tuple[Policy, ...] = ()
    """The first policy whose `kinds` include the question's kind is used."""

    @model_validator(mode="after")
    def _check_model_indexes(self) -> Self:
        for policy in self.policies:
            if (index := max(action.model_index for action in policy.actions)) >= len(self.models):
                raise ValueError(f"an action has model {index}, but the gate has {len(self.models)} models")
        return self


@cache
def load_default_gate() -> AutoGate:
    return AutoGate.model_validate_json((DEFAULT_GATE_DIRECTORY / MANIFEST_FILE).read_bytes())


def load_policies(gate_directory: Path, run: Run) -> tuple[Policy, ...]:
    """Load a gate's policies. Raise `InputError` if it has none, or was trained with other models."""
    if not (policies := load_gate(AutoGate, gate_directory, run).policies):
        raise InputError(f"the gate in {gate_directory} was not trained for auto")
    return policies


def select_gate_policy(run: Run, gate_directory: Path, verifier_identity: str | None) -> Policy | None:
    """Return the gate's policy for the question's kind, if any. Warn where its calibration does not hold."""
    policies, kind = load_policies(gate_directory, run), run.question.kind
    if not (policy := next((policy for policy in policies if kind in policy.kinds), None)):
        kinds = ", ".join(trained_kind for policy in policies for trained_kind in policy.kinds)
        run.warnings.add(f"the gate is not used for {kind} questions: it was trained on {kinds} questions")
        return None
    if policy.verifier_identity != verifier_identity:
        run.warnings.add(
            f"the gate's verifier is {policy.verifier_identity or 'none'} and this run's is"
            f" {verifier_identity or 'none'}, so the confidence is not calibrated"
        )
        return policy.with_untrained_verifier()
    if policy.domain and not policy.domain.contains_question(run.question):
        run.warnings.add(
            "a question is unlike the gate's training questions: its confidence is not calibrated"
        )
        return policy.with_fields(is_calibrated=False)
    return policy


def select_built_in_policy(run: Run, verifier_identity: str | None) -> Policy:
    """Return the policy that was fitted on this model and on similar questions, or else the untrained one."""
    gate = load_default_gate()
    identities = [run.model(name).identity for name in run.pool]
    has_fitted_prompt = run.reasoning_effort in (None, "none") and run.question.prompt_style == "brief"
    if identities == [model.identity for model in gate.models] and has_fitted_prompt:
        for policy in gate.policies:
            is_fitted = run.question.kind in policy.kinds and policy.verifier_identity == verifier_identity
            if is_fitted and policy.domain and policy.domain.contains_question(run.question):
                return policy
    return _get_untrained_policy(len(run.pool))


_get_untrained_policy = cache(Policy.create_untrained)
