"""The backend for models served by any OpenAI-compatible server."""

from antmoot.backends.remote.client import fetch_only_model, is_model_served
from antmoot.backends.remote.endpoint import Endpoint, resolve_provider_model
from antmoot.backends.remote.extra_fields import forward_fields
from antmoot.backends.remote.model import RemoteModel

__all__ = [
    "Endpoint",
    "RemoteModel",
    "fetch_only_model",
    "forward_fields",
    "is_model_served",
    "resolve_provider_model",
]
