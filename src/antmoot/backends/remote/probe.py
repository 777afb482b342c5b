"""Lets one request try a feature first, so that a server's rejection of it costs one call."""

import asyncio
from collections.abc import Callable, Collection, Hashable
from dataclasses import dataclass, field

REMOTE_PROBE_TIMEOUT, LOCAL_PROBE_TIMEOUT = 2.0, 0.25
"""The seconds within which a server rejects a request, over the internet and over a local network."""


@dataclass
class Probe:
    """The first request that uses `features`."""

    features: Collection[Hashable]
    finished: asyncio.Event = field(default_factory=asyncio.Event)


class FeatureProbes:
    """Holds requests back until the first request with the same features is accepted, or for `timeout`."""

    def __init__(self, timeout: float) -> None:
        self._timeout = timeout
        self._probes: dict[Hashable, Probe] = {}

    async def admit_request[Body](
        self, build_body: Callable[[], Body], get_features: Callable[[Body], Collection[Hashable]]
    ) -> tuple[Body, Probe]:
        """Return a body that may be sent. The caller then sets `probe.finished` or calls `reject_probe`."""
        while True:
            features = get_features(body := build_body())
            probes = (self._probes[feature] for feature in features if feature in self._probes)
            if not (pending := next((probe for probe in probes if not probe.finished.is_set()), None)):
                break
            await pending.finished.wait()
        probe = Probe([feature for feature in features if feature not in self._probes])
        if probe.features:
            self._probes |= dict.fromkeys(probe.features, probe)
            asyncio.get_running_loop().call_later(self._timeout, probe.finished.set)
        return body, probe

    def reject_probe(self, probe: Probe) -> None:
        """Mark the probe's features as untried, because a server reports one rejected field at a time."""
        for feature in probe.features:
            del self._probes[feature]
        probe.finished.set()
