"""Save one small model of every kind with a release, and record what that release gives for each.

Run it once for each release that changes the file format, from a copy of that release:

    git archive COMMIT | tar -x -C RELEASE
    cd RELEASE
    PYTHONPATH=. python CHECKOUT/tests/freeze_format.py CHECKOUT/tests/format_N/every_kind.tar.xz

Format 1 was frozen with commit 9430f8e, and format 2 with cf2cfdb. Only the public API is used, and
what a release lacks is left out. `test_saved_formats.py` asks today's code the same `QUESTIONS`.
"""

import contextlib
import inspect
import json
import subprocess
import sys
import tarfile
import tempfile
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import yaml
from scipy.special import expit
from sklearn.linear_model import Ridge

import ite_nets

CONFIGS = Path(ite_nets.__file__).parents[1] / "configs" / "model"
FEATURES = ["age", "score", "member", "region", "shop", "joined"]
NETWORK = {
    "steps": 30,
    "folds": 2,
    "encoder_widths": [8],
    "head_widths": [4],
    "variants": {"only": {"link": True, "bins": 2}},
}
SMALLEST = {
    "auto": NETWORK,
    "bart": {"burn_in": 3, "draws": 3},
    "bcf": {"burn_in": 3, "draws": 3},
    "causal_forest": {"trees": 8},
    "cmgp": {"iterations": 3},
    "pto_forest": {"trees": 8},
}
GRAPH = "age -> t; age -> y; score -> y; region -> y; t -> y"


def table(rows=200, seed=0):
    """The `FEATURES`, then treatments, outcomes and design columns to choose from."""
    rng = np.random.default_rng(seed)
    age, score, noise = rng.normal(size=(3, rows))
    member, region, shop = rng.random(rows) < 0.4, rng.integers(3, size=rows), np.arange(rows) % 24
    days, propensity = rng.integers(700, size=rows), expit(0.6 * age).round(3)
    t, arm = 1 * (rng.random(rows) < propensity), rng.integers(3, size=rows)
    dose = rng.integers(8, size=rows)
    untreated = age + 0.5 * member + 0.5 * (region == 1) + 0.3 * np.sin(shop) + days / 1000
    untreated += 0.5 * noise
    y = untreated + t * (1 + 1.5 * score)
    frame = pd.DataFrame(
        {
            "age": 45 + 10 * age,
            "score": np.where(rng.random(rows) < 0.08, np.nan, score),
            "member": member,
            "region": pd.Series(np.array(["north", "south", "west"])[region]).mask(days < 30),
            "shop": [f"shop {chr(ord('a') + number)}" for number in shop],
            "joined": pd.Timestamp("2021-01-01") + pd.to_timedelta(days, unit="D"),
            "t": t,
            "arm": np.array(["control", "email", "call"])[arm],
            "dose": dose,
            "y": y,
            "y_incomplete": np.where(rng.random(rows) < 0.12, np.nan, y),
            "y_by_arm": untreated + np.choose(arm, [0, 1 + score, -1]),
            "y_by_dose": untreated + 3 * (dose >= np.where(score > 0, 2, 6)),
            "spend": np.exp(0.8 * age + 0.7 * t + 0.25 * noise),
            "bought": 1 * (y > 1),
            "bought_by_arm": 1 * (untreated + np.choose(arm, [0, 1 + score, -0.5]) > 1),
            "grade": np.array(["low", "middle", "high"])[np.digitize(y, [0.5, 2])],
            "weight": rng.uniform(0.5, 2, rows),
            "household": np.arange(rows) // 2,
            "propensity": propensity,
        }
    )
    return frame.round(dict.fromkeys(frame.select_dtypes(float), 3))


def model_names():
    return sorted(path.stem for path in CONFIGS.glob("*.yaml"))


def smallest(name, **options):
    is_network = "head" in yaml.safe_load((CONFIGS / f"{name}.yaml").read_text(encoding="utf-8"))
    return ite_nets.create(name, **(NETWORK if is_network else SMALLEST.get(name, {})) | options)


def fit(model, rows, treatment="t", outcome="y", *, method="fit", **columns):
    roles = {"treatment": treatment, "outcome": outcome, **columns}
    return getattr(model, method)(rows[FEATURES], **{k: rows[name] for k, name in roles.items()})


def _average(model, arm, outcome_class, **options):
    effect = model.average_effect(arm=arm, outcome_class=outcome_class, **options)
    return [effect.estimate, effect.se]


