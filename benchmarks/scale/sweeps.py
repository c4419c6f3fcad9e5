"""Every feature and every model at several sizes, to find the slow corners."""

import shutil
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

import ite_nets
from benchmarks.scale.common import (
    command,
    gigabytes,
    in_new_process,
    root_pehe,
    table,
    timed,
    warmed_up,
)
from ite_nets.config import choices
from ite_nets.experiments.scoring import score_without_truth

SIZES = [1000, 100_000, 1_000_000]
ROWS_IN_A_GROUP = 100_000
JOBS = ("train", "score", "fine-tune")


def _as_frame(x, t, y):
    return pd.DataFrame(x).add_prefix("x").assign(t=t, y=y)


def _write_table(path, rows, columns, seed):
    """A group of rows at a time, since the file may be larger than memory."""
    starts = range(0, rows, ROWS_IN_A_GROUP)
    groups = (table(min(rows - at, ROWS_IN_A_GROUP), columns, [seed, at])[:3] for at in starts)
    schema = pa.Schema.from_pandas(_as_frame(*table(1, columns)[:3]))
    with pq.ParquetWriter(path, schema, use_dictionary=False) as file:
        for group in groups:
            file.write_table(pa.Table.from_pandas(_as_frame(*group)))


def commands(options, folder):
    past, new, runs = (Path(folder, name) for name in ("past.parquet", "new.parquet", "runs"))
    roles = "data.treatment=t", "data.outcome=y", "data.features=all", "policy.better=higher"
    for rows in options.rows or SIZES:
        _write_table(past, rows, options.columns or 20, seed=2)
        if options.jobs != ["train"]:
            _write_table(new, rows, options.columns or 20, seed=3)
        for model in options.models or ["auto"]:
            jobs = {
                "train": ("train.py", f"model={model}", f"data.path={past}", *roles),
                "score": ("evaluate.py", f"run={runs}/train", f"data.path={new}"),
                "fine-tune": ("train.py", f"init={runs}/train", f"data.path={new}"),
            }
            for job in options.jobs:
                seconds, peak = command(*jobs[job], f"out={runs / job}", f"device={options.device}")
                print(f"{rows:,} rows, {model}, {job}: {seconds:.0f} s, {peak:.1f} GB", flush=True)
            shutil.rmtree(runs)


def _seconds(step):
    try:
        return timed(step)[0]
    except ite_nets.InputError:  # Only networks can be fine-tuned or exported.
        return None


def _feature_times(name, rows, options, folder):
    x, t, y, _ = table(rows, options.columns or 20)
    new, new_t, new_y, _ = table(rows, options.columns or 20, seed=1)
    model, file = ite_nets.create(name, device=options.device), f"{folder}/model"
    frame = _as_frame(x, t, y)
    steps = {
        "fit": lambda: model.fit(x, treatment=t, outcome=y),
        "predict": lambda: model.predict(new),
        "predict_interval": lambda: model.predict_interval(new),
        "average_effect": model.average_effect,
        "heterogeneity_test": model.heterogeneity_test,
        "policy": lambda: model.policy("higher", cost=1, budget=rows / 4),
        "report": lambda: model.report(f"{folder}/report.html"),
        "metrics": lambda: score_without_truth(
            x[:, 1], model.analysis_.sample.study, model.analysis_.nuisances
        ),
        "save": lambda: model.save(file),
        "load": lambda: ite_nets.load(file),
        "to_onnx": lambda: model.to_onnx(f"{file}.onnx"),
        "find_adjustment_set": lambda: ite_nets.find_adjustment_set(
            frame, treatment="t", outcome="y"
        ),
        "finetune": lambda: model.finetune(new, treatment=new_t, outcome=new_y),
    }
    return {feature: _seconds(step) for feature, step in steps.items()}


def features(options, folder):
    warmed_up(options)
    for name in options.models or ["auto"]:
        times = {n: _feature_times(name, n, options, folder) for n in options.rows or SIZES}
        print(name, pd.DataFrame(times).round(2).to_string(), sep="\n", flush=True)


def _model_times(name, rows, options, folder):
    x, t, y, _ = table(rows, options.columns or 20)
    model, file = ite_nets.create(name, device=options.device), f"{folder}/model"
    try:
        fit = timed(lambda: model.fit(x, treatment=t, outcome=y))[0]
    except ite_nets.InputError as error:
        return str(error)
    predict = timed(lambda: model.predict(x))[0]
    store = timed(lambda: (model.save(file, records=False), ite_nets.load(file)))[0]
    return (
        f"fit {fit:.1f} s, predict {predict:.2f} s, save and load {store:.2f} s, "
        f"{gigabytes():.1f} GB, root PEHE {root_pehe(model.predict, x.shape[1]):.2f}"
    )


def models(options, folder):
    for rows in options.rows or SIZES:
        for name in options.models or choices("model"):
            found = in_new_process(_model_times, name, rows, options, folder)
            print(f"{rows:,} rows, {name}: {found}", flush=True)
