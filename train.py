"""Train models and write a run folder. See `python train.py --help`."""

import sys

from ite_nets.cli import run

if __name__ == "__main__":
    sys.exit(run("train", sys.argv[1:], "python train.py"))
