"""Computes the prefix that a batch's examples share once, without changing the loss or its gradient.

Instructions and format examples make up most of a short prompt.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from transformers import DynamicCache

Batch = dict[str, Tensor]
Collator = Callable[[list[Any]], Batch]

IGNORE_INDEX = -100
PREFIX_KEY = "shared_prefix"


def enable_prefix_sharing(backbone: nn.Module, collator: Collator) -> Collator:
    """Return a collator that splits the shared prefix off each batch, and make `backbone` attend to it."""
    backbone.register_forward_pre_hook(_attend_to_prefix, with_kwargs=True)

    def collate_examples(examples: list[Any]) -> Batch:
        batch = collator(examples)
        token_ids = batch["input_ids"]
        loss_mask = batch["labels"] != IGNORE_INDEX if "labels" in batch else batch["completion_mask"].bool()
        is_unshared = ((token_ids != token_ids[0]) | loss_mask).any(dim=0)
        # The last shared token stays in the batch, because the next token is predicted from it.
        if (prefix_length := int(is_unshared.int().argmax()) - 1) < 1:
            return batch
        suffixes = {name: tensor[:, prefix_length:] for name, tensor in batch.items()}
        return suffixes | {PREFIX_KEY: token_ids[:1, :prefix_length]}

    return collate_examples


def _attend_to_prefix(backbone: nn.Module, args: Any, kwargs: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    if (prefix := kwargs.pop(PREFIX_KEY, None)) is None:
        return args, kwargs
    mask = kwargs["attention_mask"]
    cache: Any = DynamicCache()
    backbone.forward(input_ids=prefix, cache=cache, use_cache=True)
    cache.batch_repeat_interleave(len(mask))
    mask = torch.cat([mask.new_ones(len(mask), prefix.shape[1]), mask], dim=1)
    return args, kwargs | {"cache": cache, "attention_mask": mask}
