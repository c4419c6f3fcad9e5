"""A run's typed config, and the checks that turn `key=value` words into one.

Quick to import, so that a typo is refused at once. Paths, column names and labels stay exactly as
typed. Only model, recipe, grid and trainer options and a benchmark's own settings are read as YAML.
"""

import json
import re
import shlex
from collections.abc import Collection, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Self

from ite_nets.catalog import ESTIMATORS, check_options, option_names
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

SHARED_KEYS = ("out", "device", "plugins", "trust")
TRAIN_KEYS = ("model", "data", "recipe", "experiment", "init", "adjust", "seed", *SHARED_KEYS)
GROUPS = ("data", "model", "recipe", "grid", "trainer", "policy", "adjust")
FIXED_BY_TRAINING = ("features", "exclude", "control", "event", "categorical")
OWN_TO_A_FILE = ("sheet", "dates", "decimal", "encoding", "propensity")
"""How a file is spelled, and how its arms were assigned. A new file does not inherit these."""
MAX_REPEATS = 10_000

Words = dict[str, str]


@dataclass(frozen=True)
class CommandOptions:
    """What decides no result, and so is not in `config.yaml`."""

    out: str | None
    device: str
    trust: bool
    command: str | None
    """The command line that a report shows."""

    @classmethod
    def of(cls, words: Words, command: str | None = None) -> Self:
        device = checked_device(words.get("device", "auto"))
        trust = parse_value(words.get("trust", "false"))
        if not isinstance(trust, bool):
            raise unknown("value of trust", words["trust"], ("true", "false"))
        return cls(words.get("out"), device, trust, command)


@dataclass(frozen=True)
class DataConfig:
    name: str
    options: Config
    """The keywords of a benchmark's loader, or the fields of a `TableSpec`."""

    @classmethod
    def of(cls, name: str, **options: object) -> Self:
        """With the defaults of all other keys, such as those that an older run's config lacks."""
        if name not in choices("data"):
            raise unknown("data", name, choices("data"))
        defaults = read_config("data", name)
        del defaults["name"]
        return cls(name, defaults | options)

    @property
    def is_table(self) -> bool:
        return self.name == "table"

    def with_words(self, words: Words) -> Self:
        options = dict(self.options)
        for key, text in _group("data", words, options).items():
            if key in ("root", "path") and text:
                text = absolute(text)
            as_typed = self.is_table or key in ("root", "realizations")
            options[key] = text if as_typed else parse_value(text)
        if "realizations" in options:
            parse_numbers(options["realizations"])
        return replace(self, options={k: None if v == "" else v for k, v in options.items()})

    def to_dict(self) -> Config:
        return {"name": self.name, **self.options}


@dataclass(frozen=True)
class ModelConfig:
    """Empty when fine-tuning, since the source decides the method."""

    name: str = ""
    definition: Config = field(default_factory=dict)
    """The contents of its YAML file."""
    options: Config = field(default_factory=dict)


@dataclass(frozen=True)
class TrainerConfig:
    """configs/trainer/default.yaml explains the fields, and holds their defaults."""

    checkpoint_seconds: float
    log_rows: bool
    freeze_encoder: bool
    all_metrics: bool
    devices: int
    num_nodes: int
    cuda_graphs: bool
    ray: str | None

    @classmethod
    def of(cls, words: Words) -> Self:
        values = read_config("trainer", "default")
        for key, text in _group("trainer", words, values).items():
            value = text if key == "ray" else parse_value(text)
            if key in ("devices", "num_nodes") and (type(value) is not int or value < 1):
                raise InputError(f"trainer.{key} must be a whole number above 0, not {value!r}.")
            kinds = (bool,) if isinstance(values[key], bool) else (int, float)
            if key != "ray" and type(value) not in kinds:
                raise InputError(f"trainer.{key} must be like {values[key]}, not {value!r}.")
            values[key] = value
        trainer = cls(**values)
        if trainer.ray and trainer.devices * trainer.num_nodes > 1:
            raise InputError(
                "Choose trainer.ray for many fits, or trainer.devices for one, not both."
            )
        return trainer


