"""Bayesian tree ensembles from stochtree. Events get a probit link."""

import zlib
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar

import numpy as np

from ite_nets.data.indicators import OneHot
from ite_nets.data.study import Study
from ite_nets.errors import InputError
from ite_nets.models.baselines.common import Baseline
from ite_nets.models.baselines.outcome_learners import with_arm
from ite_nets.nuisance.crossfit import fit_propensity
from ite_nets.storage.files import State

WARM_START_SWEEPS = 20
MIN_ROWS = 20


def _stochtree() -> Any:
    try:
        import stochtree
    except ImportError:
        raise InputError(
            "bart and bcf need stochtree: pip install '.[bayes]' in the checkout"
        ) from None
    return stochtree


@dataclass(frozen=True)
class Posterior:
    """A sampled stochtree model."""

    model: Any

    def predict(self, summary: str, binary: bool, *inputs: np.ndarray) -> np.ndarray:
        """(rows,) for the summary `mean`, and (rows, draws) for `posterior`."""
        scale = "probability" if binary else "linear"
        return self.model.predict(*inputs, type=summary, terms="y_hat", scale=scale)

    def __reduce__(self) -> tuple[Any, tuple[State]]:
        """stochtree's objects cannot be copied, or sent between processes, as they are."""
        return self.from_state, (self.to_state(),)

    def to_state(self) -> State:
        packed = zlib.compress(self.model.to_json().encode(), 1)
        causal = isinstance(self.model, _stochtree().BCFModel)
        return {"causal": causal, "json": np.frombuffer(packed, np.uint8)}

    @classmethod
    def from_state(cls, state: State) -> "Posterior":
        model = _stochtree().BCFModel() if state["causal"] else _stochtree().BARTModel()
        model.from_json(zlib.decompress(state["json"].tobytes()).decode())
        return cls(model)


class BART(Baseline):
    """One sum of trees, with the arms as features (Hill 2011).

    Departure: the chain starts from stochtree's grow-from-root sweeps, so it needs less burn-in.
    Rows count as independent, whatever their clusters. With `own_intervals`, row intervals are
    quantiles of the posterior.
    """

    handles_weights = False
    handles_many_classes = False
    max_rows = 100_000
    instead = "auto or causal_forest"
    counts: ClassVar[dict[str, int]] = {"burn_in": 0, "draws": 1}

    def __init__(
        self, *, burn_in: int = 100, draws: int = 200, own_intervals: bool = False, seed: int = 0
    ) -> None:
        self.own_intervals = own_intervals
        self.burn_in = burn_in
        self.draws = draws
        self.seed = seed

    def check_settings(self) -> None:
        super().check_settings()
        _stochtree()

    def sampler_settings(self, study: Study) -> dict[str, Any]:
        general: dict[str, Any] = {"random_seed": self.seed}
        if study.classes:
            general["outcome_model"] = _stochtree().OutcomeModel("binary", "probit")
            general["sample_sigma2_global"] = False
        return {
            "num_gfr": WARM_START_SWEEPS,
            "num_burnin": self.burn_in,
            "num_mcmc": self.draws,
            "general_params": general,
        }

    def _sample(self, model: Any, study: Study, *inputs: np.ndarray, **more: Any) -> Posterior:
        name = type(self).__name__
        if len(study) < MIN_ROWS or np.ptp(study.y) == 0:
            raise InputError(f"{name} needs {MIN_ROWS} rows and a varying outcome in each fit.")
        try:
            model.sample(*inputs, study.y, **more, **self.sampler_settings(study))
        except (RuntimeError, ValueError) as error:
            raise InputError(
                f"{name} cannot fit these rows ({error}). Use another model."
            ) from error
        return Posterior(model)

    def learn(self, study: Study) -> dict[str, Any]:
        spread = OneHot.of(study.x, study.levels)
        x = with_arm(spread(study.x).astype(np.float64), study.arm, study.arms)
        posterior = self._sample(_stochtree().BARTModel(), study, x)
        return {"spread": spread, "posterior": posterior, "arms": study.arms}

    def raw_outcomes(self, x: np.ndarray) -> np.ndarray:
        return self._by_arm(x, "mean")[..., None]

    def raw_bounds(self, x: np.ndarray, level: float) -> np.ndarray:
        draws = self._by_arm(x, "posterior")
        tails = [(1 - level) / 2, (1 + level) / 2]
        return np.quantile(draws[:, 1:] - draws[:, :1], tails, axis=2).swapaxes(0, 1)[..., None]

    def _by_arm(self, x: np.ndarray, summary: str) -> np.ndarray:
        predict = partial(self.parts_["posterior"].predict, summary, self.classes_ > 0)
        return np.stack([predict(*inputs) for inputs in self.inputs_by_arm(x)], axis=1)

    def inputs_by_arm(self, x: np.ndarray) -> list[tuple[np.ndarray, ...]]:
        x = self.parts_["spread"](x).astype(np.float64)
        arms = self.parts_["arms"]
        return [(with_arm(x, arm, arms),) for arm in range(arms)]


class BCF(BART):
    """The Bayesian causal forest (Hahn, Murray and Carvalho 2020).

    Departures: as for BART; the propensity is the shared cross-fitter's, and the priors are
    stochtree's.
    """

    handles_many_arms = False
    # From a single draw, stochtree predicts one effect for all the rows that it is given.
    counts: ClassVar[dict[str, int]] = {"burn_in": 0, "draws": 2}

    def learn(self, study: Study) -> dict[str, Any]:
        spread, propensity = OneHot.of(study.x, study.levels), fit_propensity(study, self.seed)
        posterior = self._sample(
            _stochtree().BCFModel(),
            study,
            spread(study.x).astype(np.float64),
            study.arm.astype(np.float64),
            propensity_train=propensity.predict(study.x)[:, 1],
        )
        return {"spread": spread, "posterior": posterior, "propensity": propensity}

    def inputs_by_arm(self, x: np.ndarray) -> list[tuple[np.ndarray, ...]]:
        propensity = self.parts_["propensity"].predict(x)[:, 1]
        x = self.parts_["spread"](x).astype(np.float64)
        return [(x, np.full(len(x), treated), propensity) for treated in (0.0, 1.0)]
