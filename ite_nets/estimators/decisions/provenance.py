"""How a model was fitted, for its report."""

import platform
import re
from importlib.metadata import version
from typing import Any

from ite_nets import __version__
from ite_nets.estimators.adjusted import Adjusted
from ite_nets.estimators.base import Estimator
from ite_nets.estimators.networks.estimator import NeuralEstimator
from ite_nets.estimators.tuned import Tuned
from ite_nets.estimators.wrapper import chosen
from ite_nets.report.findings import Provenance

LIBRARIES = ("numpy", "pandas", "scikit-learn", "lightgbm", "torch")
_QUOTES_A_CELL = re.compile(r"Column .*: read |Skipped the closing row")


def versions() -> dict[str, str]:
    own = {"ite_nets": __version__, "Python": platform.python_version()}
    return own | {name: version(name) for name in LIBRARIES}


def selection(model: Estimator) -> dict[str, Any]:
    """What a fit chose: columns, a grid's points, and a network's variants."""
    if isinstance(model, Adjusted):
        names = ("summary", "status", "columns", "reasons", "stability", "notes", "warnings")
        choice = {name: getattr(model.adjustment_, name) for name in names}
        choice["graph"] = model.adjustment_.graph.to_state()
        return {"adjustment": choice} | selection(model.best_)
    found: dict[str, Any] = {}
    if isinstance(model, Tuned):
        found["grid"] = model.results().to_dict("records")
    if isinstance(network := chosen(model), NeuralEstimator):
        found["candidates"] = network.candidates().to_dict("index")
    return found


def provenance(model: Estimator) -> Provenance:
    inner = chosen(model)
    method = inner.method if type(inner) is NeuralEstimator else None
    name = method if isinstance(method, str) else type(inner).__name__
    notes = [note for note in model.records_.notes if not _QUOTES_A_CELL.match(note)]
    return Provenance(name, int(model.seed), versions(), notes, **selection(model))