@dataclass(frozen=True)
class PolicyConfig:
    """As typed. Amounts are checked once the arms are known, which is still before training."""

    better: str = ""
    cost: str = ""
    value: str = ""
    outcome_cost: str = ""
    budget: str = ""
    require_proof: str = ""

    def with_words(self, words: Words) -> Self:
        policy = replace(self, **_group("policy", words, asdict(self)))
        if policy.to_dict() and policy.better not in ("higher", "lower"):
            raise InputError(
                "Say whether more of the outcome is good or bad: policy.better=higher or "
                "policy.better=lower."
            )
        return policy

    def to_dict(self) -> Words:
        """Empty if no policy is asked for."""
        return {key: text for key, text in asdict(self).items() if text}


@dataclass(frozen=True)
class RunConfig:
    """All that decides a run's results, in the order of `config.yaml`."""

    seed: int
    data: DataConfig
    models: dict[str, ModelConfig]
    """By the label that each has in results."""
    model_options: Config
    recipe: str
    recipe_changes: Config
    recipe_values: Config
    grid: Config
    init: str | None
    trainer: TrainerConfig
    adjust: Config | None = None
    policy: PolicyConfig = PolicyConfig()
    source_checksum: str | None = None
    """Of the model that is fine-tuned."""
    checksum: str | None = None
    """Of the data, once it is loaded."""

    @classmethod
    def from_dict(cls, stored: Config) -> Self:
        values = {key: stored[key] for key in cls.__annotations__ if key in stored}
        values["data"] = DataConfig.of(**stored["data"])
        values["models"] = {label: ModelConfig(**m) for label, m in stored["models"].items()}
        values["trainer"] = replace(TrainerConfig.of({}), **stored["trainer"])
        values["policy"] = PolicyConfig(**stored.get("policy") or {})
        return cls(**values)

    def to_dict(self) -> Config:
        values = asdict(self)
        values["data"] = self.data.to_dict()
        values["models"] = {label: asdict(m) if m.name else {} for label, m in self.models.items()}
        values["policy"] = self.policy.to_dict() or None
        return {
            key: v for key, v in values.items() if v or key not in ("source_checksum", "checksum")
        }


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


def default_model(words: Words) -> str:
    """`auto` has no paper, and needs the folds that the papers' recipe lacks."""
    return "ace" if words.get("recipe") == "paper" or words.get("recipe.folds") == "1" else "auto"


def train_config(words: Words, aliases: Mapping[str, Config] | None = None) -> RunConfig:
    """`aliases` are an experiment's named model variants."""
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
    recipe_changes = nested(_values("recipe", words))
    _check_keys("recipe", recipe_changes, recipe_values)
    usual_data = "table" if "data.path" in words or "init" in words else "ihdp"
    config = RunConfig(
        seed=int(seed),
        data=DataConfig.of(words.get("data", usual_data)).with_words(words),
        models={label: _model(name, words, label, aliases or {}) for label, name in labels.items()},
        model_options=_values("model", words),
        recipe=absolute(recipe) if is_file_name(recipe) else recipe,
        recipe_changes=recipe_changes,
        recipe_values=recipe_values,
        grid=_values("grid", words),
        init=absolute(words["init"]) if "init" in words else None,
        trainer=TrainerConfig.of(words),
        adjust=_adjust_config(words),
        policy=PolicyConfig().with_words(words),
    )
    if config.init:
        _check_finetuning(config, words)
    else:
        options_by_model(config, "auto")
    if config.policy.better and not config.data.is_table:
        raise InputError("policy.* is for data=table. A benchmark is scored against its own truth.")
    return config


def _check_finetuning(config: RunConfig, words: Words) -> None:
    if not config.data.is_table or len(config.models) > 1:
        raise InputError("init=RUN fine-tunes one model on data=table.")
    if "recipe" in words or any(under(group, words) for group in ("model", "grid", *config.models)):
        raise InputError("Fine-tuning keeps the source's method. Drop model.*, grid.* and recipe=.")
    if config.adjust:
        raise InputError("Fine-tuning cannot choose columns. Drop adjust=, and set data.features.")


def check_evaluate_keys(words: Words) -> None:
    keys = ("run", *SHARED_KEYS)
    for key, text in words.items():
        is_known = key in keys or key.startswith(("data.", "policy."))
        if not is_known and (key, text) != ("data", "table"):
            raise unknown("key", key, [*keys, "data.*", "policy.*"])
    if "run" not in words:
        raise InputError("Say which run to evaluate: run=FOLDER.")


