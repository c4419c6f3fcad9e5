"""From `key=value` words to a run's config. Quick to import, so that a typo is refused at once.

Paths, column names and labels stay exactly as typed. Only model, recipe, grid and trainer options
and a benchmark's own settings are read as YAML values.
"""

import json
import re
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path

from ite_nets.catalog import ESTIMATORS
from ite_nets.config import (
    Config,
    checked_device,
    choices,
    is_file_name,
    merged,
    nested,
    parse_value,
    read_config,
)
from ite_nets.errors import InputError, unknown
from ite_nets.experiments.options import options_by_model

SHARED_KEYS = ("out", "device", "plugins", "trust")
TRAIN_KEYS = ("model", "data", "recipe", "experiment", "init", "adjust", "seed", *SHARED_KEYS)
GROUPS = ("data", "model", "recipe", "grid", "trainer", "policy", "adjust")
POLICY_KEYS = ("better", "cost", "value", "budget")
MAX_REPEATS = 10_000

Words = dict[str, str]


def parse_words(arguments: Sequence[str]) -> Words:
    words: Words = {}
    for argument in arguments:
        key, equals, value = argument.partition("=")
        if not equals:
            raise InputError(
                f"Expected key=value, not {argument!r}. Quote a value that has spaces; see --help."
            )
        if words.setdefault(key, value) != value:
            raise InputError(f"{key} is given twice, as {words[key]!r} and as {value!r}.")
    return words


def under(prefix: str, words: Mapping[str, str]) -> Words:
    return {k[len(prefix) + 1 :]: v for k, v in words.items() if k.startswith(f"{prefix}.")}


def absolute(path: str) -> str:
    return str(Path(path).expanduser().resolve())


def flag(words: Words, key: str) -> bool:
    value = parse_value(words.get(key, "false"))
    if not isinstance(value, bool):
        raise unknown(f"value of {key}", words[key], ("true", "false"))
    return value


def device_of(words: Words) -> str:
    return checked_device(words.get("device", "auto"))


def default_model(words: Words) -> str:
    """`auto` has no paper, and needs the folds that the papers' recipe lacks."""
    return "ace" if words.get("recipe") == "paper" or words.get("recipe.folds") == "1" else "auto"


def train_config(words: Words, aliases: Mapping[str, Config] | None = None) -> Config:
    """All that decides a run's results. `aliases` are an experiment's named model variants."""
    labels = _labels(words.get("model", "" if "init" in words else default_model(words)))
    if not labels and "init" not in words:
        raise unknown("model", "", choices("model"))
    for key in words:
        group, dot, _ = key.partition(".")
        if group not in ((*GROUPS, *labels) if dot else TRAIN_KEYS):
            raise unknown("key", key, [*TRAIN_KEYS, *(f"{name}.*" for name in (*GROUPS, *labels))])
    if not re.fullmatch(r"[0-9]{1,9}", seed := words.get("seed", "0")):
        raise InputError(f"seed must be a whole number of up to nine digits, not {seed!r}.")
    recipe = words.get("recipe", "default")
    recipe_values = read_config("recipe", "default") | read_config("recipe", recipe)
    settings = _checked("recipe", _values(under("recipe", words)), recipe_values)
    trainer = _trainer_config(under("trainer", words))
    is_table = "data.path" in words or "init" in words
    data = data_config(words.get("data", "table" if is_table else "ihdp"), under("data", words))
    if "init" in words and (data["name"] != "table" or len(labels) > 1):
        raise InputError("init=RUN fine-tunes one model on data=table.")
    if (policy := policy_config(words)) and data["name"] != "table":
        raise InputError("policy.* is for data=table. A benchmark is scored against its own truth.")
    fixed_by_source = ("model.", "grid.", *(f"{label}." for label in labels))
    if "init" in words and any(key == "recipe" or key.startswith(fixed_by_source) for key in words):
        raise InputError("Fine-tuning keeps the source's method. Drop model.*, grid.* and recipe=.")
    if (adjust := _adjust_config(words)) and "init" in words:
        raise InputError("Fine-tuning cannot choose columns. Drop adjust=, and set data.features.")
    models = {
        label: {} if "init" in words else _model(name, words, label, (aliases or {}).get(name, {}))
        for label, name in labels.items()
    }
    config = {
        "seed": int(seed),
        "data": data,
        "models": models,
        "model_options": {key: parse_value(value) for key, value in under("model", words).items()},
        "recipe": absolute(recipe) if is_file_name(recipe) else recipe,
        "recipe_changes": settings,
        "recipe_values": recipe_values,
        "grid": {key: parse_value(value) for key, value in under("grid", words).items()},
        "init": absolute(words["init"]) if "init" in words else None,
        "trainer": trainer,
        "adjust": adjust,
        "policy": policy,
    }
    if "init" not in words:
        options_by_model(config, device_of(words))
    return config


