"""What a policy is expected to gain on new rows, and what their outcomes say that it gains."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from ite_nets.analysis.analysis import Analysis
from ite_nets.analysis.observed import MIN_IN_AN_ARM, ObservedRows
from ite_nets.data.encoding.schema import Schema
from ite_nets.errors import InputError
from ite_nets.estimands import estimand_of
from ite_nets.inference import ranking
from ite_nets.inference.estimates import Estimate
from ite_nets.inference.held_out import HonestEffects
from ite_nets.inference.policy import Payoffs, Utility
from ite_nets.inference.ranking import CalibrationGroup, EvaluationSample
from ite_nets.report import wording


@dataclass(frozen=True)
class Forecast:
    """Totals that a policy expects of some rows. Those of a file's chunks add up."""

    people: np.ndarray
    """(arms,) how many get each."""
    cost: float = 0.0
    gain: float = 0.0
    """Over the control for everyone, net of cost."""

    @classmethod
    def of(cls, payoffs: Payoffs, chosen: np.ndarray, counts: np.ndarray | None) -> Self:
        people = np.ones(len(chosen)) if counts is None else counts
        own = np.arange(len(chosen)), chosen
        by_arm = np.bincount(chosen, people, payoffs.gain.shape[1])
        return cls(by_arm, float(people @ payoffs.spend[own]), float(people @ payoffs.gain[own]))

    def __add__(self, other: Self) -> Self:
        people = self.people + other.people
        return type(self)(people, self.cost + other.cost, self.gain + other.gain)

    @property
    def rows(self) -> int:
        return round(self.people.sum())

    def lines(self, schema: Schema) -> list[str]:
        rows = max(self.rows, 1)
        names = _arm_names(schema)
        given = [
            f"{names[arm]} to {self.people[arm]:,.0f} ({wording.percent(self.people[arm] / rows)})"
            for arm in [*range(1, len(names)), 0]
            if self.people[arm]
        ]
        if not given:
            return ["There are no rows to treat."]
        each = wording.number(self.gain / rows, signed=True)
        return [
            f"Of these {rows:,} rows, the policy gives {wording.some_of(given)}, at a cost of "
            f"{wording.number(self.cost)}.",
            f"Expected for these rows, if effects are as in training: {each} for each row, or "
            f"{wording.number(self.gain, signed=True)} in all, net of cost and against "
            f"{names[0]} for everyone.",
        ]


@dataclass(frozen=True)
class Calibration:
    """Predicted effects against those measured in new rows, for one contrast."""

    predicted: float
    measured: Estimate
    """Both are averages."""
    slope: Estimate | None
    """Of measured on predicted effects: 1 if differences are as large as predicted, and 0 if the
    order is worthless. None for a constant prediction."""
    groups: list[CalibrationGroup]

    def sentence(self, name: str, schema: Schema) -> str:
        scale, unit = (100, wording.POINTS) if schema.outcome.classes else (1, "")
        error = scale * wording.reach(self.measured)
        predicted = wording.number(scale * self.predicted, error, signed=True)
        text = (
            f"Calibration on these rows, for {wording.arm_name(name, schema.arms.name)}: the "
            f"effect is {wording.interval(self.measured, scale)}{unit}, where the model predicts "
            f"{predicted}."
        )
        if self.slope is None:
            return text
        slope = wording.interval(self.slope, signed=False)
        return f"{text} The slope on the predictions is {slope}, and 1 is ideal."


@dataclass(frozen=True, repr=False)
class Backtest:
    """What a policy would have earned on new rows. Amounts are for one row, and net of cost."""

    rows: int
    """Those behind the figures."""
    trained_on: int
    """Those left out for having trained the model."""
    shares: dict[str, float]
    """Of the rows, by recommended arm."""
    value: Estimate
    gain: Estimate
    """Over the control for everyone."""
    total: Estimate
    """The gain of all the `rows`."""
    expected_gain: float
    """What the model predicted of the same rows."""
    advantage: dict[str, Estimate]
    """Over giving everyone each arm, whatever the budget."""
    calibration: dict[str, Calibration]
    """By contrast."""
    summary: list[str]

    def __repr__(self) -> str:
        return "\n".join(self.summary)


