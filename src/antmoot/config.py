"""The schema of the TOML config file."""

import tomllib
from pathlib import Path
from typing import Self

from pydantic import Field, ValidationError

from antmoot.backends.factory import ModelSettings, ModelSource
from antmoot.core.errors import InputError
from antmoot.core.strategy import Options
from antmoot.reasoning.experts import Expert


class Config(Options):
    """The contents of a config file: named models, experts, ants and the embedding model."""

    models: dict[str, ModelSettings] = Field(default_factory=dict)
    """The settings of each model, by the name that `-m` selects."""
    experts: tuple[Expert, ...] = ()
    """The experts of `mot`, which replace the built-in roles."""
    ants: tuple[Expert, ...] = ()
    """The ants of `aco`, which replace the built-in roles."""
    embeddings: ModelSource | None = None
    """A remote embedding model that replaces the small local one."""

    @classmethod
    def load(cls, path: str | Path) -> Self:
        """Load a TOML config file.

        Args:
            path: The file's path. Model and adapter paths in it are resolved against its directory first.

        Returns:
            The validated config.

        Raises:
            InputError: The file is unreadable, is not UTF-8 TOML, or does not match the schema.
        """
        path = Path(path).expanduser()
        try:
            config = cls.model_validate(tomllib.loads(path.read_text(encoding="utf-8-sig")))
        except OSError as error:
            raise InputError(f"cannot read the config {path}: {error.strerror}") from error
        except UnicodeDecodeError as error:
            raise InputError(f"{path} is not UTF-8 text: save it as UTF-8") from error
        except tomllib.TOMLDecodeError as error:
            raise InputError(f"{path} is not valid TOML: {error}") from error
        except ValidationError as error:
            # The cause is suppressed because it quotes input values, which may include an API key.
            raise InputError.from_validation_error(error, str(path)) from None
        models = {name: _resolve_paths(settings, path.parent) for name, settings in config.models.items()}
        return config.model_copy(update={"models": models})


def _resolve_paths(settings: ModelSettings, directory: Path) -> ModelSettings:
    """Make `model` and `adapter` absolute where they name a path that exists in `directory`."""
    if settings.base_url:
        return settings
    values = settings.model_dump(include={"model", "adapter"}, exclude_none=True)
    paths = {key: (directory / value).absolute() for key, value in values.items()}
    return settings.model_copy(update={key: str(path) for key, path in paths.items() if path.exists()})
