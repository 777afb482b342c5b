"""Model settings, and the functions that resolve a model name to an open backend."""

from collections.abc import AsyncIterator, Mapping
from contextlib import aclosing, asynccontextmanager
from typing import Annotated, Self

from pydantic import Field, JsonValue, field_validator, model_validator

from antmoot.backends.default_effort import DefaultEffortModel
from antmoot.backends.embedded import DEFAULT_MODEL, StaticPrompts, is_embedded, open_embedded
from antmoot.backends.embeddings import CachingEmbedder, LocalEncoder, RemoteEncoder
from antmoot.backends.remote import (
    Endpoint,
    RemoteModel,
    fetch_only_model,
    is_model_served,
    resolve_provider_model,
)
from antmoot.backends.remote.extra_fields import RESERVED_FIELDS
from antmoot.backends.remote.reward import RewardApi, RewardModel
from antmoot.core.errors import InputError
from antmoot.core.ports import Embedder, Model, ReasoningEffort
from antmoot.core.strategy import Options
from antmoot.core.usage import Price

PositiveCount = Annotated[int, Field(gt=0, strict=True)]
Dollars = Annotated[float, Field(ge=0)]

CHAT_KEYS = frozenset(
    {"prefill", "thinking_tokens", "stream", "merge_samples", "stall_timeout", "extra_body"}
)
REWARD_KEYS = frozenset({"reward", "step_separator", "message_template"})
SERVER_KEYS = CHAT_KEYS | REWARD_KEYS | {"api_key_env", "concurrency", "timeout"}
EMBEDDED_KEYS = frozenset({"adapter", "context", "threads", "gpu_layers"})


class ModelSource(Options):
    """The location of a model."""

    model: str = Field(min_length=1)
    """The model's name at `base_url`. Without `base_url`, any value that `-m` accepts."""
    base_url: str | tuple[str, ...] | None = Field(default=None, repr=False)
    """The URL of a server, or the URLs of replicas that serve the same model."""
    api_key_env: str | None = None
    """The name of the environment variable that holds the API key."""

    @field_validator("base_url", mode="before")
    @classmethod
    def _validate_base_url(cls, value: object) -> object:
        urls = value if isinstance(value, list | tuple) else [value]
        if value is not None and not (urls and all(url and isinstance(url, str) for url in urls)):
            raise ValueError("expected a URL or a non-empty list of URLs")
        return value


class ModelSettings(ModelSource):
    """The settings of one `[models.NAME]` table. Prices are in dollars per million tokens."""

    input_price: Dollars | None = None
    """The price of prompt tokens, in dollars per million. It needs `output_price`."""
    output_price: Dollars | None = None
    """The price of completion tokens, in dollars per million. It needs `input_price`."""
    cached_price: Dollars | None = None
    """The price of prompt tokens that are read from a prefix cache. Default: `input_price`."""
    cache_write_price: Dollars | None = None
    """The price of prompt tokens that are written to a prefix cache, if it exceeds `input_price`."""
    concurrency: PositiveCount | None = None
    """The maximum number of concurrent requests to the server, or to each replica."""
    prefill: bool | None = None
    """Whether the server continues a partial assistant message."""
    thinking_tokens: int | None = Field(default=None, ge=0)
    """The tokens reserved for a reasoning model's thinking, in addition to the reply's."""
    stream: bool | None = None
    """False disables streaming, which uses less CPU time but hides stalled and runaway replies."""
    merge_samples: bool | None = None
    """Whether concurrent samples of one prompt share a request, through its field `n`."""
    timeout: float | None = Field(default=None, gt=0)
    """The maximum duration of one request, in seconds."""
    stall_timeout: float | None = Field(default=None, gt=0)
    """The maximum wait for the first token, or between tokens, in seconds."""
    reasoning_effort: ReasoningEffort | None = None
    """How much the model thinks, unless the strategy or the request sets it."""
    extra_body: dict[str, JsonValue] | None = Field(default=None, repr=False)
    """Fields that are merged into each request to the model, and override antmoot's own."""
    reward: RewardApi | None = None
    """Makes the entry a reward model at this kind of server, for use as a verifier."""
    step_separator: str | None = Field(default=None, min_length=1)
    """The token that a process reward model expects after each step, such as `<extra_0>`."""
    message_template: str | None = Field(default=None, pattern=r"\{content\}")
    """The chat format of one message for a reward model on SGLang, with `{role}` and `{content}`."""
    adapter: str | None = Field(default=None, min_length=1)
    """A LoRA adapter for an embedded model: a peft directory or a GGUF file."""
    context: PositiveCount | None = None
    """The size of an embedded model's KV cache, in tokens. Default: up to 32,768."""
    threads: PositiveCount | None = None
    """The number of CPU threads of an embedded model. Default: the number of physical cores."""
    gpu_layers: int | None = Field(default=None, ge=-1)
    """The number of an embedded model's layers to offload to the GPU. Default: all."""

    @property
    def price(self) -> Price | None:
        if self.input_price is None or self.output_price is None:
            return None
        return Price(self.input_price, self.output_price, self.cached_price, self.cache_write_price)

    @field_validator("extra_body")
    @classmethod
    def _validate_extra_body(cls, value: dict[str, JsonValue] | None) -> dict[str, JsonValue] | None:
        if reserved_fields := sorted(RESERVED_FIELDS.intersection(value or ())):
            raise ValueError(f"{reserved_fields[0]} is set by antmoot, and cannot be overridden")
        return value

    @model_validator(mode="after")
    def _validate_price(self) -> Self:
        prices = {self.input_price, self.output_price, self.cached_price, self.cache_write_price}
        if self.price is None and prices != {None}:
            raise ValueError("a price needs both input_price and output_price")
        return self