def calibrate(observed: ObservedRows, effects: HonestEffects) -> dict[str, Calibration]:
    found = {}
    for name, (arm, output) in estimand_of(observed.sample.schema).contrasts.items():
        sample = observed.evaluation(effects, [arm])
        scores = sample.outcome(arm, output) - sample.outcome(0, output)
        found[name] = Calibration(
            predicted=float(sample.averager.share @ sample.scores.effects[:, arm, output]),
            measured=sample.averager.mean(scores),
            slope=ranking.calibration_slope(sample, arm, output),
            groups=ranking.calibration(sample, arm, output),
        )
    return found


def net_worths(
    sample: EvaluationSample, utility: Utility, arms: np.ndarray, schema: Schema
) -> np.ndarray:
    """(rows, all arms) doubly robust worths less costs. The sample has only the model's `arms`."""
    outputs = sample.scores.effects.shape[2]
    outcomes = np.zeros((len(sample.scores.fold), len(schema.arms.labels), outputs))
    for own, output in np.ndindex(len(arms), outputs):
        outcomes[:, arms[own], output] = sample.outcome(own, output)
    return utility.net(outcomes)


def backtest(
    analysis: Analysis,
    observed: ObservedRows,
    utility: Utility,
    payoffs: Payoffs,
    chosen: np.ndarray,
) -> Backtest:
    """`utility`, `payoffs` and the `chosen` arms are of the rows that `observed` was read from."""
    schema = analysis.schema
    labels = [str(label) for label in schema.arms.labels]
    effects = observed.honest_effects(analysis)
    sample = observed.evaluation(effects, list(range(1, len(observed.arms))))
    rows = observed.positions[sample.rows]
    chosen = chosen[rows]
    if len(untried := np.setdiff1d(chosen, observed.arms)):
        raise InputError(
            f"The policy recommends {labels[untried[0]]!r}, which has fewer than {MIN_IN_AN_ARM} "
            "outcomes in these rows."
        )
    worths = net_worths(sample, utility.take(rows), observed.arms, schema)
    received = worths[np.arange(len(rows)), chosen]
    averager = sample.averager
    advantage = {int(arm): averager.mean(received - worths[:, arm]) for arm in observed.arms}
    expected = float(averager.share @ payoffs.gain[rows, chosen])
    people = round(observed.nuisances.people @ sample.rows)
    shares = np.bincount(chosen, averager.share, len(labels)).tolist()
    return Backtest(
        rows=people,
        trained_on=observed.trained_on,
        shares=dict(zip(labels, shares, strict=True)),
        value=averager.mean(received),
        gain=advantage[0],
        total=advantage[0].times(people),
        expected_gain=expected,
        advantage={labels[arm]: lead for arm, lead in advantage.items()},
        calibration=calibrate(observed, effects),
        summary=_summary(schema, advantage, expected, people),
    )


def _summary(
    schema: Schema, advantage: dict[int, Estimate], expected: float, rows: int
) -> list[str]:
    names = _arm_names(schema)
    gain = advantage[0]
    total = wording.interval(gain.times(rows))
    lines = [
        f"Back-test on the {rows:,} new rows with an outcome and overlap: "
        f"{wording.interval(gain)} for each row, or {total} in all, "
        f"net of cost and against {names[0]} for everyone."
    ]
    if gain.high < 0:
        lines.append("The policy loses on these rows.")
    if gain.se and not gain.low <= expected <= gain.high:
        side = "less" if gain.high < expected else "more"
        predicted = wording.number(expected, wording.reach(gain), signed=True)
        lines.append(f"That is clearly {side} than the {predicted} that the model expects of them.")
    rival = min(list(advantage)[1:], key=lambda arm: advantage[arm].estimate)
    if advantage[rival].se:
        lead = wording.interval(advantage[rival])
        lines.append(f"Against {names[rival]} for everyone, it is {lead} for each of these rows.")
    return lines


def _arm_names(schema: Schema) -> list[str]:
    return [wording.arm_name(str(label), schema.arms.name) for label in schema.arms.labels]
