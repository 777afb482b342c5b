"""The settings that determine a run's results. `run.json` stores them, so their keys must not change."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict
from pathlib import Path

from antmoot.batch.inputs import get_input_paths, hash_path
from antmoot.batch.options import RunOptions
from antmoot.batch.run_directory import Settings
from antmoot.batch.solver import ModelInfo
from antmoot.config import Config
from antmoot.core.strategy import Strategy
from antmoot.tables import Table

CONTENTS_KEY_PREFIX = "contents of "
# These do not affect replies, except for `model` and `base_url`, which a pool model's identity covers.
IGNORED_MODEL_SETTINGS = {
    "model",
    "base_url",
    "api_key_env",
    "concurrency",
    "merge_samples",
    "timeout",
    "stall_timeout",
    "stream",
    "threads",
    "gpu_layers",
}
JUDGED_STRATEGIES = ("mot", "aco")
"""A stored run of these that has no `verifier` option used the judge, which is not their default."""


def build_settings(
    options: RunOptions,
    config: Config,
    pool: Sequence[ModelInfo],
    table: Table,
    strategies: Mapping[str, Strategy],
    *,
    graded: bool,
) -> Settings:
    """Return everything that determines the results. A run resumes only if this is unchanged."""
    strategy_models = {name for strategy in strategies.values() for name in strategy.get_model_names()}
    input_paths = {
        Path(settings.adapter)
        for name, settings in config.models.items()
        if settings.adapter and name in strategy_models
    }
    input_paths.update(get_input_paths(strategies.values()))
    model_settings = {
        name: settings.model_dump(
            exclude=IGNORED_MODEL_SETTINGS - ({"model"} if name in strategy_models else set()),
            exclude_none=True,
        )
        for name, settings in config.models.items()
        if name in strategy_models or any(model.name == name for model in pool)
    }
    run_settings = {
        "questions": {"rows": len(table), "fingerprint": table.fingerprint},
        "strategies": {
            name: [strategy.name, strategy.model_dump(mode="json")] for name, strategy in strategies.items()
        },
        "models": [model.identity for model in pool],
        "config": {"models": model_settings, "embeddings": config.embeddings and config.embeddings.model},
        "caps": asdict(options.budget),
        "check": bool(options.check),
        **({"key": _get_function_name(options.key)} if options.key else {}),
        "seed": options.seed,
        **{
            f"options that {name} insists on": explicit_defaults
            for name, strategy in strategies.items()
            if (explicit_defaults := sorted(strategy.get_explicit_defaults()))
        },
        **{f"{CONTENTS_KEY_PREFIX}{path}": hash_path(path) for path in sorted(input_paths)},
        "graded": graded,
    }
    return dict(json.loads(json.dumps(run_settings)))  # The form that compares equal to stored settings.


def omit_input_settings(settings: Settings) -> Settings:
    """Return `settings` without the keys that an edit of an input file changes."""
    return {
        key: value
        for key, value in settings.items()
        if key != "questions" and not key.startswith(CONTENTS_KEY_PREFIX)
    }


def _get_function_name(function: Callable[..., object]) -> str:
    definition = function if hasattr(function, "__qualname__") else type(function)
    return f"{definition.__module__}:{definition.__qualname__}"


def add_default_options(strategies: Mapping[str, Strategy], stored: Settings) -> Settings:
    """Add to `stored` the strategy options that it predates, if they are at their default values."""
    for name, (strategy_name, stored_options) in stored.get("strategies", {}).items():
        if strategy_name in JUDGED_STRATEGIES:
            stored_options.setdefault("verifier", "judge")
        if strategy := strategies.get(name):
            non_default_options = strategy.model_dump(exclude_defaults=True)
            stored_options |= strategy.model_dump(
                mode="json", exclude={*stored_options, *non_default_options}
            )
    return stored


def restore_judges(strategies: Mapping[str, Strategy], stored: Settings) -> dict[str, Strategy]:
    """Select the judge wherever the stored run predates the `verifier` option, so that the run resumes."""
    judged_names = {
        name
        for name, (strategy_name, stored_options) in stored.get("strategies", {}).items()
        if strategy_name in JUDGED_STRATEGIES and "verifier" not in stored_options
    }
    return {
        name: strategy.model_copy(update={"verifier": "judge"})
        if name in judged_names and dict(strategy).get("verifier", "") is None
        else strategy
        for name, strategy in strategies.items()
    }
