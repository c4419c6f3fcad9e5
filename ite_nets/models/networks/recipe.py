"""From a method, a recipe and the user's changes to the variants that get trained."""

import inspect
import math
from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from numbers import Integral, Real
from typing import Any, TypeVar

from ite_nets.config import Config, merged, read_config
from ite_nets.data.study import Study
from ite_nets.errors import InputError, unknown
from ite_nets.nn import HEADS, PENALTIES
from ite_nets.nn.blueprint import Backbone, Blueprint
from ite_nets.nn.factors import ENCODERS
from ite_nets.nn.layers import ACTIVATIONS
from ite_nets.nn.network import Network
from ite_nets.training.devices import seeded
from ite_nets.training.schedule import OPTIMIZERS, RATE_CURVES, Schedule

Record = TypeVar("Record", Backbone, Schedule)

_NAMED: dict[str, Config] = {
    "activation": ACTIVATIONS,
    "optimizer": OPTIMIZERS,
    "rate_curve": RATE_CURVES,
}
_POSITIVE = {
    "folds", "steps", "batch_size", "arm_block", "learning_rate",
    "pair_rows", "pair_interval", "check_every",
}  # fmt: skip
_METHOD_OPTIONS = ("encoder_options", "head_options", "match_neighbours")
"""Keys of a model's config that `settings` may change, though no recipe holds them."""
MAX_RAMPS = 4000
LARGEST_BATCH_GROWTH = 16
STEP_GROWTH_EXPONENT = 0.2


@dataclass(frozen=True)
class Variant:
    name: str
    blueprint: Blueprint
    stages: tuple[Schedule, ...]


