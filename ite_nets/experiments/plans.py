"""The runs that `experiment=NAME` stands for. Quick to import, to refuse a typo at once."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from ite_nets.config import Config, read_config
from ite_nets.errors import InputError, unknown
from ite_nets.experiments.settings import TRAIN_KEYS, RunConfig, Words, parse_numbers, train_config

SURVEYS = ("synthetic", "metrics", "ranking")
SURVEY_KEYS = ("scale", "learned")
UNUSED_BY_SURVEYS = ("init", "policy", "trainer")
MAX_SURVEY_REPEATS = 1_000_000
REFERENCE = "t_learner"
"""The model that the survey puts behind a learned or known graph."""
LEARNED = "learned"
KNOWN = "known"


@dataclass(frozen=True)
class PlannedRun:
    """One benchmark run of an experiment, at one `level` of the data's swept `setting`, if any."""

    config: RunConfig
    setting: str | None = None
    level: float | None = None

    @property
    def name(self) -> str:
        data = self.config.data.name
        return data if self.setting is None else f"{data}_{self.level:g}"


def plan_runs(experiment: Config, words: Words) -> Iterator[PlannedRun]:
    """`model=` replaces the experiment's models, and `data=` picks among its data sets."""
    for name in _data_names(experiment["data"], words):
        own = {f"data.{key}": value for key, value in experiment["data"][name].items()}
        fixed = {key: str(value) for key, value in own.items() if not isinstance(value, list)}
        chosen = {"model": ",".join(experiment["models"])} | fixed | words | {"data": name}
        if "data.root" in words and (inner := Path(words["data.root"], name)).expanduser().is_dir():
            chosen["data.root"] = str(inner)
        aliases = experiment.get("aliases")
        swept = [(key, level) for key in own if key not in chosen for level in own[key]]
        for key, level in swept:
            config = train_config(chosen | {key: str(level)}, aliases)
            yield PlannedRun(config, key.removeprefix("data."), level)
        if not swept:
            yield PlannedRun(train_config(chosen, aliases))


@dataclass(frozen=True)
class Method:
    """A row of the survey's tables: a model, and the columns that it is given."""

    model: str
    columns: str | None = None
    """`LEARNED`, `KNOWN`, or None for all of them."""

    @property
    def name(self) -> str:
        return f"{self.model}+{self.columns}" if self.columns else self.model


@dataclass(frozen=True)
class SurveyProtocol:
    """configs/experiment/survey_*.yaml explain the fields that come from there."""

    repeats: int | str
    search: Config
    """The settings of the structure search."""
    learned: list[str]
    reference: str
    known: bool
    """Whether the reference model is also given the true graph."""
    learner: str
    judge: str
    """The learner of the surrogate metrics' own regressions."""
    options: Config
    network: Config


@dataclass(frozen=True)
class Series:
    """The survey's repeats of one data set."""

    config: RunConfig
    protocol: SurveyProtocol
    numbers: Sequence[int]

    @property
    def name(self) -> str:
        return self.config.data.name

    @property
    def methods(self) -> list[Method]:
        methods = [Method(label) for label in self.config.models]
        methods += [Method(label, LEARNED) for label in self.protocol.learned]
        if self.protocol.known:
            methods.append(Method(self.protocol.reference, KNOWN))
        return methods

    def to_dict(self) -> Config:
        """What a resumed run must share. Checksums stand for the data, so files may move."""
        values = self.config.to_dict()
        del values["adjust"]
        for key in ("root", "path", "realizations"):
            values["data"].pop(key, None)
        return values | {"survey": asdict(self.protocol)}


@dataclass(frozen=True)
class SurveyPlan:
    name: str
    kind: str
    series: list[Series]


def plan_survey(words: Words) -> SurveyPlan:
    experiment = read_config("experiment", words["experiment"])
    name = Path(words["experiment"]).stem
    if experiment["survey"] not in SURVEYS:
        raise unknown("survey", experiment["survey"], SURVEYS)
    keys = [key for key in (*TRAIN_KEYS, *SURVEY_KEYS) if key not in UNUSED_BY_SURVEYS]
    for key in words:
        if key.partition(".")[0] in UNUSED_BY_SURVEYS:
            raise InputError(f"{key} has no effect on {name}. Drop it.")
        if "." not in key and key not in keys:
            raise unknown("key", key, keys)
    usual = ["table"] if "data.path" in words else [n for n in experiment["data"] if n != "table"]
    names = _data_names(experiment["data"], {"data": ",".join(usual)} | words)
    offered = {f"data.{key}" for data in names for key in read_config("data", data)} - {"data.name"}
    for key in words:
        if key.startswith("data.") and key not in offered:
            raise unknown("key", key, sorted(offered))
    series = [_series(experiment, data, words) for data in names]
    return SurveyPlan(name, experiment["survey"], series)


def _data_names(offered: Config, words: Words) -> list[str]:
    names = words.get("data", ",".join(offered)).strip("[]").split(",")
    for name in names:
        if name not in offered:
            raise unknown("data of this experiment", name, offered)
    return list(dict.fromkeys(names))


def _series(experiment: Config, name: str, words: Words) -> Series:
    for_data = experiment["data"][name]
    data_keys = [f"data.{key}" for key in read_config("data", name)]
    scale = _scale(for_data["scales"], words.get("scale", "default"))
    count = scale.pop("repeats")
    given = {
        key: text
        for key, text in words.items()
        if key not in SURVEY_KEYS and (key in data_keys or not key.startswith("data."))
    }
    usual = {f"data.{key}": str(value) for key, value in scale.items()}
    usual["model"] = ",".join(experiment["models"])
    config = train_config(usual | given | {"data": name})

    if config.adjust and config.adjust["graph"] is not None and name == "scm":
        raise InputError("Each random model has a graph of its own. Give adjust= a search's name.")
    switched_off = "adjust" in words and config.adjust is None
    labels = list(config.models)
    reference = REFERENCE if REFERENCE in labels else labels[0]
    chosen = given.get("data.realizations")
    protocol = SurveyProtocol(
        repeats=chosen or count,
        search=(config.adjust or {}) | {"resamples": 0},
        learned=[] if switched_off else _learned(experiment, words, labels, reference),
        reference=reference,
        known=experiment["survey"] == "synthetic",
        learner=for_data["learner"],
        judge=for_data.get("judge"),
        options=experiment["options"],
        network=experiment["network"],
    )
    numbers = parse_numbers(chosen) if chosen else range(1, count + 1)
    return Series(replace(config, adjust=None), protocol, numbers)


def _scale(scales: Config, text: str) -> Config:
    if text in scales:
        return dict(scales[text])
    if not re.fullmatch(r"[0-9]{1,9}", text) or not 1 <= int(text) <= MAX_SURVEY_REPEATS:
        raise unknown(
            "scale", text, [*scales, f"or a number of repeats up to {MAX_SURVEY_REPEATS:,}"]
        )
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
