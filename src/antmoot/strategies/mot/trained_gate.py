"""Loads the `mot` section of a trained gate, and loads and serializes its network."""

from collections.abc import Sequence
from itertools import zip_longest
from pathlib import Path

import numpy as np
from pydantic import Field, JsonValue
from safetensors import SafetensorError
from safetensors.numpy import load, save

from antmoot.core.errors import InputError
from antmoot.core.files import cache_by_mtime
from antmoot.core.run import Run
from antmoot.core.strategy import Options
from antmoot.reasoning.experts import Expert
from antmoot.reasoning.gate_file import (
    NETWORK_FILE,
    GateFile,
    ModelReference,
    check_model_identity,
    load_gate,
    locate_gate_file,
)
from antmoot.strategies.mot.gate import FloatArray, GateNetwork

MIN_EMBEDDING_COSINE = 0.99
"""The cosine at which two embeddings of a text count as one embedder's, possibly on different hardware."""


class MotGateConfig(Options):
    """The settings that `mot`'s network was trained with."""

    experts: tuple[Expert, ...]
    models: tuple[ModelReference, ...] = ()
    """The models that the experts name."""
    embedder: str
    threshold: float = Field(ge=0, le=1)
    k_max: int = Field(ge=1)
    knowledge: bool
    """Whether the gate's directory contains solved examples."""
    options: dict[str, JsonValue] = Field(default_factory=dict)
    """The other options of `mot` that were set for the collection, such as `depth`."""


class MotGate(GateFile):
    """`gate.json`, with the `mot` section parsed."""

    mot: MotGateConfig | None = None


def load_gate_config(directory: Path, run: Run) -> MotGateConfig:
    """Load a gate's `mot` section. Raise `InputError` if it has none, or was trained with another pool."""
    if not (config := load_gate(MotGate, directory, run).mot):
        raise InputError(f"the gate in {directory} was not trained for mot")
    return config


async def load_network(directory: Path, run: Run, experts: Sequence[Expert]) -> GateNetwork:
    """Load a gate's network. Raise `InputError` unless its models, experts and embedder match the run's."""
    config = load_gate_config(directory, run)
    error_prefix = f"the gate in {directory} was trained with other experts"
    for expected, actual in zip_longest(config.experts, experts):
        if expected != actual:
            raise InputError(
                f"{error_prefix}: it needs {_format_expert(expected)}"
                f" where this run has {_format_expert(actual)}"
            )
    for model in config.models:
        check_model_identity(model, run.model(model.name), error_prefix)
    network, stored_roles = _read_network(locate_gate_file(directory, NETWORK_FILE))
    # Embedders are compared by their output, because one name can refer to different models.
    roles = await run.embedder.embed([expert.profile for expert in experts])
    if roles.shape != stored_roles.shape or (roles * stored_roles).sum(axis=1).min() < MIN_EMBEDDING_COSINE:
        raise InputError(
            f"the gate in {directory} needs the embedder {config.embedder}, but this run has a different one"
        )
    return network


def serialize_network(network: GateNetwork, roles: FloatArray) -> bytes:
    """Return the contents of `NETWORK_FILE`: the parameters, and the role embeddings used in training."""
    tensors = vars(network) | {"roles": roles}
    return save({name: np.array(values, np.float32, order="C") for name, values in tensors.items()})


@cache_by_mtime
def _read_network(path: Path) -> tuple[GateNetwork, FloatArray]:
    try:
        tensors = load(path.read_bytes())
        roles, network = tensors.pop("roles"), GateNetwork(**tensors)
        network.forward(roles[0], roles)  # Raises if the shapes are inconsistent.
    except (SafetensorError, LookupError, TypeError, ValueError) as error:
        raise InputError(f"{path} is not a valid gate network: train the gate again") from error
    return network, roles


def _format_expert(expert: Expert | None) -> str:
    if expert is None:
        return "no further expert"
    overrides = expert.model_dump(exclude={"role"}, exclude_defaults=True)
    settings = ", ".join(f"{key} = {value!r}" for key, value in overrides.items())
    return f"{expert.role} ({settings})" if settings else expert.role
