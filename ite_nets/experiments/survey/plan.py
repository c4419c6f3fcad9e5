"""From `key=value` words and an experiment's config to all that decides its results."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from ite_nets.config import Config, read_config
from ite_nets.errors import InputError, unknown
from ite_nets.experiments import settings
from ite_nets.experiments.settings import Words

KINDS = ("synthetic", "metrics", "ranking")
OWN_KEYS = ("scale", "learned")
UNUSED_GROUPS = ("init", "policy", "trainer")
MAX_REPEATS = 1_000_000
REFERENCE = "t_learner"
"""The model that the survey puts behind a learned or known graph."""


@dataclass(frozen=True)
class Series:
    """The repeats of one data set."""

    config: Config
    """As for a run, with the protocol under `survey`."""
    numbers: Sequence[int]

    @property
    def name(self) -> str:
        return self.config["data"]["name"]

    def identity(self) -> Config:
        """What a resumed run must share. Checksums stand for the data, so files may move."""
        data = {k: v for k, v in self.config["data"].items() if k not in ("root", "path")}
        return self.config | {"data": data}


@dataclass(frozen=True)
class Plan:
    name: str
    kind: str
    series: list[Series]


def plan_of(words: Words) -> Plan:
    experiment, name = (
        read_config("experiment", words["experiment"]),
        Path(words["experiment"]).stem,
    )
    if experiment["survey"] not in KINDS:
        raise unknown("survey", experiment["survey"], KINDS)
    keys = [key for key in (*settings.TRAIN_KEYS, *OWN_KEYS) if key not in UNUSED_GROUPS]
    for key in words:
        if key.partition(".")[0] in UNUSED_GROUPS:
            raise InputError(f"{key} has no effect on {name}. Drop it.")
        if "." not in key and key not in keys:
            raise unknown("key", key, keys)
    names = _data_names(experiment["data"], words)
    offered = {f"data.{key}" for data in names for key in read_config("data", data)} - {"data.name"}
    for key in words:
        if key.startswith("data.") and key not in offered:
            raise unknown("key", key, sorted(offered))
    series = [_series(experiment, data, words) for data in names]
    return Plan(name, experiment["survey"], series)


def _data_names(offered: Config, words: Words) -> list[str]:
    usual = ["table"] if "data.path" in words else [name for name in offered if name != "table"]
    names = words["data"].strip("[]").split(",") if "data" in words else usual
    for name in names:
        if name not in offered:
            raise unknown("data of this experiment", name, offered)
    return list(dict.fromkeys(names))


def _series(experiment: Config, name: str, words: Words) -> Series:
    protocol, own_keys = experiment["data"][name], read_config("data", name)
    scale = _scale(protocol["scales"], words.get("scale", "default"))
    count = scale.pop("repeats")
    given = {
        key: text
        for key, text in words.items()
        if key not in OWN_KEYS and (not key.startswith("data.") or key[len("data.") :] in own_keys)
    }
    usual = {f"data.{key}": str(value) for key, value in scale.items()}
    usual["model"] = ",".join(experiment["models"])
    config = settings.train_config(usual | given | {"data": name})

    chosen = words.get("data.realizations") if "realizations" in own_keys else None
    config["data"].pop("realizations", None)
    search, labels = config.pop("adjust"), list(config["models"])
    if search and search["graph"] is not None and name == "scm":
        raise InputError("Each random model has a graph of its own. Give adjust= a search's name.")
    switched_off = "adjust" in words and search is None
    reference = REFERENCE if REFERENCE in labels else labels[0]
    config["survey"] = {
        "repeats": chosen or count,
        "search": (search or {}) | {"resamples": 0},
        "learned": [] if switched_off else _learned(experiment, words, labels, reference),
        "reference": reference,
        "known": experiment["survey"] == "synthetic",
        "learner": protocol["learner"],
        "judge": protocol.get("judge"),
        "options": experiment["options"],
        "network": experiment["network"],
    }
    return Series(config, settings.parse_numbers(chosen) if chosen else range(1, count + 1))


def _scale(scales: Config, text: str) -> Config:
    if text in scales:
        return dict(scales[text])
    if not re.fullmatch(r"[0-9]{1,9}", text) or not 1 <= int(text) <= MAX_REPEATS:
        raise unknown("scale", text, [*scales, f"or a number of repeats up to {MAX_REPEATS:,}"])
    return scales["default"] | {"repeats": int(text)}


def _learned(experiment: Config, words: Words, labels: list[str], reference: str) -> list[str]:
    """The models that are also fitted to the columns that the search keeps."""
    named = {"all": labels, "reference": [reference], "none": []}
    if (text := words.get("learned", str(experiment["learned"]))) in named:
        return named[text]
    wanted = [name.strip() for name in text.strip("[]").split(",")]
    for name in wanted:
        if name not in labels:
            raise unknown("value of learned", name, [*named, *labels])
    return [label for label in labels if label in wanted]
