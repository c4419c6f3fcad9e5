"""An experiment: several benchmark runs in one folder, with one table and one figure.

Heavy imports wait until the words are known to be good.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from ite_nets.config import Config, read_config
from ite_nets.errors import unknown
from ite_nets.experiments import settings, survey, terminal
from ite_nets.experiments.folder import RunFolder, claim
from ite_nets.files import write_text

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True)
class Run:
    config: Config
    setting: str | None = None
    level: float | None = None

    @property
    def name(self) -> str:
        data = self.config["data"]["name"]
        return data if self.setting is None else f"{data}_{self.level:g}"


def train(
    words: settings.Words, out: str | None, device: str, command: str | None = None
) -> RunFolder:
    """`model=` replaces the experiment's models, and `data=` picks among its data sets."""
    experiment = read_config("experiment", words["experiment"])
    if "survey" in experiment:
        return survey.train(words, out, device, command)
    runs = list(_plan(experiment, words))
    import pandas as pd

    from ite_nets.experiments import benchmark_run, comparison, reports
    from ite_nets.experiments.models import build_models

    for run in runs:
        # A missing file or a wrong option should not surface after an hour's work.
        build_models(run.config, device)
        benchmark_run.Scorer(run.config)
    name = Path(words["experiment"]).stem
    given = {k: v for k, v in words.items() if k not in (*settings.SHARED_KEYS, "data.root")}
    with claim(out, given, name) as folder:
        tables, metrics = [], {}
        for run in runs:
            path = str(folder.path / run.name)
            metrics[run.name] = benchmark_run.train(run.config, path, device, command)[1]
            models = metrics[run.name]["models"]
            table = comparison.compare(models)
            table = table[table.metric == comparison.headline(models)]
            data = run.config["data"]["name"]
            tables.append(
                table.assign(run=run.name, data=data, setting=run.setting, level=run.level)
            )
        _write_summary(folder.path, pd.concat(tables, ignore_index=True))
        reports.benchmark_report(folder.path, f"Experiment {name}", metrics, command)
    return folder


def _plan(experiment: Config, words: settings.Words) -> Iterator[Run]:
    for name in words.get("data", ",".join(experiment["data"])).split(","):
        if name not in experiment["data"]:
            raise unknown("data of this experiment", name, experiment["data"])
        own = {f"data.{key}": value for key, value in experiment["data"][name].items()}
        fixed = {key: str(value) for key, value in own.items() if not isinstance(value, list)}
        chosen = {"model": ",".join(experiment["models"])} | fixed | words | {"data": name}
        if "data.root" in words and (inner := Path(words["data.root"], name)).expanduser().is_dir():
            chosen["data.root"] = str(inner)
        aliases = experiment.get("aliases")
        swept = [(key, level) for key in own if key not in chosen for level in own[key]]
        for key, level in swept:
            config = settings.train_config(chosen | {key: str(level)}, aliases)
            yield Run(config, key.removeprefix("data."), level)
        if not swept:
            yield Run(settings.train_config(chosen, aliases))


def _write_summary(folder: Path, results: "pd.DataFrame") -> None:
    from ite_nets.data.tables.export import write_csv
    from ite_nets.experiments import comparison
    from ite_nets.report.figures import draw_experiment

    write_csv(folder / "results.csv", [results])
    draw_experiment(results, comparison.HEADLINES, folder / "figure.png")
    cells = results.assign(
        column=results.run + " " + results.part,
        text=list(map(comparison.with_error, results["mean"], results.se)),
    )
    wide = cells.pivot_table("text", "model", "column", aggfunc="first", sort=False).fillna(
        "failed"
    )
    header, rows = ["model", *wide.columns], wide.reset_index().to_numpy().tolist()
    write_text(folder / "results.md", comparison.markdown(header, rows))
    write_text(folder / "results.tex", comparison.latex(header, rows))
    terminal.say("All runs: root PEHE, or policy risk where true effects are unknown")
    terminal.show_table(header, rows)
