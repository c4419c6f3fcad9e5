"""Every number of a table's report, as plain records."""

from dataclasses import asdict, dataclass, field
from typing import Any

from ite_nets.errors import DataWarning
from ite_nets.inference.attrition import Attrition
from ite_nets.inference.balance import Imbalance, OneArmRegion, Overlap, Region
from ite_nets.inference.described import ProfilePoint
from ite_nets.inference.effects import AverageEffect
from ite_nets.inference.heterogeneity import SIGNIFICANCE, HeterogeneityTest
from ite_nets.inference.influence import Influence
from ite_nets.inference.policy import CurvePoint, Option
from ite_nets.inference.ranking import CalibrationGroup, Curves
from ite_nets.inference.sensitivity import CovariateBenchmark, Sensitivity
from ite_nets.inference.subgroups import Subgroup


def differs(test: HeterogeneityTest | None) -> bool:
    return test is not None and test.p_value < SIGNIFICANCE


@dataclass(unsafe_hash=True)  # Not frozen, since Python writes to an exception that is raised.
class Concern(DataWarning):
    """A doubt that no analysis of these rows can repair. docs/decisions.md lists the kinds."""

    kind: str
    message: str
    arm: str | None = None
    """None if it bears on every arm."""
    rows: tuple[int, ...] = ()
    """For `influence`: the positions of the rows in the input."""
    bounds: tuple[float, ...] = ()
    """For `attrition`: the least and the greatest effect that fit the data."""

    def __post_init__(self) -> None:
        self.args = self.kind, self.message  # What pickling rebuilds an exception from.
        self.rows = tuple(self.rows)  # JSON gives lists.
        self.bounds = tuple(self.bounds)

    def __str__(self) -> str:
        return self.message


@dataclass(frozen=True)
class RuleLine:
    conditions: list[str]
    arm: str
    share: float


@dataclass(frozen=True)
class Rule:
    """A few lines that imitate a policy."""

    lines: list[RuleLine]
    agreement: float
    """The share of rows to which it gives the policy's own arm."""
    option: Option

    def __str__(self) -> str:
        return "\n".join(
            f"If {' and '.join(line.conditions)}: {line.arm}"
            if line.conditions
            else f"{line.arm} for {'everyone' if line.share == 1 else f'{line.share:.0%} of rows'}"
            for line in self.lines
        )


@dataclass(frozen=True)
class Decision:
    treatment: str
    outcome: str
    arms: list[str]
    """The control comes first. Lists by arm are in this order."""
    better: str
    unit_value: float | dict[str, float]
    """By class or by arm, where it was given so."""
    cost: list[float]
    outcome_cost: list[float]
    by_row: list[str]
    """The terms that differ between rows. The three fields above hold their means."""
    budget: float | None
    require_proof: bool
    targeting: bool
    """Whether the advice differs between the training rows."""
    proven: bool
    """Whether differences in the effect were found, and targeting beat every single arm."""
    heterogeneity: HeterogeneityTest
    slopes: list[float]
    """For each arm but the control, the share of the predicted differences that shrinking keeps."""
    best_single_arm: str
    valued_as: str | None
    """The single arm whose value is that of the advice. None if it is targeting's."""
    targeted: Option
    single_arms: list[Option]
    rule: Rule | None
    """None if it would need the features of a loaded model."""
    people: int
    """The training rows, or with counts the people in them."""
    rows: int
    """The held-out rows behind the values."""
    without_overlap: int
    recommended_shares: list[float]
    """Of the training rows, as in `effects.csv`. An option's shares are of held-out choices."""
    expected_gain: float
    """For one row, over the control and net of cost, by the effects that the advice rests on."""
    expected_cost: float

    @property
    def recommended(self) -> Option:
        if self.valued_as is None:
            return self.targeted
        return self.single_arms[self.arms.index(self.valued_as)]


