"""Substitutes for a real model, and the patches that make an engine open them."""

import asyncio
import os
from contextlib import nullcontext
from dataclasses import dataclass
from unittest.mock import patch

from antmoot import Reply, Usage
from antmoot.core.errors import FatalError
from antmoot.core.ports import Capacity


@dataclass
class SubstituteModel:
    """Base class of the substitutes. Its identity is its name, and it has no price."""

    name: str
    price, prefills = None, False

    @property
    def identity(self):
        return self.name

    def quote(self, request):
        return Usage(calls=1, completion_tokens=request.max_tokens)

    async def close(self):
        pass


@dataclass
class ConstantModel(SubstituteModel):
    """Gives the same reply to every request, after `latency` seconds."""

    name: str = "constant"
    latency: float = 0

    def quote(self, request):
        return Usage(calls=1, prompt_tokens=50, completion_tokens=10)

    async def complete(self, request):
        await asyncio.sleep(self.latency)
        return Reply("Count them.\nAnswer: 12", self.quote(request))


class ReplayOnlyModel(SubstituteModel):
    """Has an embedded model's identity but no weights, so a call that no journal has ends the run."""

    prefills = True

    async def complete(self, request):
        raise FatalError(f"the journals lack a call to {self.name}: set LIVE_CALLS=1 to load the model")


class ThinkingReplayOnlyModel(ReplayOnlyModel):
    """Thinks only on request, like the default model."""

    capacity = Capacity(default_thinking=False)


def patch_open_model(create_model):
    """Return a context manager in which every engine opens `create_model(name)`."""

    async def open_model(name, *_, **__):
        return create_model(name)

    return patch("antmoot.engine.open_model", open_model)


def forbid_live_calls(model_class=ReplayOnlyModel):
    """Return a context manager in which engines open a `model_class`, unless `LIVE_CALLS` is 1."""
    return nullcontext() if os.environ.get("LIVE_CALLS") == "1" else patch_open_model(model_class)