def evaluate_config(words: Words, trained: RunConfig) -> RunConfig:
    """A finished run's config, with the data and the policy that the words ask for."""
    data = trained.data
    policy = trained.policy.with_words(words)
    if policy.better and not data.is_table:
        raise InputError("policy.* is for a run on a table.")
    given = under("data", words)
    if data.is_table and "path" in given:
        for key in given.keys() & FIXED_BY_TRAINING:
            if given[key] != data.options[key]:
                raise InputError(
                    f"data.{key} is fixed by the trained model. Drop it, or fine-tune."
                )
        data = replace(data, options=data.options | dict.fromkeys(OWN_TO_A_FILE))
    elif any(data.is_table or key != "root" for key in given):
        raise InputError(
            "New rows need data.path and a run on a table. A benchmark run takes only data.root."
        )
    return replace(trained, data=data.with_words(words), policy=policy)


def options_by_model(config: RunConfig, device: str) -> dict[str, Config]:
    """The keywords of `create`. A `model.*` or `grid.*` key goes to every model that has it."""
    alone = len(config.models) == 1
    names = {label: _keys_of(model, alone=alone) for label, model in config.models.items()}
    known = list(dict.fromkeys(name for own in names.values() for name in own))
    if config.grid:
        known.append("criterion")
    for group, keys in (("model", config.model_options), ("grid", config.grid)):
        _check_keys(group, keys.keys() - _among(keys, known).keys(), known)
    shared = {"seed": config.seed, "recipe": config.recipe, "device": device}
    shared |= config.recipe_changes
    found = {}
    for label, model in config.models.items():
        own = names[label]
        if grid := _among(config.grid, own):
            own = [*own, "criterion"]
        options = _among(shared, own) | nested(_among(config.model_options, own))
        check_options(model.name, model.options.keys() - {"grid", "criterion", "adjust"})
        found[label] = merged(options, {"grid": grid, "adjust": config.adjust}, model.options)
    return found


def _keys_of(model: ModelConfig, *, alone: bool) -> list[str]:
    """In a comparison, a shared key must not give TARNet a penalty and leave it its name."""
    names = option_names(model.name)
    if alone or "penalties" not in names:
        return names
    own = [f"penalties.{name}" for name in model.definition.get("penalties") or ()]
    return [name for name in names if name != "penalties"] + own


def _among(values: Config, names: list[str]) -> Config:
    """The values whose dotted key is one of the names, or lies inside one."""
    prefixes = tuple(f"{name}." for name in names)
    return {key: value for key, value in values.items() if f"{key}.".startswith(prefixes)}


def repeat_command(command: str, words: Words) -> str:
    """For a shell. It names the model, as defaults change, and leaves a new folder to be made."""
    words = {key: value for key, value in words.items() if key != "out"}
    if not words.keys() & {"model", "init", "experiment"}:
        words = {"model": default_model(words)} | words
    return f"{command} {shlex.join(f'{key}={value}' for key, value in words.items())}"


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
    given = under("adjust", words)
    how = words.get("adjust")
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


def _model(name: str, words: Words, label: str, aliases: Mapping[str, Config]) -> ModelConfig:
    if "init" in words:
        return ModelConfig()
    alias = aliases.get(name, {})
    name = alias.get("model", name)
    return ModelConfig(
        name=absolute(name) if is_file_name(name) else name,
        definition={} if ESTIMATORS.is_users(name) else read_config("model", name),
        options=merged(alias.get("options", {}), nested(_values(label, words))),
    )


def _values(group: str, words: Words) -> Config:
    return {key: parse_value(text) for key, text in under(group, words).items()}


def _group(group: str, words: Words, known: Collection[str]) -> Words:
    """The words under `group`, whose keys must all be `known`."""
    given = under(group, words)
    _check_keys(group, given, known)
    return given


def _check_keys(group: str, given: Collection[str], known: Collection[str]) -> None:
    for key in given:
        if key not in known:
            raise unknown("key", f"{group}.{key}", [f"{group}.{name}" for name in known])
