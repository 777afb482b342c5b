"""The known providers, and endpoints: a server's URL with the only credential that may be sent to it."""

import os
import re
import time
from base64 import b64encode
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import lru_cache, partial
from ipaddress import ip_address
from typing import Literal, Self
from urllib.parse import SplitResult, parse_qsl, quote_plus, unquote, urlsplit

from antmoot.core.errors import InputError
from antmoot.core.usage import Price

API_KEY_VARIABLE = "ANTMOOT_API_KEY"
CHAT_PATH = "/chat/completions"
MIN_SECRET_LENGTH = 4
OPENAI_ID_HEADERS = {"OPENAI_ORG_ID": "openai-organization", "OPENAI_PROJECT_ID": "openai-project"}
OPENAI_HEADERS_VARIABLE = "OPENAI_CUSTOM_HEADERS"
HEADER_PATTERN = re.compile(r"[\w!#$%&'*+.^`|~-]+:[ -~]+", re.ASCII)


@dataclass(frozen=True)
class Provider:
    """The differences between one provider's API and the common subset of Chat Completions."""

    url: str = ""
    is_hosted: bool = True
    """A hosted provider requires an API key and has list prices."""
    pricing_id: str | None = None
    """The provider's ID in genai-prices, if it differs from its prefix."""
    reports_cost: bool = False
    supports_prefill: bool = False
    supports_thinking_prefill: bool = False
    """Whether it continues a last message's `reasoning_content`, inside the template's own thinking tags."""
    max_tokens_field: str = "max_tokens"
    unsupported_fields: tuple[str, ...] = ()
    """The request fields that the provider is known to reject or ignore."""
    effort_style: Literal["openai", "openrouter", "anthropic", "deepseek", "template", "unknown"] = "openai"
    """Which fields set the reasoning effort. "template" passes it to the model's chat template."""
    supports_top_k: bool = False
    base_path: str = "/v1"
    """The path of a URL that has none."""
    identity_url: str = ""
    """The URL by which journals identify the provider, if it is not `url`."""
    extra_fields: Mapping[str, object] = field(default_factory=dict)
    """The fields added to every request."""
    tool_turn_fields: Mapping[str, object] = field(default_factory=dict)
    """The fields required in an earlier assistant message that calls tools."""
    tool_call_fields: Mapping[str, object] = field(default_factory=dict)
    """The fields required in each call of such a message."""


_build_open_source_server = partial(
    Provider, is_hosted=False, supports_prefill=True, effort_style="template", supports_top_k=True
)


PROVIDERS = {
    "openai": Provider("https://api.openai.com/v1", max_tokens_field="max_completion_tokens"),
    "anthropic": Provider(
        "https://api.anthropic.com/v1",
        unsupported_fields=("logprobs", "n", "seed", "top_p"),
        effort_style="anthropic",
    ),
    "gemini": Provider(
        "https://generativelanguage.googleapis.com/v1beta/openai",
        pricing_id="google",
        unsupported_fields=("logprobs", "seed"),
        # Google's documented placeholder for a call whose thought signature is not available.
        tool_call_fields={
            "extra_content": {"google": {"thought_signature": "skip_thought_signature_validator"}}
        },
    ),
    "openrouter": Provider(
        "https://openrouter.ai/api/v1",
        reports_cost=True,
        unsupported_fields=("n",),
        effort_style="openrouter",
        supports_top_k=True,
        # Context compression silently removes the middle of a long prompt.
        extra_fields={"plugins": [{"id": "context-compression", "enabled": False}]},
    ),
    "deepseek": Provider(
        "https://api.deepseek.com/v1",
        unsupported_fields=("n",),
        effort_style="deepseek",
        tool_turn_fields={"reasoning_content": ""},
    ),
    "groq": Provider(
        "https://api.groq.com/openai/v1", unsupported_fields=("logprobs", "n"), base_path="/openai/v1"
    ),
    "together": Provider(
        "https://api.together.ai/v1",
        unsupported_fields=("logprobs",),
        effort_style="template",
        supports_top_k=True,
        identity_url="https://api.together.xyz/v1",
    ),
    "fireworks": Provider("https://api.fireworks.ai/inference/v1"),
    "cerebras": Provider("https://api.cerebras.ai/v1", unsupported_fields=("n",)),
    "mistral": Provider("https://api.mistral.ai/v1", unsupported_fields=("logprobs", "seed")),
    "xai": Provider("https://api.x.ai/v1", pricing_id="x-ai"),
    "ollama": Provider("http://127.0.0.1:11434/v1", is_hosted=False, unsupported_fields=("n",)),
    "lmstudio": Provider("http://127.0.0.1:1234/v1", is_hosted=False, unsupported_fields=("n",)),
    "llamacpp": _build_open_source_server("http://127.0.0.1:8080/v1", supports_thinking_prefill=True),
    "vllm": _build_open_source_server("http://127.0.0.1:8000/v1"),
    "sglang": _build_open_source_server("http://127.0.0.1:30000/v1"),
}
GENERIC_PROVIDER = Provider(is_hosted=False, effort_style="unknown")
FINGERPRINT_PATTERNS = {"llamacpp": r"b\d+-", "vllm": r"vllm-", "ollama": r"fp_ollama"}


