"""The estimators of a run, from its config, and the rule that one failure ends only that model."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TypeVar

from ite_nets.config import Config, merged, nested
from ite_nets.errors import InputError, unknown
from ite_nets.estimators.base import Estimator, load
from ite_nets.estimators.factory import create, option_names
from ite_nets.estimators.networks.estimator import NeuralEstimator
from ite_nets.estimators.wrapper import chosen
from ite_nets.experiments import terminal

Result = TypeVar("Result")


def build_models(config: Config, device: str) -> dict[str, Estimator]:
    """Unfitted and checked. A `model.*` or `grid.*` key goes to every model that has it."""
    specs = config["models"]
    names = {label: _keys_of(spec, alone=len(specs) == 1) for label, spec in specs.items()}
    known = list(dict.fromkeys(name for own in names.values() for name in own))
    known += ["criterion"] if config["grid"] else []
    for group, keys in (("model", config["model_options"]), ("grid", config["grid"])):
        for key in keys.keys() - _among(keys, known).keys():
            raise unknown("key", f"{group}.{key}", [f"{group}.{name}" for name in known])
    shared = {"seed": config["seed"], "recipe": config["recipe"], "device": device}
    shared |= config["recipe_changes"]
    models = {}
    for label, spec in specs.items():
        own = names[label]
        if grid := _among(config["grid"], own):
            own = [*own, "criterion"]
        options = _among(shared, own) | nested(_among(config["model_options"], own))
        options = merged(options, {"grid": grid, "adjust": config.get("adjust")}, spec["options"])
        models[label] = create(spec["name"], **options)
    return models


def _keys_of(spec: Config, *, alone: bool) -> list[str]:
    """In a comparison, a shared key must not give TARNet a penalty and leave it its name."""
    names = option_names(spec["name"])
    if alone or "penalties" not in names:
        return names
    own = [f"penalties.{name}" for name in spec["definition"].get("penalties") or ()]
    return [name for name in names if name != "penalties"] + own


def _among(values: Config, names: list[str]) -> Config:
    """The values whose dotted key is one of the names, or lies inside one."""
    prefixes = tuple(f"{name}." for name in names)
    return {key: value for key, value in values.items() if f"{key}.".startswith(prefixes)}


def load_model(path: Path, device: str, trust: bool) -> Estimator:
    model = load(path, trust=trust)
    if isinstance(network := chosen(model), NeuralEstimator):
        network.device = device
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