def _policy_value(model, outcome_class):
    if outcome_class:
        value = {"low": 0, "middle": 1, "high": 3}
        return model.policy("higher", value=value, require_proof=True).value.estimate
    return model.policy("higher", require_proof=True).value.estimate


QUESTIONS = {
    "predict": lambda model, rows, arm, _: model.predict(rows, arm=arm),
    "interval": lambda model, rows, arm, _: model.predict_interval(rows, arm=arm),
    "outcomes": lambda model, rows, *_: model.predict_outcomes(rows),
    "propensity": lambda model, rows, *_: model.predict_propensity(rows),
    "average": lambda model, _, *contrast: _average(model, *contrast),
    "average_treated": lambda model, _, *contrast: _average(model, *contrast, target="treated"),
    "statistic": lambda model, _, arm, __: model.heterogeneity_test(arm=arm).statistic,
    "policy_value": lambda model, _, __, outcome_class: _policy_value(model, outcome_class),
    "candidate_weights": lambda model, *_: np.sort(model.candidates().weight),
    "triggers": lambda model, rows, *_: model.predict(rows)[["trigger", "effect"]],
}


def ask(model, question, rows, arm=None, outcome_class=None):
    return np.asarray(QUESTIONS[question](model, rows, arm, outcome_class), float)


def open_model(path):
    return (ite_nets.TriggerTree if path.stem == "trigger_tree" else ite_nets).load(path)


def models_of_every_release():
    """(name, fitted model, the arm and class to ask about)"""
    rows, later = table(), table(120, seed=1)
    for name in model_names():
        yield name, fit(smallest(name), rows), {}
    yield "ace_paper", fit(smallest("ace", recipe="paper", folds=1), rows), {}
    yield "ace_finetuned", fit(fit(smallest("ace"), rows), later, method="finetune"), {}
    yield "ace_three_arms", fit(smallest("ace"), rows, "arm", "y_by_arm"), {"arm": "email"}
    yield "ace_three_classes", fit(smallest("ace"), rows, "t", "grade"), {"outcome_class": "high"}
    yield "t_learner_ridge", fit(smallest("t_learner", learner=Ridge()), rows), {}
    yield "t_learner_binary", fit(smallest("t_learner"), rows, outcome="bought"), {}
    yield "tuned_knn", fit(smallest("knn", grid={"neighbors": [3, 9]}), rows), {}
    yield "tuned_network", fit(smallest("tarnet", grid={"head_decay": [1.0, 4.0]}), rows), {}
    design = {"weights": "weight", "clusters": "household", "propensity": "propensity"}
    yield "ols2_design", fit(smallest("ols2"), rows, outcome="y_incomplete", **design), {}


def models_since_format_2():
    rows, later = table(), table(120, seed=1)

    def auto(*effects, baselines=("networks",)):
        """With only these candidates, so that they are sure to get weight and be saved."""
        budget = {"effects": dict.fromkeys(effects, 1.0), "baselines": list(baselines)}
        return smallest("auto", budget=budget)

    yield "auto_line", fit(auto("constant", "linear"), rows), {}
    yield "auto_sparse", fit(auto("sparse", baselines=["sparse"]), rows), {}
    yield "auto_boosted", fit(auto("trees", baselines=["trees"]), table(600)), {}
    for learner in ("constant", "linear", "sparse"):
        model = auto(f"relative {learner}", baselines=["sparse"])
        yield f"auto_relative_{learner}", fit(model, table(400), outcome="spend"), {}
    few = rows.groupby("t").head(6)
    yield "auto_no_second_stage", fit(smallest("auto", folds=13), few), {}
    yield "auto_finetuned", fit(fit(smallest("auto"), rows), later, method="finetune"), {}
    yield "auto_three_arms", fit(smallest("auto"), rows, "arm", "y_by_arm"), {"arm": "email"}
    yield "auto_binary", fit(smallest("auto"), rows, outcome="bought"), {}
    yield "auto_three_classes", fit(smallest("auto"), rows, "t", "grade"), {"outcome_class": "high"}
    yield "auto_weights", fit(smallest("auto"), rows, weights="weight"), {}
    yield "auto_clusters", fit(smallest("auto"), rows, clusters="household"), {}
    yield "auto_known_propensity", fit(smallest("auto"), rows, propensity="propensity"), {}
    yield "auto_missing_outcomes", fit(smallest("auto"), rows, outcome="y_incomplete"), {}
    yield "pto_forest_unsmoothed", fit(smallest("pto_forest", smooth=False), rows), {}
    yield "t_learner_forest", fit(smallest("t_learner", learner="forest"), rows), {}
    yield "t_learner_lightgbm", fit(smallest("t_learner", learner="lightgbm"), rows), {}
    yield "tuned_auto", fit(smallest("auto", grid={"head_decay": [1.0, 4.0]}), rows), {}
    yield "adjusted_given", fit(smallest("ols2", adjust=GRAPH), rows), {}
    yield "adjusted_learned", fit(smallest("auto", adjust=True), rows), {}
    nested = smallest("tarnet", adjust=GRAPH, grid={"head_decay": [1.0, 4.0]})
    yield "adjusted_tuned", fit(nested, rows), {}
    tested = fit(smallest("ols2"), rows)
    tested.heterogeneity_test()
    yield "ols2_tested", tested, {}
    tree = ite_nets.TriggerTree(min_samples_leaf=16, honest=False)
    yield "trigger_tree", tree.fit(rows[FEATURES], dose=rows.dose, outcome=rows.y_by_dose), {}