class Recipe:
    """Later sources win: the recipe, the method's `paper` section, a variant, the user."""

    def __init__(
        self,
        method: str | Mapping[str, Any],
        recipe: str | Mapping[str, Any],
        head: str | None,
        penalties: Mapping[str, Any] | None,
        settings: Mapping[str, Any] | None,
    ) -> None:
        parts = read_config("model", method) if isinstance(method, str) else dict(method)
        if "head" not in parts:
            raise InputError(f"The method {method!r} is not a network: its config has no head.")
        if recipe == "paper":
            parts = merged(parts, parts.get("paper"))
        self.chosen = dict(settings or {})
        if head not in (None, parts["head"]):
            parts.pop("head_options", None)
        parts = merged(parts, {k: self.chosen.pop(k) for k in _METHOD_OPTIONS if k in self.chosen})
        self.head = head or parts["head"]
        self.head_options = dict(_mapping(parts.get("head_options", {})))
        _check_options(self.head, HEADS[self.head], self.head_options)
        self.encoder = parts.get("encoder")
        self.encoder_options = dict(_mapping(parts.get("encoder_options", {})))
        if self.encoder is not None:
            _check_options(self.encoder, ENCODERS[self.encoder], self.encoder_options)
        elif self.encoder_options:
            raise InputError("This method has a plain encoder, which takes no encoder_options.")
        self.match_neighbours = parts.get("match_neighbours", 0)
        _check_setting("match_neighbours", self.match_neighbours, {"match_neighbours": 0})
        self.penalties = _checked_penalties(
            merged(_spelled_out(parts.get("penalties")), _spelled_out(penalties))
        )
        template = read_config("recipe", "default")
        given = read_config("recipe", recipe) if isinstance(recipe, str) else dict(recipe)
        self.base = template | given | parts.get("settings", {})
        self.base |= self.chosen
        variants = self.base["variants"]
        if not variants or not all(isinstance(v, dict) for v in _mapping(variants).values()):
            raise InputError("variants must map at least one name to its settings.")
        for changes in (self.base, self.base["second_stage"], *variants.values()):
            for key, value in _mapping(changes).items():
                _check_setting(key, value, template)
        self.folds: int = self.base["folds"]
        self.validation: float = self.base["validation"]
        if self.validation and not 0.05 <= self.validation <= 0.75:
            raise InputError(f"validation must be 0, or 0.05 to 0.75, not {self.validation}.")
        if self.folds == 1 and not self.validation and self.base["keep_best"]:
            raise InputError("keep_best needs held-out rows: set validation, or folds above 1.")
        # The parts check their own options, and that they fit each other.
        with seeded(0):
            Network(self._blueprint(self.base | {"penalty_scale": 1.0}, [True], [0], 2, 0))

    @property
    def has_honest_folds(self) -> bool:
        """Whether every row is held out, and has no say in the step at which a member ends."""
        settings = (self.base, self.base["second_stage"], *self.base["variants"].values())
        return self.folds > 1 and not any(each.get("keep_best") for each in settings)

    def variants(self, study: Study) -> list[Variant]:
        return [self._variant(name, study) for name in self.base["variants"]]

    def penalties_at(self, scale: float) -> dict[str, Config]:
        """A `penalty_scale` of zero leaves only the terms that fit data, so priors cost nothing."""
        return {k: v for k, v in self.penalties.items() if scale or not PENALTIES[k].is_prior}

    def _variant(self, name: str, study: Study) -> Variant:
        values = self.base | self.base["variants"][name] | self.chosen
        if values["grow_from_rows"]:
            growth = max(len(study) / values["grow_from_rows"], 1)
            # Powers of two keep studies of similar size in one stack.
            doubling = min(2 ** round(math.log2(growth) / 2), LARGEST_BATCH_GROWTH)
            values["batch_size"] *= doubling
            values["steps"] = round(values["steps"] * doubling ** (2 * STEP_GROWTH_EXPONENT))
            values |= self.chosen
        values["bins"] = min(values["bins"], MAX_RAMPS // max(int(study.numeric.sum()), 1))
        values["match_neighbours"] = self.match_neighbours
        columns = study.numeric.tolist(), study.levels.tolist()
        blueprint = self._blueprint(values, *columns, study.arms, study.classes)
        stages = [_record(Schedule, values)]
        if values["second_stage"]:
            second = _record(Schedule, values | values["second_stage"])
            stages.append(replace(second, steps=self.chosen.get("steps", second.steps)))
        return Variant(name, blueprint, tuple(stages))

    def _blueprint(
        self, values: Config, numeric: list[bool], levels: list[int], arms: int, classes: int
    ) -> Blueprint:
        return Blueprint(
            _record(Backbone, values),
            self.head,
            self.penalties_at(values["penalty_scale"]),
            numeric,
            levels,
            arms,
            classes,
            self.encoder,
            self.encoder_options,
            self.head_options,
        )


def _record(kind: type[Record], values: Config) -> Record:
    return kind(**{field.name: values[field.name] for field in fields(kind)})


def _mapping(value: object) -> Mapping[str, Any]:
    if not isinstance(value, Mapping):
        raise InputError(f"Expected settings as {{name: value}}, not {value!r}.")
    return value


def _is_number(value: Any, kind: Any) -> bool:
    return isinstance(value, kind) and not isinstance(value, bool) and 0 <= float(value) < math.inf


def _check_setting(key: str, value: Any, template: Config) -> None:
    """A setting must be of the same kind as its value in the default recipe."""
    if key not in template:
        raise unknown("recipe setting", key, template)
    example = template[key]
    if key in _NAMED:
        if not isinstance(value, str) or value not in _NAMED[key]:
            raise unknown(key, value, _NAMED[key])
        return
    if isinstance(example, list):
        wanted = "a list of widths such as [32,32]"
        valid = isinstance(value, list | tuple) and (len(value) > 0 or key == "head_widths")
        valid = valid and all(_is_number(width, Integral) and width > 0 for width in value)
    elif isinstance(example, bool | dict):
        wanted = "true or false" if isinstance(example, bool) else "a mapping"
        valid = isinstance(value, type(example))
    else:
        whole = isinstance(example, int)
        wanted = "a whole number" if whole else "a number"
        wanted += " above 0" if key in _POSITIVE else " of at least 0"
        valid = _is_number(value, Integral if whole else Real)
        valid = valid and (value > 0 or key not in _POSITIVE)
    if not valid:
        raise InputError(f"{key} must be {wanted}, not {value!r}.")


def _spelled_out(penalties: Mapping[str, Any] | None) -> Config:
    """A bare number is a weight."""
    items = _mapping(penalties or {}).items()
    return {name: dict(v) if isinstance(v, Mapping) else {"weight": v} for name, v in items}


def _checked_penalties(penalties: Config) -> dict[str, Config]:
    """A weight of zero removes the penalty."""
    checked = {}
    for name, options in penalties.items():
        _check_options(name, PENALTIES[name], options, "weight")
        if not _is_number(options.get("weight"), Real):
            raise InputError(f"{name} needs a weight of at least 0, not {options.get('weight')!r}.")
        if options["weight"]:
            checked[name] = options
    return checked


def _check_options(name: str, part: type, options: Config, *also_known: str) -> None:
    """A part's options are its constructor's arguments, after the shape."""
    arguments = list(inspect.signature(part).parameters.values())[1:]
    known = [*also_known, *(argument.name for argument in arguments)]
    for option in options.keys() - known:
        raise unknown(f"option of {name}", option, known)
    for argument in arguments:
        is_named = argument.kind not in (argument.VAR_POSITIONAL, argument.VAR_KEYWORD)
        if is_named and argument.default is argument.empty and argument.name not in options:
            raise InputError(f"{name} needs the option {argument.name}.")
