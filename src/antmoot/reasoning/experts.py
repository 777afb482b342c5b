"""Experts: a role, and the model that plays it."""

import tomllib
from collections.abc import Sequence
from importlib.resources import files
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, model_validator

from antmoot.core.strategy import Options, split_list
from antmoot.reasoning.search import SearchAlgorithm


class Expert(Options):
    """A role for a model in `mot` or `aco`. In an option, a string names a built-in or a new role.

    Args:
        role: The role that the model is asked to play.
        model: The model that plays the role.
        focus: A description of the questions that suit the role.
        demand: The relative model strength that the role needs.
        search: The search algorithm for the expert's tree.
    """

    role: str = Field(min_length=1)
    """The role that the model is asked to play, such as "Tax accountant"."""
    model: str | None = None
    """The model that plays the role. By default, `demand` selects it from the pool."""
    focus: str = ""
    """A description of the questions that suit the role. It is used by the gate and by example
    retrieval, and is not sent to the model."""
    demand: float = Field(default=1.0, ge=0, le=1)
    """The model strength that the role needs, from 0 (the pool's weakest) to 1 (its strongest)."""
    search: SearchAlgorithm | None = None
    """The search algorithm for the expert's tree. The default is breadth-first search."""

    @model_validator(mode="before")
    @classmethod
    def _parse_role_name(cls, value: Any) -> Any:
        if not isinstance(value, str):
            return value
        return _DEFINITIONS_BY_ROLE.get(value.strip().lower(), {"role": value.strip()})

    @property
    def profile(self) -> str:
        """The text that is embedded to compare the expert with a question."""
        return f"{self.role}: {self.focus}" if self.focus else self.role

    @property
    def introduction(self) -> str:
        """The line that assigns the role. It goes late in a prompt, so that experts share the prefix."""
        return f"Your role: {self.role}"

    def select_model(self, pool: Sequence[str]) -> str:
        """Return `model`, or else the model at position `demand` in `pool`, which is weakest first."""
        return self.model or pool[min(int(self.demand * len(pool)), len(pool) - 1)]


ExpertList = Annotated[tuple[Expert, ...], BeforeValidator(split_list), Field(min_length=1)]
"""The type of an option that lists experts. On the command line, roles are joined by +."""


def get_expert_models(experts: Sequence[Expert]) -> list[str]:
    """Return the models that the experts name explicitly."""
    return [expert.model for expert in experts if expert.model]


_DEFINITIONS = tomllib.loads(files(__package__).joinpath("experts.toml").read_text("utf-8"))
_DEFINITIONS_BY_ROLE = {definition["role"].lower(): definition for definition in _DEFINITIONS["experts"]}
EXPERTS = tuple(Expert(**definition) for definition in _DEFINITIONS["experts"])
ANTS = tuple(Expert(role=role) for role in _DEFINITIONS["ants"])
GENERALIST = Expert(role="Careful reader")
