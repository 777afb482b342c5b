"""XoT's policy and value network: an MLP with two hidden layers and two output heads."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file

from antmoot.core.activations import sigmoid
from antmoot.core.errors import InputError
from antmoot.core.files import cache_by_mtime, write_atomically

if TYPE_CHECKING:
    from antmoot.core.ports import Vectors

NETWORK_FILE = "network.safetensors"
FORMAT_VERSION = "1"
HIDDEN_SIZES = (128, 256)
UNIFORM_PRIOR_WEIGHT = 0.5
"""The weight of the uniform distribution in the prior. Without it, a confidently wrong policy would
keep the search from the only winning action."""

TaskType = Literal["the Game of 24", "general questions"]


def compute_logits(parameters: Mapping[str, Any], features: Any) -> tuple[Any, Any]:
    """Return the action logits and the value logit, for NumPy arrays or torch tensors."""
    for layer in range(len(HIDDEN_SIZES) + 1):
        outputs = features @ parameters[f"{layer}.weight"].T + parameters[f"{layer}.bias"]
        features = outputs.clip(min=0)
    return outputs[..., :-1], outputs[..., -1]


@dataclass(frozen=True)
class PolicyValueNetwork:
    """The trained parameters for one task type."""

    task_type: str
    parameters: Mapping[str, Vectors]

    def evaluate_state(self, features: Vectors, action_indexes: Sequence[int]) -> tuple[list[float], float]:
        """Return the prior of each legal action, and the state's value."""
        try:
            action_logits, value_logit = compute_logits(self.parameters, features)
            action_logits = action_logits[list(action_indexes)]
        except (KeyError, IndexError, ValueError) as error:
            raise InputError("xot's network is damaged, or was trained with another embedder") from error
        policy = np.exp(action_logits - np.logaddexp.reduce(action_logits))
        priors = (1 - UNIFORM_PRIOR_WEIGHT) * policy + UNIFORM_PRIOR_WEIGHT / max(1, len(action_indexes))
        return priors.tolist(), float(sigmoid(value_logit))

    def save(self, directory: Path) -> None:
        """Write the network atomically to `NETWORK_FILE` in `directory`."""
        with write_atomically(directory / NETWORK_FILE) as partial_path:
            save_file(dict(self.parameters), partial_path, {"format": f"{FORMAT_VERSION} {self.task_type}"})


def load_network(directory: Path | None, task_type: TaskType | None = None) -> PolicyValueNetwork | None:
    """Load the network in `directory`, if there is one, and check that it was trained for `task_type`."""
    if directory is None:
        return None
    if not (path := directory.expanduser() / NETWORK_FILE).is_file():
        raise InputError(f"{directory} has no {NETWORK_FILE}: create one with antmoot train xot")
    network = _read_network(path)
    if task_type and network.task_type != task_type:
        raise InputError(
            f"the network in {directory} was trained for {network.task_type}, not for {task_type}"
        )
    return network


@cache_by_mtime
def _read_network(path: Path) -> PolicyValueNetwork:
    try:
        with safe_open(path, "numpy") as file:
            version, _, task_type = (file.metadata() or {}).get("format", "").partition(" ")
            parameters = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118 - not a dict
    except SafetensorError as error:
        raise InputError(f"{path} is damaged: {error}") from error
    if version != FORMAT_VERSION:
        raise InputError(f"{path} is not in a format that this version of antmoot reads")
    return PolicyValueNetwork(task_type, parameters)