async def open_model(
    name: str | None,
    models: Mapping[str, ModelSettings],
    *,
    base_url: str | None = None,
    concurrency: int | None = None,
    static_prompts: StaticPrompts | None = None,
) -> Model:
    """Open the model that `-m NAME` selects. The caller closes it.

    Args:
        name: The model's name. None selects the only model at `base_url`, or else the embedded default.
        models: The config's model settings, by name.
        base_url: The URL of the server for models that name no server of their own.
        concurrency: Overrides the `concurrency` setting of a remote model.
        static_prompts: Builds the prompts whose static prefixes an embedded model caches on disk.

    Raises:
        InputError: The name is unknown, or a setting is invalid or does not apply to the backend.
    """
    if concurrency is not None and concurrency < 1:
        raise InputError(f"concurrency must be at least 1, got {concurrency}")
    server = None if base_url is None else Endpoint.from_base_url(base_url)
    if name is None:
        name = await fetch_only_model(server) if server else DEFAULT_MODEL
    if not name.strip():
        raise InputError("the model name is empty")
    settings = models.get(name) or ModelSettings(model=name)
    if is_always_embedded(settings, base_url) or (server and await _is_unserved_path(settings, server)):
        _reject_keys(SERVER_KEYS, settings, f"models.{name} runs embedded")
        model = await open_embedded(
            settings.model,
            adapter=settings.adapter,
            name=name,
            price=settings.price,
            context=settings.context,
            threads=settings.threads,
            gpu_layers=settings.gpu_layers,
            static_prompts=static_prompts,
        )
        return DefaultEffortModel(model, settings.reasoning_effort) if settings.reasoning_effort else model
    _reject_keys(EMBEDDED_KEYS, settings, f"models.{name} runs on a server")
    endpoints, served_name = (
        (server, name) if server and name not in models else _resolve_endpoints(settings, models, base_url)
    )
    if settings.reward:
        _reject_keys(CHAT_KEYS | {"reasoning_effort"}, settings, f"models.{name} is a reward model")
        return RewardModel(
            endpoints,
            served_name,
            settings.reward,
            name=name,
            price=settings.price,
            concurrency=concurrency or settings.concurrency,
            timeout=settings.timeout,
            step_separator=settings.step_separator,
            message_template=settings.message_template,
        )
    _reject_keys(REWARD_KEYS, settings, f"models.{name} does not set reward")
    return RemoteModel(
        endpoints,
        served_name,
        name=name,
        price=settings.price,
        concurrency=concurrency or settings.concurrency,
        prefill=settings.prefill,
        thinking_tokens=settings.thinking_tokens,
        stream=settings.stream is not False,
        merge_samples=settings.merge_samples,
        timeout=settings.timeout,
        stall_timeout=settings.stall_timeout,
        reasoning_effort=settings.reasoning_effort,
        extra_body=settings.extra_body,
    )


@asynccontextmanager
async def open_embedder(source: ModelSource | None = None) -> AsyncIterator[Embedder]:
    """Open the embedder at `source`, or the small local one. Nothing is loaded until its first use."""
    encoder = RemoteEncoder(*_resolve_endpoints(source, {})) if source else LocalEncoder()
    async with aclosing(CachingEmbedder(encoder)) as embedder:
        yield embedder


def is_always_embedded(settings: ModelSettings, base_url: str | None) -> bool:
    """Return whether the model runs in this process, whichever models the server at `base_url` lists.

    llama.cpp and vLLM name a model after its file or directory, so with a server a path is ambiguous.
    """
    may_be_served = settings.base_url or (base_url and not settings.model.startswith("hf:"))
    return not may_be_served and is_embedded(settings.model)


async def _is_unserved_path(settings: ModelSettings, server: Endpoint) -> bool:
    return is_always_embedded(settings, None) and not await is_model_served(server, settings.model)


def _resolve_endpoints(
    source: ModelSource, models: Mapping[str, ModelSettings], fallback_url: str | None = None
) -> tuple[Endpoint | list[Endpoint], str]:
    """Return the endpoint, or the replicas' endpoints, and the name under which they serve the model."""
    if isinstance(source.base_url, str):
        return Endpoint.from_url(source.base_url, source.api_key_env), source.model
    if source.base_url:
        replicas = (Endpoint.from_url(url, source.api_key_env) for url in source.base_url)
        return list({replica.url: replica for replica in replicas}.values()), source.model
    if provider_model := resolve_provider_model(source.model, source.api_key_env):
        return provider_model
    if fallback_url:
        return Endpoint.from_base_url(fallback_url, source.api_key_env), source.model
    configured_names = f", a model from the config ({', '.join(models)})" if models else ""
    raise InputError(
        f"unknown model {source.model!r}: expected PROVIDER/NAME such as openai/gpt-6-luna or ollama/qwen3, "
        f"hf:OWNER/REPO, a .gguf file{configured_names}, or a name with --base-url"
    )


def _reject_keys(keys: frozenset[str], settings: ModelSettings, reason: str) -> None:
    if inapplicable_keys := sorted(keys & settings.model_dump(exclude_none=True).keys()):
        raise InputError(f"{reason}, so {inapplicable_keys[0]} does not apply")
