"""Gives an embedded model the `reasoning_effort` of its config entry."""

from dataclasses import dataclass, replace

from antmoot.backends.remote.extra_fields import describe_settings
from antmoot.core.ports import Capacity, ModelWrapper, ReasoningEffort, Reply, Request
from antmoot.core.usage import Usage


@dataclass
class DefaultEffortModel(ModelWrapper):
    """A model that uses `effort` for each request that sets none. It owns and closes the wrapped model."""

    effort: ReasoningEffort

    @property
    def identity(self) -> str:
        return self.model.identity + describe_settings(self.effort, {})

    @property
    def reasoning_effort(self) -> ReasoningEffort:
        return self.effort

    @property
    def capacity(self) -> Capacity:
        return replace(super().capacity, default_thinking=None)

    def quote(self, request: Request) -> Usage:
        return self.model.quote(self._apply_effort(request))

    async def complete(self, request: Request) -> Reply:
        return await self.model.complete(self._apply_effort(request))

    async def close(self) -> None:
        await self.model.close()

    def _apply_effort(self, request: Request) -> Request:
        return replace(request, reasoning_effort=request.reasoning_effort or self.effort)
