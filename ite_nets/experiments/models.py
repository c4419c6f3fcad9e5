"""The estimators of a run, from its config, and the rule that one failure ends only that model."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TypeVar

from ite_nets.config import Config
from ite_nets.errors import InputError
from ite_nets.estimator import Estimator, load
from ite_nets.experiments import terminal
from ite_nets.experiments.options import options_by_model
from ite_nets.models.factory import create

Result = TypeVar("Result")


def build_models(config: Config, device: str) -> dict[str, Estimator]:
    """Unfitted and checked."""
    options = options_by_model(config, device)
    return {label: create(m["name"], **options[label]) for label, m in config["models"].items()}


def load_model(path: Path, device: str, trust: bool) -> Estimator:
    model = load(path, trust=trust)
    model.place_on(device)
    return model


def describe_choice(label: str, grid: list[Config]) -> str:
    *settings, _ = grid[0].items()
    return f"{label} chose {', '.join(f'{key}={value}' for key, value in settings)}"


def for_each(
    labels: Iterable[str], work: Callable[[str], Result]
) -> tuple[dict[str, Result], dict[str, str]]:
    """The results and the failures, by label. Raises only if no model succeeds."""
    labels, results, failures = list(labels), {}, {}
    for label in labels:
        try:
            results[label] = work(label)
        except Exception as error:
            if not results and label == labels[-1]:
                raise
            kind = "" if isinstance(error, InputError) else f"{type(error).__name__}: "
            failures[label] = f"{kind}{error}"
            terminal.say(f"{label} failed, and is left out. {failures[label]}")
    return results, failures
