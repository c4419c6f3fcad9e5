"""Which of a run's keys reach which of its models. Quick to import."""

from ite_nets.catalog import check_options, option_names
from ite_nets.config import Config, merged, nested
from ite_nets.errors import unknown


def options_by_model(config: Config, device: str) -> dict[str, Config]:
    """The keywords of `create`. A `model.*` or `grid.*` key goes to every model that has it."""
    specs = config["models"]
    names = {label: _keys_of(spec, alone=len(specs) == 1) for label, spec in specs.items()}
    known = list(dict.fromkeys(name for own in names.values() for name in own))
    known += ["criterion"] if config["grid"] else []
    for group, keys in (("model", config["model_options"]), ("grid", config["grid"])):
        for key in keys.keys() - _among(keys, known).keys():
            raise unknown("key", f"{group}.{key}", [f"{group}.{name}" for name in known])
    shared = {"seed": config["seed"], "recipe": config["recipe"], "device": device}
    shared |= config["recipe_changes"]
    found = {}
    for label, spec in specs.items():
        own = names[label]
        if grid := _among(config["grid"], own):
            own = [*own, "criterion"]
        options = _among(shared, own) | nested(_among(config["model_options"], own))
        check_options(spec["name"], spec["options"].keys() - {"grid", "criterion", "adjust"})
        choices = {"grid": grid, "adjust": config.get("adjust")}
        found[label] = merged(options, choices, spec["options"])
    return found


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
