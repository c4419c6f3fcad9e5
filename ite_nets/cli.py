"""Arguments in, exit code out. Heavy imports wait until the arguments are known to be good."""

import os
import runpy
import shlex
import sys
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path

from ite_nets.config import choices, read_config, summary
from ite_nets.errors import InputError
from ite_nets.experiments import plans, settings, terminal
from ite_nets.experiments.folder import RunFolder, claim, write_json

BAD_INPUT, INTERRUPTED = 2, 130

TRAIN_HELP = """\
Train models, score them, and write a run folder with a report.

  {command} data=ihdp
  {command} model=auto,ace,x_learner data=ihdp data.realizations=1-20
  {command} data=table data.path=FILE data.treatment=COL data.outcome=COL 'data.features=[a,b]'
  {command} init=RUN data=table data.path=FILE
  {command} experiment=ace_table

Keys:
  model=NAME[,NAME]    the models below, or YAML files like theirs (default: auto)
  data=NAME            (default: ihdp)
  recipe=NAME          how networks are built and trained (default: default)
  experiment=NAME      a study of several runs
  scale=N|paper        for the survey's experiments; learned= is in docs/survey.md
  init=RUN             fine-tune that run's network on a table
  adjust=true|SEARCH|FILE      use only the columns that a learned or given causal graph calls for
  out=DIR              (default: a new folder in runs/); the same command resumes there
  seed=N               (default: 0)
  device=auto|cpu|cuda
  plugins=MODULE       modules or .py files that register your own heads, penalties or estimators
  model.OPTION=VALUE   for every model that has it, as in model.penalties.wasserstein=0.3
  NAME.OPTION=VALUE    for one model of a comparison
  recipe.KEY=VALUE     as in recipe.steps=500; configs/recipe/default.yaml explains them
  grid.OPTION=[A,B]    choose among values on held-out rows
  data.KEY=VALUE       root and realizations for a benchmark. For a table: path, treatment, outcome,
                       features, exclude, control, id, weights, clusters, propensity, categorical,
                       missing, event, sheet, dates, decimal and encoding
  adjust.KEY=VALUE     before, after, tiers, required, forbidden, penalty, alpha, resamples
  policy.better=higher|lower   recommend an arm for each row of a table. With it, if you like:
  policy.cost=N        of treating one row, or [arm:N,...]; here and below, N may be a column
  policy.value=N       of one unit of the outcome (default: 1), or [class:N,...] or [arm:N,...]
  policy.outcome_cost=N        paid for each unit of a treated row's outcome, as a discount is
  policy.budget=N      the most to spend on all the rows together, as a number
  policy.require_proof=true    give everyone one arm, unless targeting clearly beats it
  trainer.KEY=VALUE    log_rows, freeze_encoder, all_metrics, checkpoint_seconds,
                       cuda_graphs; devices and num_nodes for one fit; ray=local|ADDRESS for many
"""

EVALUATE_HELP = """\
Score with the models of a finished run.

  {command} run=RUN                        the run's scores again, from its saved models
  {command} run=RUN data.path=NEW out=DIR  effects for new rows; scores too if they have outcomes

Keys:
  run=RUN
  out=DIR          where to write; the run's own folder is never changed
  data.KEY=VALUE   path and other table settings that differ from the run's; root for a benchmark
  policy.KEY=VALUE any of the policy's terms, where they differ from the run's. A budget given
                   here is the new file's total; the run's own is scaled to the number of rows
  device=auto|cpu|cuda
  plugins=MODULE   modules or .py files that register the run's own heads, penalties or estimators
  trust=true       load a base learner that could run code; only for runs that you trust
"""


