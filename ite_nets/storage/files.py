"""Saved models: safetensors files of arrays, with everything else as JSON in its header.

Nothing in a file is executed. Estimators, heads and penalties are named, and looked up among
those that the running program has registered.
"""

import hashlib
import json
import os
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file

from ite_nets.errors import DataWarning, InputError
from ite_nets.files import replacing
from ite_nets.storage.migrations import FORMAT_VERSION, migrate

OWNER_ONLY = 0o600

State = dict[str, Any]
"""Dicts and lists, nested to any depth, of JSON values and numeric NumPy arrays."""


def private_path(path: Path) -> Path:
    return path.with_name(f"{path.name}.private")


def write_model(path: Path, public: State, private: State) -> None:
    """Neither old file is replaced until both new ones are whole."""
    with replacing(path) as scratch:
        checksum = _write(scratch, public, path)
        if private:
            with replacing(private_path(path)) as private_scratch:
                _write(private_scratch, private | {"belongs_to": checksum}, path, OWNER_ONLY)
    if not private:
        private_path(path).unlink(missing_ok=True)


def read_model(path: Path) -> State:
    """In today's format, with the private file's parts if it is there and may be read."""
    state, checksum = _read(path)
    if "belongs_to" in state:
        raise InputError(f"{path} holds a model's private records. Open {path.stem} instead.")
    beside = private_path(path)
    if not (beside.is_file() and os.access(beside, os.R_OK)):
        return state
    private = _read(beside)[0]
    if private.pop("belongs_to", None) == checksum:
        return state | private
    warnings.warn(f"{beside} belongs to another model, and is ignored.", DataWarning, stacklevel=4)
    return state


def _write(scratch: Path, state: State, path: Path, mode: int = 0o666) -> str:
    """Returns the checksum. `path` is the name that the user knows."""
    arrays: dict[str, np.ndarray] = {}

    def set_aside(value: object) -> object:
        if isinstance(value, np.generic):
            return value.item()
        if not isinstance(value, np.ndarray):
            raise InputError(f"A {type(value).__name__} cannot be saved in a model file.")
        name = str(len(arrays))
        arrays[name] = np.asarray(value, order="C")
        return {"__array__": name}

    text = json.dumps(state, default=set_aside)
    header = {
        "ite_nets_format": str(FORMAT_VERSION),
        "state": text,
        "sha256": _checksum(text, arrays),
    }
    scratch.touch(mode)
    allowed = scratch.stat().st_mode
    try:
        save_file(arrays, scratch, metadata=header)
    except SafetensorError as error:
        raise OSError(f"{path} cannot be written. {error}") from error
    scratch.chmod(allowed)  # safetensors ignores the umask.
    return header["sha256"]


def _read(path: Path) -> tuple[State, str]:
    if not path.is_file():
        raise InputError(f"There is no saved model at {path}.")
    damaged = f"{path} is damaged or is not a saved model. Restore it from a copy, or train again."
    try:
        with safe_open(path, framework="numpy") as file:
            header = file.metadata() or {}
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        version = int(header["ite_nets_format"])
    except (SafetensorError, KeyError, TypeError, ValueError) as error:
        raise InputError(damaged) from error
    if version > FORMAT_VERSION:
        raise InputError(
            f"{path} has format {version}, and this release reads up to {FORMAT_VERSION}. "
            "Upgrade ite_nets to open it."
        )
    if header.get("sha256") != _checksum(header.get("state", ""), arrays):
        raise InputError(damaged)

    def put_back(value: dict[str, Any]) -> object:
        return arrays[value["__array__"]] if value.keys() == {"__array__"} else value

    return migrate(json.loads(header["state"], object_hook=put_back), version), header["sha256"]


def _checksum(text: str, arrays: Mapping[str, np.ndarray]) -> str:
    digest = hashlib.sha256(text.encode())
    for name in sorted(arrays):
        digest.update(f"{name}{arrays[name].dtype}{arrays[name].shape}".encode())
        digest.update(arrays[name].reshape(-1).view(np.uint8).data)
    return digest.hexdigest()
