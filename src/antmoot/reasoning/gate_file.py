"""The files that `antmoot train gate` writes, and the check that a gate matches a run's models."""

from pathlib import Path
from typing import Literal, cast

from antmoot.core.errors import InputError
from antmoot.core.files import cache_by_mtime, load_document
from antmoot.core.ports import Model
from antmoot.core.run import Run
from antmoot.core.strategy import Options

MANIFEST_FILE = "gate.json"
NETWORK_FILE = "network.safetensors"
KNOWLEDGE_FILE = "knowledge.jsonl"


class ModelReference(Options):
    """A model that a gate was trained with."""

    name: str
    identity: str

    def matches_model(self, name: str, identity: str) -> bool:
        """Return whether this is the same model. Its endpoint or its name may have changed, but not both."""
        is_moved = name == self.name and _strip_endpoint(identity) == _strip_endpoint(self.identity)
        return is_moved or identity == self.identity


class GateFile(Options):
    """`gate.json`, with the strategies' sections unparsed. A subclass overrides the section that it reads."""

    version: Literal[1, 2] = 2
    """Version 2 adds to each policy its question domain, its verifier and its certified limits."""
    models: tuple[ModelReference, ...]
    """The pool that the gate was trained with."""
    policies: object = ()
    """The section of `auto`."""
    mot: object = None
    """The section of `mot`."""


def load_gate[T: GateFile](schema: type[T], directory: Path, run: Run) -> T:
    """Load `gate.json` as `schema`. Raise `InputError` unless it was trained with the run's pool."""
    gate = cast(T, _read_manifest(locate_gate_file(directory, MANIFEST_FILE), schema))
    model_flags = " ".join(f"-m {model.name}" for model in gate.models)
    error_prefix = f"the gate in {directory} was trained with {model_flags}"
    if len(gate.models) != len(run.pool):
        raise InputError(f"{error_prefix}, not with {', '.join(run.pool)}")
    for expected, name in zip(gate.models, run.pool, strict=True):
        check_model_identity(expected, run.model(name), error_prefix)
    return gate


def locate_gate_file(directory: Path, name: str) -> Path:
    """Return the path of the file `name` in a gate's directory. Raise `InputError` if it does not exist."""
    path = directory.expanduser() / name
    if not path.is_file():
        raise InputError(f"{directory} is not a gate: it has no {name}")
    return path


def check_model_identity(expected: ModelReference, model: Model, error_prefix: str) -> None:
    """Raise an `InputError` that starts with `error_prefix` unless `model` matches `expected`."""
    if not expected.matches_model(model.name, model.identity):
        raise InputError(
            f"{error_prefix}: it needs {expected.name} ({_strip_endpoint(expected.identity)})"
            f" where this run has {model.name} ({_strip_endpoint(model.identity)})"
        )


@cache_by_mtime
def _read_manifest(path: Path, schema: type[GateFile]) -> GateFile:
    return load_document(schema, path)


def _strip_endpoint(identity: str) -> str:
    """Return the model's name on its server. A remote identity is the endpoint, a space and that name."""
    return identity.rpartition(" ")[2]
