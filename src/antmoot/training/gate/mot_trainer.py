"""The losses, gradients and optimizer for the gate network of `mot`."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from antmoot.strategies.auto.posterior import IntArray
from antmoot.strategies.mot.gate import FloatArray, GateNetwork
from antmoot.training.gate.mot_data import ExpertDataset

HIDDEN_SIZE = 64
BATCH_SIZE = 128
MAX_STEPS = 400
STEPS_PER_VALIDATION = 10
MAX_STALE_VALIDATIONS = 4
"""The number of consecutive validations without improvement at which training stops."""
MAX_VALIDATION_ROWS = 1000
LEARNING_RATE, WEIGHT_DECAY, BETA_1, BETA_2 = 0.01, 0.1, 0.9, 0.99
SMOOTHING_WEIGHT, SMOOTHING_CORRECT_WEIGHT = 0.5, 0.01
"""Added to the vote's total weight and to the correct answer's weight. Without them, the likelihood would be
scale-invariant, and the penalties would drive every probability to zero."""

LossFunction = Callable[[FloatArray, ExpertDataset], tuple[float, FloatArray]]
"""Maps activation probabilities to the mean loss and its gradient with respect to their logits."""


def compute_cross_entropy(probabilities: FloatArray, batch: ExpertDataset) -> tuple[float, FloatArray]:
    """Return the binary cross-entropy with each expert's correctness, as a `LossFunction`."""
    likelihoods = np.where(batch.is_correct, probabilities, 1 - probabilities)
    loss = -np.log(np.maximum(likelihoods, 1e-12)).mean()
    return float(loss), (probabilities - batch.is_correct) / probabilities.size


def build_gate_loss(penalty: float, alpha: float) -> LossFunction:
    """Return Eq. 8 with λ = β = `penalty`. Panel size and cost are expectations, so they have a gradient."""

    def compute_loss(probabilities: FloatArray, batch: ExpertDataset) -> tuple[float, FloatArray]:
        vote_weights = batch.confidences**alpha
        votes = probabilities * vote_weights
        correct_weight = (votes * batch.is_correct).sum(axis=1, keepdims=True) + SMOOTHING_CORRECT_WEIGHT
        total_weight = votes.sum(axis=1, keepdims=True) + SMOOTHING_WEIGHT
        cost_shares = batch.costs / np.maximum(batch.costs.sum(axis=1, keepdims=True), 1e-12)
        penalties = penalty * (1 / probabilities.shape[1] + cost_shares)
        loss = np.log(total_weight / correct_weight).sum() + (probabilities * penalties).sum()
        gradient = vote_weights / total_weight - vote_weights * batch.is_correct / correct_weight + penalties
        return float(loss / len(batch)), gradient * probabilities * (1 - probabilities) / len(batch)

    return compute_loss


def compute_gradients(
    network: GateNetwork,
    questions: FloatArray,
    roles: FloatArray,
    hidden: FloatArray,
    logit_gradient: FloatArray,
) -> list[FloatArray]:
    """Backpropagate `logit_gradient`. Return one gradient for each field of `network`, in order."""
    logit_gradient = logit_gradient.astype(hidden.dtype)
    hidden_gradient = (hidden > 0) * logit_gradient[..., None] * network.output_weights
    gradient_by_role = np.tensordot(questions.T, hidden_gradient, 1)
    question_gradient = gradient_by_role.sum(axis=1)
    role_gradient = roles.T @ hidden_gradient.sum(axis=0)
    product_gradient = np.einsum("deh,ed->dh", gradient_by_role, roles)
    return [
        np.vstack([question_gradient, role_gradient, product_gradient]),
        hidden_gradient.sum(axis=(0, 1)),
        np.tensordot(logit_gradient, hidden, 2),
        np.asarray(logit_gradient.sum()),
    ]


@dataclass
class NetworkTrainer:
    """Trains a `GateNetwork` on the embeddings `questions` (one per row of `dataset`) and `roles`."""

    dataset: ExpertDataset
    questions: FloatArray
    roles: FloatArray
    training_rows: IntArray
    validation_rows: IntArray
    rng: np.random.Generator

    def initialize_network(self) -> GateNetwork:
        """Return a network that depends only on the role, so that few rows suffice to learn reliability."""
        dimension = self.roles.shape[1]
        hidden_weights = np.zeros((3 * dimension, HIDDEN_SIZE), np.float32)
        hidden_weights[dimension : 2 * dimension] = self.rng.normal(size=(dimension, HIDDEN_SIZE))
        output_weights = self.rng.normal(scale=0.1 / HIDDEN_SIZE**0.5, size=HIDDEN_SIZE).astype(np.float32)
        return GateNetwork(
            hidden_weights, np.zeros(HIDDEN_SIZE, np.float32), output_weights, np.zeros((), np.float32)
        )

    def optimize_network(self, network: GateNetwork, compute_loss: LossFunction) -> GateNetwork:
        """Run AdamW with early stopping, and return the network with the lowest validation loss."""
        validation_rows = self.validation_rows[:MAX_VALIDATION_ROWS]
        best_loss, best_network, stale_count = np.inf, network, 0
        parameters = list(vars(network).values())
        first_moments, second_moments = ([np.zeros_like(tensor) for tensor in parameters] for _ in range(2))
        for step in range(1, MAX_STEPS + 1):
            step_size = LEARNING_RATE * (1 - BETA_2**step) ** 0.5 / (1 - BETA_1**step)
            for index, gradient in enumerate(self._sample_gradients(network, compute_loss)):
                first_moments[index] += (1 - BETA_1) * (gradient - first_moments[index])
                second_moments[index] += (1 - BETA_2) * (gradient**2 - second_moments[index])
                update = step_size * first_moments[index] / (second_moments[index] ** 0.5 + 1e-8)
                parameters[index] = (1 - LEARNING_RATE * WEIGHT_DECAY) * parameters[index] - update
            network = GateNetwork(*parameters)
            if step % STEPS_PER_VALIDATION:
                continue
            probabilities = network.compute_probabilities(self.questions[validation_rows], self.roles)
            loss, _ = compute_loss(probabilities, self.dataset[validation_rows])
            if loss < best_loss:
                best_loss, best_network, stale_count = loss, network, 0
            elif (stale_count := stale_count + 1) == MAX_STALE_VALIDATIONS:
                break
        return best_network

    def _sample_gradients(self, network: GateNetwork, compute_loss: LossFunction) -> list[FloatArray]:
        """Return the gradients on one random minibatch."""
        rows = self.rng.choice(self.training_rows, min(BATCH_SIZE, len(self.training_rows)), replace=False)
        probabilities, hidden = network.forward(self.questions[rows], self.roles)
        _, logit_gradient = compute_loss(probabilities, self.dataset[rows])
        return compute_gradients(network, self.questions[rows], self.roles, hidden, logit_gradient)
