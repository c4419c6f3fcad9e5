"""Score with a run's saved models. See `python evaluate.py --help`."""

import sys

from ite_nets.cli import run

if __name__ == "__main__":
    sys.exit(run("evaluate", sys.argv[1:], "python evaluate.py"))
