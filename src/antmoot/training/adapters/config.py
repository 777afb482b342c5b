"""The base model that an adapter is trained on, and the training options."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

from pydantic import Field

from antmoot.backends.embedded import DEFAULT_MODEL
from antmoot.backends.embedded.sources import (
    ADAPTER_WEIGHTS_FILE,
    expand_user,
    read_adapter_config,
    resolve_base_and_adapter,
    split_quantization,
)
from antmoot.backends.factory import ModelSettings
from antmoot.batch.inputs import hash_path
from antmoot.config import Config
from antmoot.core.errors import InputError
from antmoot.core.strategy import Options


class LoraOptions(Options):
    """The hyperparameters of LoRA training."""

    rank: int = Field(default=16, ge=1, le=512)
    """The rank of the adapter, which is applied to every linear layer."""
    learning_rate: float = Field(default=2e-4, gt=0, le=1)
    """The optimizer's initial learning rate."""
    epochs: int = Field(default=1, ge=1, le=1000)
    """The number of passes over the examples, or over each round's preference pairs."""
    batch: int = Field(default=16, ge=1, le=4096)
    """The number of examples, or preference pairs, in one optimizer step."""
    max_length: int = Field(default=2048, ge=16)
    """The maximum number of tokens in a prompt and its reply. A longer example is skipped."""
    held_out: int | None = Field(default=None, ge=1)
    """The number of questions held out for the report. The default is a tenth, up to 1,000."""


@dataclass(frozen=True)
class BaseModelSpec:
    """The weights that a training run starts from."""

    source: str
    """The base model's name in the embedded backend."""
    adapter: Path | None
    """An existing adapter to continue training."""
    settings: ModelSettings

    @classmethod
    def from_name(cls, model: str | None, config: Config | str | Path | None) -> Self:
        """Resolve a model name, or raise `InputError` if it has no trainable weights."""
        config = Config.load(config) if isinstance(config, str | Path) else config or Config()
        name = model or DEFAULT_MODEL
        settings = config.models.get(name) or ModelSettings(model=name)
        spec = cls(*resolve_base_and_adapter(settings.model, settings.adapter), settings)
        is_on_hub = spec.source.startswith("hf:")
        if settings.base_url or not (is_on_hub or Path(spec.pretrained_name, "config.json").is_file()):
            raise InputError(
                f"{name} cannot be trained: expected safetensors weights, as hf:OWNER/REPO or a directory"
            )
        if spec.adapter:
            read_adapter_config(spec.adapter)  # Raises if the adapter is invalid.
        return spec

    @property
    def pretrained_name(self) -> str:
        """The repository ID or the absolute path that transformers' `from_pretrained` accepts."""
        location = split_quantization(self.source)[0]
        return (
            location.removeprefix("hf:")
            if location.startswith("hf:")
            else str(expand_user(location).resolve())
        )

    @property
    def identity(self) -> list[str | None]:
        return [
            self.pretrained_name,
            hash_path(self.adapter / ADAPTER_WEIGHTS_FILE) if self.adapter else None,
        ]