def _trainer_config(given: Words) -> Config:
    trainer = read_config("trainer", "default")
    for key, text in _checked("trainer", given, trainer).items():
        value, example = text if key == "ray" else parse_value(text), trainer[key]
        if key in ("devices", "num_nodes") and (type(value) is not int or value < 1):
            raise InputError(f"trainer.{key} must be a whole number above 0, not {value!r}.")
        kinds = (bool,) if isinstance(example, bool) else (int, float)
        if key != "ray" and type(value) not in kinds:
            raise InputError(f"trainer.{key} must be like {example}, not {value!r}.")
        trainer[key] = value
    if trainer["ray"] and trainer["devices"] * trainer["num_nodes"] > 1:
        raise InputError("Choose trainer.ray for many fits, or trainer.devices for one, not both.")
    return trainer


def policy_config(words: Words, base: Config | None = None) -> Config | None:
    """As typed. Amounts are checked once the arms are known, which is still before training."""
    given = _checked("policy", under("policy", words), dict.fromkeys(POLICY_KEYS))
    policy = {key: text for key, text in ((base or {}) | given).items() if text}
    if policy and policy.get("better") not in ("higher", "lower"):
        raise InputError(
            "Say whether more of the outcome is good or bad: policy.better=higher or "
            "policy.better=lower."
        )
    return policy or None


def repeat_command(command: str, words: Words) -> str:
    """For a shell. It names the model, as defaults change, and leaves a new folder to be made."""
    words = {key: value for key, value in words.items() if key != "out"}
    if not words.keys() & {"model", "init", "experiment"}:
        words = {"model": default_model(words)} | words
    return f"{command} {shlex.join(f'{key}={value}' for key, value in words.items())}"


def data_config(name: str, given: Words, base: Config | None = None) -> Config:
    if name not in choices("data"):
        raise unknown("data", name, choices("data"))
    # A run from an earlier release lacks the keys that were added since.
    data = read_config("data", name) | (base or {})
    _checked("data", given, {key: None for key in data if key != "name"})
    for key, text in given.items():
        value = text if name == "table" or key in ("root", "realizations") else parse_value(text)
        data = data | {key: absolute(text) if key in ("root", "path") and text else value}
    if "realizations" in data:
        parse_numbers(data["realizations"])
    return {key: None if value == "" else value for key, value in data.items()}


def parse_numbers(text: object) -> list[int]:
    """`1,5,7-9` as a list."""
    numbers: list[int] = []
    for piece in str(text).strip("[]").split(","):
        match = re.fullmatch(r"\s*([0-9]{1,9})(?:\s*-\s*([0-9]{1,9}))?\s*", piece)
        span = range(int(match[1]), int(match[2] or match[1]) + 1) if match else range(0)
        if not 0 < len(span) <= MAX_REPEATS:
            raise InputError(f"data.realizations must be like 3, 1-10 or 1,5,7-9, not {text!r}.")
        numbers += span
    return list(dict.fromkeys(numbers))


def _adjust_config(words: Words) -> Config | None:
    """Resolved, so that it holds a given graph itself and not its file's name."""
    given, how = under("adjust", words), words.get("adjust")
    if (how is None and not given) or (switch := parse_value(how or "true")) is False:
        return None
    from ite_nets.data.tables.selection import split_list
    from ite_nets.discovery.settings import Settings

    options: Config = {}
    if switch is not True:
        first = Settings.of(how)
        options = {"method": first.method} if first.graph is None else {"graph": how}
    for key, text in given.items():
        if key in ("before", "after") and text != "all":
            options[key] = split_list(text)
        else:
            options[key] = text if key in ("graph", "required", "forbidden") else parse_value(text)
    # Through JSON, so that it equals what config.yaml gives back.
    return json.loads(json.dumps(Settings.of(options).to_state()))


def _labels(text: str) -> dict[str, str]:
    """Each model's name or file, by the label that it gets in results."""
    names = [name.strip() for name in text.strip("[]").split(",") if name.strip()]
    labels = {Path(name).stem if is_file_name(name) else name: name for name in names}
    if len(labels) < len(set(names)):
        raise InputError(f"Two of the models {text} would share a name. Rename a file.")
    return labels


def _model(name: str, words: Words, label: str, alias: Config) -> Config:
    name = alias.get("model", name)
    return {
        "name": absolute(name) if is_file_name(name) else name,
        "definition": {} if ESTIMATORS.is_users(name) else read_config("model", name),
        "options": merged(alias.get("options", {}), _values(under(label, words))),
    }


def _values(words: Words) -> Config:
    return nested({key: parse_value(value) for key, value in words.items()})


def _checked(group: str, given: Mapping[str, object], known: Mapping[str, object]) -> Config:
    for key in given:
        if key not in known:
            raise unknown("key", f"{group}.{key}", [f"{group}.{name}" for name in known])
    return dict(given)
