"""Fitting XoT's policy and value network to self-play samples."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import torch
from torch import nn

from antmoot.strategies.xot.network import HIDDEN_SIZES, PolicyValueNetwork, TaskType, compute_logits
from antmoot.training.xot.self_play import TrainingSample

BATCH_SIZE = 64


def fit_network(
    task_type: TaskType, action_count: int, samples: Sequence[TrainingSample], epochs: int, seed: int
) -> PolicyValueNetwork:
    """Minimize the cross-entropy to the visit distribution plus the squared error to the reward."""
    features = torch.from_numpy(np.stack([sample.features for sample in samples]))
    rewards = torch.tensor([sample.reward for sample in samples])
    visit_counts = torch.tensor(
        [[sample.visit_counts.get(action, -1) for action in range(action_count)] for sample in samples]
    )
    illegal_mask = visit_counts < 0
    target_policy = nn.functional.normalize(visit_counts.clip(min=0).float(), p=1)

    torch.manual_seed(seed)
    layer_sizes = (features.shape[1], *HIDDEN_SIZES, action_count + 1)
    parameters = dict(nn.ModuleList(nn.Linear(*shape) for shape in pairwise(layer_sizes)).named_parameters())
    optimizer = torch.optim.Adam(parameters.values())
    for _ in range(epochs):
        for batch in torch.split(torch.randperm(len(samples)), BATCH_SIZE):
            action_logits, value_logits = compute_logits(parameters, features[batch])
            masked_logits = action_logits.masked_fill(illegal_mask[batch], -1e9)
            policy_loss = nn.functional.cross_entropy(masked_logits, target_policy[batch])
            value_loss = nn.functional.mse_loss(value_logits.sigmoid(), rewards[batch])
            optimizer.zero_grad()
            torch.autograd.backward(policy_loss + value_loss)
            optimizer.step()
    return PolicyValueNetwork(
        task_type, {name: tensor.detach().numpy() for name, tensor in parameters.items()}
    )
