"""A run's folder. It belongs to one config and one set of data, and is never taken by another."""

import json
import math
import shlex
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime
from itertools import count
from pathlib import Path
from typing import Any, Self

from filelock import FileLock, Timeout

from ite_nets.config import Config, read_yaml, to_yaml
from ite_nets.errors import InputError, attempt
from ite_nets.experiments import terminal
from ite_nets.experiments.settings import RunConfig
from ite_nets.files import SCRATCH_PATTERN, write_text

RUN_FORMAT = 1
HARDWARE_KEYS = tuple(
    f"trainer.{key}" for key in ("checkpoint_seconds", "devices", "num_nodes", "cuda_graphs", "ray")
)
LOCK = ".lock"
LOCK_SECONDS = 3
"""Time for the workers of a killed run to notice, and let go of the lock."""


@dataclass(frozen=True)
class RunFolder:
    path: Path

    @classmethod
    def existing(cls, path: str) -> Self:
        folder = cls(Path(path).expanduser())
        if not (folder.path / "config.yaml").is_file():
            raise InputError(f"{path} is not a run folder: it has no config.yaml.")
        return folder

    def config(self) -> Config:
        config = read_yaml(self.path / "config.yaml")
        if not isinstance(config.get("run_format"), int):
            raise InputError(f"{self.path} was not written by ite_nets. Choose another folder.")
        if config["run_format"] > RUN_FORMAT:
            raise InputError(f"{self.path} comes from a newer release. Upgrade ite_nets.")
        return config

    def run_config(self) -> RunConfig:
        config = self.config()
        if "models" not in config:
            raise InputError(
                f"{self.path} holds no models. Name a folder that training wrote them to."
            )
        return RunConfig.from_dict(config)

    def model(self, label: str, repeat: int = 1) -> Path:
        return self.path / "models" / label / f"{repeat}.safetensors"

    def scores(self, label: str, repeat: int = 1) -> Path:
        """Written after the model, so that it marks a finished fit."""
        return self.model(label, repeat).with_suffix(".json")

    def checkpoints(self, label: str) -> Path:
        return self.path / "checkpoints" / label

    def drop_checkpoints(self, label: str) -> None:
        shutil.rmtree(self.checkpoints(label), ignore_errors=True)
        parent = self.checkpoints(label).parent
        if parent.is_dir() and not any(parent.iterdir()):
            parent.rmdir()

    @property
    def tensorboard(self) -> Path:
        return self.path / "tensorboard"

    @contextmanager
    def writing_report(self) -> Iterator[Path]:
        """Yields the page's path. A fault in writing it costs only the page."""
        path = self.path / "report.html"
        # An earlier page may rest on other terms.
        path.unlink(missing_ok=True)
        faults: dict[str, str] = {}
        with attempt(faults, path.name):
            yield path
        terminal.say(
            *(f"The run is saved, but {name} is not. {why}" for name, why in faults.items())
        )


@contextmanager
def claim(out: str | None, config: Config, name: str) -> Iterator[RunFolder]:
    """Hold `out`, or a new folder under `runs/`. An earlier run there must have the same config."""
    config = {"run_format": RUN_FORMAT, **config}
    try:
        folder = RunFolder(Path(out).expanduser() if out else _new_folder(name))
        folder.path.mkdir(parents=True, exist_ok=True)
        _check_available(folder, config)
        lock = FileLock(folder.path / LOCK, timeout=LOCK_SECONDS).acquire()
    except Timeout:
        raise InputError(
            f"Another run is writing to {out}. Wait, or choose another out=."
        ) from None
    except OSError as error:
        raise InputError(f"Cannot use {out or 'runs'} as a folder: {error.strerror}.") from error
    with lock:
        _check_available(folder, config)
        if resuming := (folder.path / "config.yaml").exists():
            terminal.say(f"Resuming {folder.path}; finished fits are kept.")
        write_text(folder.path / "config.yaml", to_yaml(config))
        for leftover in folder.path.rglob(SCRATCH_PATTERN):
            leftover.unlink()
        try:
            yield folder
        except InputError:
            # A run that produced nothing must not keep the corrected command from its folder.
            kinds = {path.suffix for path in folder.path.rglob("*")}
            if not resuming and not kinds & {".json", ".pt", ".csv", ".safetensors"}:
                shutil.rmtree(folder.tensorboard, ignore_errors=True)
                (folder.path / "config.yaml").unlink()
            raise
        except KeyboardInterrupt as interrupt:
            hint = f"To resume, repeat the command with out={shlex.quote(str(folder.path))}"
            # The outermost folder is the one that the user named.
            interrupt.__notes__ = [hint]
            raise


def _new_folder(name: str) -> Path:
    stem = f"{datetime.now():%Y-%m-%d_%H-%M-%S}_{name[:60]}"
    for number in count(1):
        path = Path("runs") / (stem if number == 1 else f"{stem}_{number}")
        try:
            path.mkdir(parents=True)
        except FileExistsError:
            if not path.exists():
                raise
        else:
            break
    return path


def _check_available(folder: RunFolder, config: Config) -> None:
    if (folder.path / "config.yaml").exists():
        if difference := next(_differences(folder.config(), config), None):
            raise InputError(f"{folder.path} holds another run: {difference}. Choose another out=.")
    elif any(not entry.name.startswith(".") for entry in folder.path.iterdir()):
        raise InputError(f"{folder.path} holds other files. Choose a new or empty folder for out=.")


def _differences(old: Any, new: Any, key: str = "") -> Iterator[str]:
    """What decides the fitted models may not change. The hardware, the policy and paths may."""
    if key in ("data.root", "data.path", "policy", *HARDWARE_KEYS):
        return
    if isinstance(old, dict) and isinstance(new, dict):
        if key == "models" and old.keys() != new.keys():
            yield f"its models are {', '.join(old)}, which model={','.join(old)} would resume"
        # Defaults that a later release added are no difference. What the user set is elsewhere.
        for name in old if key == "recipe_values" else {**old, **new}:
            yield from _differences(old.get(name), new.get(name), f"{key}.{name}".lstrip("."))
    elif key == "adjust" and old != new:
        yield f"adjust is {'set' if old else 'not set'} there"
    elif old != new:
        yield "its data differs" if key == "checksum" else f"{key} is {old!r} there, not {new!r}"


def write_json(path: Path, value: Any) -> None:
    write_text(path, json.dumps(_finite(value), indent=2, ensure_ascii=False) + "\n")


def read_json(path: Path) -> Any:
    return json.loads(path.read_text(encoding="utf-8"))


def _finite(value: Any) -> Any:
    """JSON has no NaN or infinity."""
    if isinstance(value, dict):
        return {key: _finite(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_finite(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
