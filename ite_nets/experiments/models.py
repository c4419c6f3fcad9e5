"""The estimators of a run, from its config, and the rule that one failure ends only that model."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TypeVar

from ite_nets.config import Config, merged
from ite_nets.errors import InputError, unknown
from ite_nets.estimators.base import Estimator, load
from ite_nets.estimators.factory import create, option_names
from ite_nets.experiments import terminal

Result = TypeVar("Result")


def build_models(config: Config, device: str) -> dict[str, Estimator]:
    """Unfitted and checked. A `model.*` or `grid.*` key goes to every model that takes it."""
    names = {label: option_names(spec["name"]) for label, spec in config["models"].items()}
    known = list(dict.fromkeys(name for own in names.values() for name in own))
    known += ["criterion"] if config["grid"] else []
    for group, keys in (("model", config["model_options"]), ("grid", config["grid"])):
        for key in keys:
            if key.partition(".")[0] not in known:
                raise unknown("key", f"{group}.{key}", [f"{group}.{name}" for name in known])
    shared = {"seed": config["seed"], "recipe": config["recipe"], "device": device}
    shared |= config["recipe_changes"] | config["model_options"]
    models = {}
    for label, spec in config["models"].items():
        own = names[label]
        options = merged({k: v for k, v in shared.items() if k in own}, spec["options"])
        grid = {k: v for k, v in config["grid"].items() if k.partition(".")[0] in own}
        if grid := grid | options.pop("grid", {}):
            options = {k: v for k, v in shared.items() if k == "criterion"} | options
        models[label] = create(spec["name"], grid=grid, **options)
    return models


def load_model(path: Path, device: str, trust: bool) -> Estimator:
    model = load(path, trust=trust)
    return model.set_params(device=device) if "device" in model.get_params() else model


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