def save_models():
    """Into the working directory. Returns the arm and class to ask about, by file."""
    groups = [models_of_every_release()]
    if hasattr(ite_nets, "TriggerTree"):
        groups.append(models_since_format_2())
    contrasts = {}
    for group in groups:
        for name, model, contrast in group:
            print(name, flush=True)
            model.save(f"{name}.safetensors")
            contrasts[f"{name}.safetensors"] = contrast
    for name in {"auto", "ace", "ols2", "knn"} & set(model_names()):
        path = f"{name}_no_records.safetensors"
        fit(smallest(name), table()).save(path, records=False)
        contrasts[path] = {}
    return contrasts


def save_run(release):
    """A table run, and the effects that it gives new rows. All its paths are relative."""
    table()[[*FEATURES, "t", "y"]].to_csv("table.csv", index=False)
    table(60, seed=3)[FEATURES].to_csv("next.csv", index=False)
    data = ["data=table", "data.path=table.csv", "data.treatment=t", "data.outcome=y"]
    train = ["train.py", *data, "data.features=all", "model.steps=30", "model.folds=2", "out=run"]
    evaluate = ["evaluate.py", "run=run", "data.path=next.csv", "out=scored"]
    for script, *words in (train, evaluate):
        subprocess.run([sys.executable, release / script, *words], check=True)
    for path in Path().glob("*/**/*"):
        if "tfevents" in path.name:  # Named after the machine.
            path.unlink()
        elif path.suffix in (".yaml", ".json", ".html", ".txt", ".log", ".md"):
            path.write_bytes(path.read_bytes().replace(bytes(Path.cwd()) + b"/", b""))


def answers(path, rows, contrast):
    """All that the release gives after loading the file."""
    model, found = open_model(path), {}
    takes_arm = "arm" in inspect.signature(model.predict).parameters
    for question in [q for q in QUESTIONS if (q == "triggers") != takes_arm]:
        try:
            found[question] = ask(model, question, rows, **contrast).tolist()
        except (ite_nets.InputError, AttributeError) as error:
            print(f"{path}: no {question}. {error}")
    return found


def anonymous(member):
    member.uid = member.gid = member.mtime = 0
    member.uname = member.gname = ""
    return member


def freeze(archive):
    release = Path.cwd()
    assert Path(ite_nets.__file__).resolve().is_relative_to(release), "Set PYTHONPATH=."
    assert not archive.exists(), "Frozen files are never written again."
    warnings.simplefilter("ignore", ite_nets.DataWarning)
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        table(12, seed=2)[FEATURES].to_parquet("rows.parquet")
        rows = pd.read_parquet("rows.parquet")
        expected = {
            name: {"contrast": contrast, "answers": answers(Path(name), rows, contrast)}
            for name, contrast in sorted(save_models().items())
        }
        Path("expected.json").write_text(json.dumps(expected))
        if hasattr(ite_nets, "TriggerTree"):
            save_run(release)
        with tarfile.open(archive, "w:xz", preset=9) as tar:
            for path in sorted(Path().iterdir(), key=lambda p: (p.name != "expected.json", p)):
                tar.add(path, filter=anonymous)


if __name__ == "__main__":
    freeze(Path(sys.argv[1]).resolve())
