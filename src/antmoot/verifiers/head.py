"""A linear head on the embedded model's hidden states. Generation computes them, so scoring is free."""

import hashlib
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load, save

from antmoot.core.errors import InputError
from antmoot.core.files import cache_by_mtime, load_document, write_atomically
from antmoot.core.ports import STEP_STATISTICS, Projection
from antmoot.core.question import Kind
from antmoot.core.run import Run
from antmoot.core.strategy import Options
from antmoot.core.verifier import Candidate, Score

if TYPE_CHECKING:
    from antmoot.core.ports import Vectors

MANIFEST_FILE, WEIGHTS_FILE = "verifier.json", "head.safetensors"
STATISTIC_COUNT = 6
"""The length of the first array that `pool_steps` returns."""


class HeadManifest(Options):
    """The contents of `verifier.json`."""

    version: Literal[1] = 1
    model: str
    """The name of the model that the head was trained on."""
    identity: str
    """The identity of that model's weights."""
    kinds: tuple[Kind, ...]
    """The answer kinds of the training questions."""


def pool_steps(step_states: Vectors) -> tuple[Vectors, Vectors, Vectors]:
    """Reduce `Reply.step_states` to summary statistics, the mean state, and the last line's state."""
    token_counts, entropies, logprobs = step_states[:, : len(STEP_STATISTICS)].T
    states, shares = step_states[:, len(STEP_STATISTICS) :], token_counts / token_counts.sum()
    statistics = [
        np.log(token_counts.sum()),
        np.log(len(states)),
        shares @ entropies,
        entropies.max(),
        entropies[-1],
        shares @ logprobs,
    ]
    return np.array(statistics, np.float32), shares @ states, states[-1]


@dataclass(frozen=True, eq=False)
class HeadVerifier:
    """Scores a candidate by a logistic function of its pooled hidden states.

    Row 0 of `weights` is for complete solutions and row 1 for partial paths. A row holds the bias, then
    the weights of the three arrays of `pool_steps`. The backend applies the state weights as a projection,
    so a journal stores four numbers per line instead of the states.
    """

    manifest: HeadManifest
    weights: Vectors
    projection: Projection
    name = "head"

    @classmethod
    def from_weights(cls, manifest: HeadManifest, weights: Vectors) -> HeadVerifier:
        matrix = np.ascontiguousarray(weights[:, 1 + STATISTIC_COUNT :].reshape(4, -1).T)
        return cls(manifest, weights, Projection(hashlib.sha256(matrix.tobytes()).hexdigest()[:16], matrix))

    @property
    def identity(self) -> str:
        return f"head {self.projection.identity}"

    def prepare(self, run: Run) -> None:
        if (model := run.model()).identity != self.manifest.identity:
            raise InputError(
                f"the verifier was trained on the weights of {self.manifest.model}, and this run uses"
                f" {model.name}: pass -m {self.manifest.model}, or train another with antmoot train verifier"
            )
        run.projection = self.projection

    async def score(self, run: Run, candidate: Candidate) -> Score | None:
        step_states = candidate.reply.step_states if candidate.reply else None
        if step_states is None or not len(step_states):
            return None
        row = 0 if candidate.solution else 1
        statistics, mean_state, last_state = pool_steps(step_states)
        bias, *statistic_weights = self.weights[row, : 1 + STATISTIC_COUNT]
        logit = bias + statistics @ statistic_weights + mean_state[2 * row] + last_state[2 * row + 1]
        return Score.from_logit(float(logit))

    def save(self, directory: Path) -> None:
        """Write the head to `directory`. The manifest comes last, so a partial write is not a verifier."""
        (directory / MANIFEST_FILE).unlink(missing_ok=True)
        with write_atomically(directory / WEIGHTS_FILE) as partial_path:
            partial_path.write_bytes(save({"weights": self.weights}))
        with write_atomically(directory / MANIFEST_FILE) as partial_path:
            partial_path.write_text(self.manifest.model_dump_json(indent=2) + "\n", "utf-8")


def load_head(directory: Path) -> HeadVerifier:
    """Load the head that `antmoot train verifier` wrote to `directory`."""
    if not (path := directory.expanduser() / MANIFEST_FILE).is_file():
        raise InputError(f"{directory} has no {MANIFEST_FILE}: create one with antmoot train verifier")
    return _load_head_files(path)


@cache_by_mtime
def _load_head_files(manifest_path: Path) -> HeadVerifier:
    manifest, weights_path = load_document(HeadManifest, manifest_path), manifest_path.with_name(WEIGHTS_FILE)
    try:
        return HeadVerifier.from_weights(manifest, load(weights_path.read_bytes())["weights"])
    except (OSError, SafetensorError, LookupError, ValueError) as error:
        raise InputError(f"{weights_path} is missing or corrupt: train the verifier again") from error