@lru_cache(maxsize=16)
def identify_server(system_fingerprint: str | None) -> Provider:
    """Return the provider whose responses have this `system_fingerprint`, or else the generic one."""
    for prefix, pattern in FINGERPRINT_PATTERNS.items():
        if re.match(pattern, system_fingerprint or ""):
            return PROVIDERS[prefix]
    return GENERIC_PROVIDER


def get_list_price(prefix: str, model: str) -> Price | None:
    """Return a hosted model's current price from the table bundled with genai-prices, if it is listed."""
    provider = PROVIDERS.get(prefix, GENERIC_PROVIDER)
    if not provider.is_hosted:
        return None
    # Some prices depend on the time of day.
    return _find_list_price(provider.pricing_id or prefix, model, int(time.time() // 60))


@lru_cache(maxsize=64)
def _find_list_price(provider_id: str, model: str, epoch_minute: int) -> Price | None:
    import genai_prices
    from genai_prices.types import TieredPrices

    try:
        model_price = genai_prices.calc_price(
            genai_prices.Usage(),
            model,
            provider_id=provider_id,
            genai_request_timestamp=datetime.fromtimestamp(60 * epoch_minute, UTC),
        ).model_price
    except LookupError:
        return None

    def get_rate(token_type: str) -> float | None:
        dollars = getattr(model_price, f"{token_type}_mtok", None)
        if dollars is None:
            return None
        return float(dollars.base if isinstance(dollars, TieredPrices) else dollars)

    input_rate, output_rate = get_rate("input"), get_rate("output")
    if input_rate is None or output_rate is None:
        return None
    return Price(input_rate, output_rate, get_rate("cache_read"), get_rate("cache_write"))


@dataclass(frozen=True)
class Endpoint:
    """A server's URL and credentials."""

    url: str
    """The URL without its user information and query string, which makes it safe to display."""
    prefix: str
    """The provider prefix of the model name, or an empty string."""
    key_source: str
    """Describes where the API key comes from, for error messages."""
    headers: dict[str, str] = field(repr=False, hash=False)
    query: tuple[tuple[str, str], ...] = field(repr=False)
    secrets: tuple[str, ...] = field(repr=False)
    """The strings to redact, longest first."""

    @classmethod
    def from_url(
        cls, url: str, key_variable: str | None = None, *, optional_key_variable: str = "", prefix: str = ""
    ) -> Self:
        """Parse `url` and read the API key from the environment.

        If `key_variable` is given, it must be set. Otherwise `optional_key_variable` is used if it is set.
        """
        parts = _parse_url(url)
        variable = key_variable or optional_key_variable
        # A name that is not upper case may be an API key that was pasted in place of a variable name.
        key_source = variable if variable.isupper() else "the variable that api_key_env names"
        key = os.environ.get(variable, "").strip()
        if key_variable and not key:
            raise InputError(f"no API key for {prefix or parts.hostname}: set {key_source}")
        if not (key.isascii() and key.isprintable()):
            raise InputError(f"the API key in {key_source} must contain only printable ASCII characters")
        user, password = unquote(parts.username or ""), unquote(parts.password or "")
        authorization = f"Bearer {key}" if key else None
        if user or password:
            key = b64encode(f"{user}:{password}".encode()).decode()
            authorization, key_source = f"Basic {key}", "the password in the URL"
        query = tuple(parse_qsl(parts.query))
        query_values = [variant for _, value in query for variant in (value, quote_plus(value))]
        headers = _read_openai_headers() if prefix == "openai" else {}
        # A gateway's key is the last word of its header value.
        secrets = {key, password or user, *query_values, *(value.split()[-1] for value in headers.values())}
        redactable_secrets = (secret for secret in secrets if len(secret) >= MIN_SECRET_LENGTH)
        base_path = PROVIDERS.get(prefix, GENERIC_PROVIDER).base_path
        path = (parts.path.rstrip("/") or base_path).removesuffix(CHAT_PATH)
        return cls(
            url=f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{path}",
            prefix=prefix,
            key_source=key_source,
            headers=headers | ({"authorization": authorization} if authorization else {}),
            query=query,
            secrets=tuple(sorted(redactable_secrets, key=len, reverse=True)),
        )

    @classmethod
    def from_base_url(cls, url: str, key_variable: str | None = None) -> Self:
        """Build the endpoint of `--base-url`. Its default key is `ANTMOOT_API_KEY`, never a provider's."""
        return cls.from_url(url, key_variable, optional_key_variable=API_KEY_VARIABLE)

    @property
    def authorization(self) -> str | None:
        return self.headers.get("authorization")

    @property
    def provider(self) -> Provider:
        return PROVIDERS.get(self.prefix, GENERIC_PROVIDER)

    @property
    def identity(self) -> str:
        """The URL by which journals identify the server."""
        return (self.url == self.provider.url and self.provider.identity_url) or self.url

    def redact_secrets(self, text: str) -> str:
        for secret in self.secrets:
            text = text.replace(secret, "***")
        return text


def resolve_provider_model(name: str, key_variable: str | None = None) -> tuple[Endpoint, str] | None:
    """Resolve `PROVIDER/NAME` to the provider's endpoint and NAME. Return None for any other name."""
    prefix, _, model = name.partition("/")
    if not model or not (provider := PROVIDERS.get(prefix)):
        return None
    default_key_variable, url_variable, *_ = get_provider_variables(prefix)
    url = os.environ.get(url_variable) or provider.url
    key_variable = key_variable or (default_key_variable if provider.is_hosted else None)
    endpoint = Endpoint.from_url(url, key_variable, optional_key_variable=default_key_variable, prefix=prefix)
    return endpoint, model


def get_provider_variables(prefix: str) -> list[str]:
    """Return the names of a provider's environment variables: its API key, its URL, then its headers."""
    header_variables = [*OPENAI_ID_HEADERS, OPENAI_HEADERS_VARIABLE] if prefix == "openai" else []
    return [f"{prefix.upper()}_API_KEY", f"{prefix.upper()}_BASE_URL", *header_variables]


def _read_openai_headers() -> dict[str, str]:
    """Read the headers that OpenAI's SDK takes from the environment."""
    lines = [
        (variable, f"{name}:{os.environ.get(variable, '')}") for variable, name in OPENAI_ID_HEADERS.items()
    ]
    custom_lines = os.environ.get(OPENAI_HEADERS_VARIABLE, "").splitlines()
    lines += [(OPENAI_HEADERS_VARIABLE, line) for line in custom_lines]
    headers = {}
    for variable, line in lines:
        name, _, value = map(str.strip, line.partition(":"))
        if value:
            if not HEADER_PATTERN.fullmatch(f"{name}:{value}"):
                raise InputError(f"{variable} contains characters that are not valid in an HTTP header")
            headers[name.lower()] = value
    return headers


def _parse_url(url: str) -> SplitResult:
    # The message omits the URL because the password in a malformed URL cannot be located and redacted.
    error = InputError("the server's URL is not valid: expected a URL such as http://127.0.0.1:8000/v1")
    try:
        parts = urlsplit(url.strip())
        host = (parts.hostname or "").encode("idna").decode()
        if host.replace(".", "").isdigit():
            ip_address(host)
        is_valid = (
            parts.scheme in ("http", "https") and host and not {" ", "\\"} & set(host) and parts.port != 0
        )
    except ValueError:
        raise error from None
    if not is_valid or not url.strip().isprintable() or "@" in parts.path + parts.fragment:
        raise error
    return parts