def main(arguments: Sequence[str] | None = None) -> int:
    """The `ite-nets` command."""
    name, *rest = (sys.argv[1:] if arguments is None else arguments) or ["--help"]
    if name in ("train", "evaluate"):
        return run(name, rest, f"ite-nets {name}")
    wants_help = name in ("-h", "--help")
    usage = "Usage: ite-nets train|evaluate [key=value ...]. Add --help after either to see more."
    print(usage, file=sys.stdout if wants_help else sys.stderr)
    return 0 if wants_help else BAD_INPUT


def run(name: str, arguments: Sequence[str], command: str) -> int:
    if {"-h", "--help"} & set(arguments):
        print(_train_help(command) if name == "train" else EVALUATE_HELP.format(command=command))
        return 0
    try:
        words = settings.parse_words(arguments)
        _import_plugins(words.get("plugins", ""))
        with terminal.plain_warnings():
            if name == "train":
                _train(words, settings.repeat_command(command, words))
            else:
                _evaluate(words)
    except InputError as error:
        print(error, file=sys.stderr)
        return BAD_INPUT
    except KeyboardInterrupt as interrupt:
        print(" ".join(["Interrupted.", *getattr(interrupt, "__notes__", ())]), file=sys.stderr)
        return INTERRUPTED
    return 0


def _train_help(command: str) -> str:
    lines = [TRAIN_HELP.format(command=command)]
    for group in ("model", "data", "recipe", "experiment"):
        lines += [f"{group}=", *(f"  {n:<21}{summary(group, n)}" for n in choices(group)), ""]
    return "\n".join(lines).rstrip()


def _import_plugins(text: str) -> None:
    for name in filter(None, map(str.strip, text.split(","))):
        if os.curdir not in sys.path:
            sys.path.append(os.curdir)
        try:
            if name.endswith(".py"):
                runpy.run_path(name, run_name=Path(name).stem)
            else:
                import_module(name)
        except (ModuleNotFoundError, FileNotFoundError) as error:
            raise InputError(f"Cannot import the plugin {name}: {error}.") from error


def _train(words: settings.Words, command: str) -> None:
    options = settings.CommandOptions.of(words, command)
    if "experiment" in words:
        folder = _run_experiment(words, options)
    elif (config := settings.train_config(words)).data.is_table:
        from ite_nets.experiments import table_run

        folder = table_run.train(config, options)
    else:
        from ite_nets.experiments import benchmark_run

        folder, _ = benchmark_run.train(config, options)
    _say_where(folder)
    if any(folder.path.glob("**/tensorboard")):
        terminal.say(f"To see training: tensorboard --logdir {shlex.quote(str(folder.path))}")


def _run_experiment(words: settings.Words, options: settings.CommandOptions) -> RunFolder:
    experiment = read_config("experiment", words["experiment"])
    if "survey" in experiment:
        plan = plans.plan_survey(words)
        from ite_nets.experiments.survey.run import run_survey

        return run_survey(plan, options)
    runs = list(plans.plan_runs(experiment, words))
    from ite_nets.experiments.benchmark_run import run_experiment

    return run_experiment(runs, words, options)


def _evaluate(words: settings.Words) -> None:
    settings.check_evaluate_keys(words)
    options = settings.CommandOptions.of(words)
    source = RunFolder.existing(words["run"])
    config = settings.evaluate_config(words, source.run_config())
    from ite_nets.experiments import benchmark_run, new_rows, table_run

    if "data.path" in words:
        _say_where(new_rows.score(source, config, options, own_budget="policy.budget" in words))
        return
    evaluate = table_run.evaluate if config.data.is_table else benchmark_run.evaluate
    metrics = evaluate(source, config, options)
    if options.out:
        with claim(options.out, {"scored_by": str(source.path.resolve())}, "scored") as folder:
            write_json(folder.path / "metrics.json", metrics)
        _say_where(folder)


def _say_where(folder: RunFolder) -> None:
    names = sorted(f"{p.name}/" if p.is_dir() else p.name for p in folder.path.glob("[!.]*"))
    terminal.say(f"Files in {folder.path}: {', '.join(names)}")
