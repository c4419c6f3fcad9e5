"""Speed and memory, on a CPU or a GPU. Run from the repository's root, with nothing else running.

    python -m benchmarks.scale PART [PART ...] [--device auto] [--rows N ...] [--columns N]

start-up  --help and mistyped options
paper     the whole command `model=ace recipe=paper data=ihdp` against the plain loop
acic      auto's budgets against BCF with 300 draws (give --root)
peers     auto against EconML's causal forest and X-learner on 200,000 x 50
growth    auto's time and peak memory in Python, at 1 and 10 million rows
ihdp      the whole command `model=ace data=ihdp` on all 1,000 realisations
gpu       100 paper-size networks against the plain loop, then ihdp and growth
commands  train, score and fine-tune through the command line
features  every feature of a model in Python
models    every model's fit, predict, save and load
"""

import argparse
import tempfile
import warnings

from benchmarks.scale import sweeps, targets

PARTS = {
    "start-up": targets.start_up,
    "paper": targets.paper,
    "acic": targets.acic,
    "peers": targets.peers,
    "growth": targets.growth,
    "ihdp": targets.ihdp,
    "gpu": targets.gpu,
    "commands": sweeps.commands,
    "features": sweeps.features,
    "models": sweeps.models,
}


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("parts", nargs="+", choices=PARTS, metavar="PART")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--rows", type=int, nargs="+")
    parser.add_argument("--columns", type=int)
    parser.add_argument("--models", nargs="+")
    parser.add_argument("--jobs", nargs="+", choices=sweeps.JOBS, default=sweeps.JOBS)
    parser.add_argument("--dtype", choices=["float32", "float64"], default="float32")
    parser.add_argument("--repeats", type=int, default=10, help="ACIC instances")
    parser.add_argument("--root", help="the folder of ACIC's files")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    for part in options.parts:
        with tempfile.TemporaryDirectory() as folder:
            PARTS[part](options, folder)


if __name__ == "__main__":
    main()
