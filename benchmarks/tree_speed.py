"""Time the single trees on 20 columns: binning, growing, pruning and estimating.

Run from the repository's root: python -m benchmarks.tree_speed
"""

import argparse
import time

import numpy as np
from scipy.special import expit

from benchmarks.wrapper_overhead import simulate
from ite_nets.catalog import ESTIMATORS
from ite_nets.inference.nuisances import Nuisances


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[100_000, 1_000_000])
    parser.add_argument("--whole", action="store_true", help="also time a fit with cross-fitting")
    options = parser.parse_args()
    for rows in options.rows:
        study = simulate(rows, 20)
        confounder = study.x[:, 0].astype(np.float64)
        propensity = expit(np.outer(confounder, [-1, 1]))
        means = np.tile(confounder[:, None, None], (1, 2, 1))
        known = Nuisances(
            study.arm, study.targets, propensity, means, np.ones((rows, 2)), study.weights
        )
        for name in ("causal_tree", "interaction_tree", "ct_l"):
            start = time.process_time()
            ESTIMATORS[name]().fit_effect(study, known, 1, 0)
            print(f"{rows:>10,} {name:24}{time.process_time() - start:6.1f} CPU s", flush=True)
        if options.whole:
            start = time.process_time()
            ESTIMATORS["causal_tree"]().fit_study(study)
            print(
                f"{rows:>10,} {'causal_tree, whole fit':24}{time.process_time() - start:6.1f} CPU s"
            )


if __name__ == "__main__":
    main()