@dataclass
class Comparison:
    """How well one arm's rows can stand in for the control's, and the reverse."""

    arm: str
    overlap: Overlap
    regions_without_overlap: list[Region] = field(default_factory=list)
    gaps: list[OneArmRegion] = field(default_factory=list)
    balance: list[Imbalance] = field(default_factory=list)
    omitted: dict[str, str] = field(default_factory=dict)
    """Why a part, by its field's name, could not be computed."""


@dataclass
class Contrast:
    """One arm against the control, for the outcome or for one of its classes."""

    name: str
    arm: str
    outcome_class: str | None
    raw_difference: float
    control_mean: float | None = None
    treated_mean: float | None = None
    """Both are adjusted, and differ by the average effect."""
    average: AverageEffect | None = None
    clear: bool = False
    """Whether the average effect differs from zero, allowing for the number of contrasts."""
    among_treated: AverageEffect | None = None
    ratio: AverageEffect | None = None
    e_value: float | None = None
    dominance: Influence | None = None
    attrition: Attrition | None = None
    sensitivity: Sensitivity | None = None
    heterogeneity: HeterogeneityTest | None = None
    """Corrected for the number of contrasts."""
    detailed: bool = False
    """Whether the parts below were worked out. They are for a few contrasts at most."""
    yardsticks: list[CovariateBenchmark] = field(default_factory=list)
    calibration: list[CalibrationGroup] = field(default_factory=list)
    curves: Curves | None = None
    importances: dict[str, float] = field(default_factory=dict)
    profiles: dict[str, list[ProfilePoint]] = field(default_factory=dict)
    subgroups: list[Subgroup] = field(default_factory=list)
    omitted: dict[str, str] = field(default_factory=dict)

    @property
    def differs(self) -> bool:
        return differs(self.heterogeneity)

    @property
    def ranking_holds(self) -> bool:
        """Whether the model's own ranking found the differences, and not only a column."""
        test = self.heterogeneity
        return test is not None and self.differs and test.ranking_p_value < SIGNIFICANCE


@dataclass
class Provenance:
    model: str
    seed: int
    versions: dict[str, str]
    notes: list[str]
    candidates: dict[str, dict[str, Any]] = field(default_factory=dict)
    grid: list[dict[str, Any]] = field(default_factory=list)
    checksum: str | None = None
    """SHA-256 of the file, or of the training rows' arms, outcomes and encoded features."""
    command: str | None = None
    adjustment: dict[str, Any] | None = None
    """With `adjust=`: the columns, the reasons, the warnings and the graph."""
    source: str | None = None
    """What a fine-tuned model started from."""
    refit_candidates: dict[str, dict[str, Any]] = field(default_factory=dict)
    source_comparison: dict[str, dict[str, float]] = field(default_factory=dict)


@dataclass
class Summary:
    """The average effects and their checks, which owe nothing to the model's row effects."""

    treatment: str
    control: str
    outcome: str
    event: str | None
    """Of a binary outcome."""
    probabilities: bool
    rows: int
    rows_with_outcome: int
    outcome_loss: float
    """The share of the rows with a treatment that have no outcome."""
    weighted: bool
    clusters: int | None
    blocked: bool
    """Whether `clusters` counts pairs or other small groups, and not clusters the user named."""
    randomised: bool
    """Whether the user gave constant probabilities of assignment."""
    comparisons: list[Comparison]
    contrasts: list[Contrast]


@dataclass
class Findings(Summary):
    rows_described: int
    """The random sample behind balance, curves, subgroups and the rule, in a very large table."""
    features: int
    aggregated: bool
    """Whether the input had counts, so that the numbers of rows here are of people."""
    provenance: Provenance
    concerns: list[Concern]
    verdict: str
    """`yes`, `caution` or `no`."""
    heterogeneity: HeterogeneityTest | None = None
    policy: Decision | None = None
    spend_curve: list[CurvePoint] = field(default_factory=list)
    omitted: dict[str, str] = field(default_factory=dict)

    @property
    def differs(self) -> bool:
        return differs(self.heterogeneity)

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)
