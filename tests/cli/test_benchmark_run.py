import json
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.plugins.hparams.metadata import parse_session_start_info_plugin_data

import ite_nets
from ite_nets.cli import main
from ite_nets.data import ihdp
from ite_nets.experiments.folder import claim

ROOT = Path(__file__).parents[2]
QUICK = ["data=ihdp", "data.realizations=101-102", "recipe.steps=40", "recipe.folds=2"]
COMPARISON = ["train", "model=ace,tarnet,ols2", *QUICK]


def metrics(folder):
    return json.loads(Path(folder, "metrics.json").read_text())


def scores(folder):
    return {name: (m["within"], m["out"]) for name, m in metrics(folder)["models"].items()}


def stamps(folder):
    return {path: path.stat().st_mtime_ns for path in Path(folder).glob("models/*/*")}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    assert main([*COMPARISON, f"out={folder}"]) == 0
    return folder


def test_metrics_are_those_of_the_saved_models(run):
    pehe = metrics(run)["models"]["ace"]["out"]["sqrt_pehe"]
    errors = []
    for repeat in ihdp.load(None, [101, 102], 0).repeats:
        model = ite_nets.load(run / f"models/ace/{repeat.number}.safetensors")
        errors.append(
            np.sqrt(np.mean((model.predict(repeat.test.features) - repeat.test.truth.effect) ** 2))
        )
    assert pehe["values"] == pytest.approx(errors)
    assert (pehe["mean"], pehe["se"]) == pytest.approx((np.mean(errors), np.ptp(errors) / 2))


def test_evaluate_reproduces_the_scores_and_changes_nothing(run, command):
    before = stamps(run)
    printed = command("evaluate", f"run={run}", "out=again")
    assert scores("again") == scores(run)
    assert "not the published split" in printed
    assert stamps(run) == before


def test_the_comparison_is_ranked_and_paired(run):
    table = pd.read_csv(run / "comparison.csv").query("part == 'out' and metric == 'sqrt_pehe'")
    table = table.sort_values("rank").set_index("model")
    values = {name: np.array(out["sqrt_pehe"]["values"]) for name, (_, out) in scores(run).items()}
    gaps = values[table.index[-1]] - values[table.index[0]]
    assert table["mean"].is_monotonic_increasing
    assert table.iloc[-1][["from_best", "from_best_se"]].tolist() == pytest.approx(
        [gaps.mean(), np.ptp(gaps) / 2]
    )
    assert f"| {table.index[0]} |" in (run / "comparison.md").read_text().splitlines()[2]
    assert (run / "comparison.tex").read_text().count(r"\\") == 4


def test_tensorboard_has_a_curve_for_each_variant_and_one_set_of_hyperparameters(run):
    def events(name):
        return EventAccumulator(str(run / "tensorboard" / name)).Reload()

    for variant in ite_nets.load(run / "models/ace/101.safetensors").candidates().index:
        ace, tarnet = (events(f"{name}/{variant}") for name in ("ace", "tarnet"))
        shared = {
            "loss/factual",
            "loss/balance",
            "loss/similarity",
            "held_out/factual",
            "balance/shuffled_arms",
        }
        assert shared <= set(tarnet.Tags()["scalars"]) < set(ace.Tags()["scalars"])
        assert [point.step for point in ace.Scalars("weighted/similarity_kl")] == [0, 40]
    assert "effects/predicted" in events("ace").Tags()["histograms"]
    [labels] = (run / "tensorboard/ace").rglob("metadata.tsv")
    projected = pd.read_csv(labels, sep="\t")
    assert projected.propensity.mean() == pytest.approx((projected.arm == "arm 1").mean(), abs=0.02)

    def columns(name):
        content = events(name).PluginTagToContent("hparams")["_hparams_/session_start_info"]
        return set(parse_session_start_info_plugin_data(content).hparams), events(name).Tags()[
            "scalars"
        ]

    assert columns("ace") == columns("ols2")


def test_a_finished_run_is_not_redone_and_another_is_refused(run, command):
    before = stamps(run)
    command(*COMPARISON, f"out={run}")
    assert "seed is 0 there, not 1" in command(*COMPARISON, f"out={run}", "seed=1", code=2)
    assert "its models are" in command("train", "model=ace", *QUICK, f"out={run}", code=2)
    assert stamps(run) == before


def test_folders_are_never_shared(command, tmp_path):
    words = ["train", "model=ols1", "data.realizations=1"]
    command(*words), command(*words)
    first, second = sorted((tmp_path / "runs").iterdir())
    assert metrics(first)["models"]["ols1"]["out"]["sqrt_pehe"]["se"] is None
    assert "holds other files" in command(*words, "out=runs", code=2)
    assert "as a folder" in command(*words, f"out={second}/metrics.json", code=2)
    with (
        claim("busy", {}, ""),
        pytest.raises(ite_nets.InputError, match="Another run"),
        claim("busy", {}, ""),
    ):
        pass


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL], ids=["ctrl-c", "kill"])
@pytest.mark.slow
def test_the_same_command_resumes(stop, command, tmp_path):
    words = ["model=ols1,ace", "data.realizations=101", "recipe.steps=300", "recipe.folds=2"]
    arguments = [
        sys.executable,
        ROOT / "train.py",
        *words,
        "trainer.checkpoint_seconds=0",
        "out=cut",
    ]
    process = subprocess.Popen(
        arguments,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.default_int_handler),
    )
    while len(list(tmp_path.glob("cut/checkpoints/ace/*/*.pt"))) < 2 and process.poll() is None:
        time.sleep(0.01)
    process.send_signal(stop)
    message = process.communicate()[1]
    if stop == signal.SIGINT:
        assert process.returncode == 130
        assert message == "Interrupted. To resume, repeat the command with out=cut\n"
    finished = stamps("cut")
    assert len(finished) == 2
    command("train", *words, "out=cut"), command("train", *words, "out=whole")
    assert scores("cut") == scores("whole")
    assert finished.items() < stamps("cut").items()
    assert not (tmp_path / "cut/checkpoints").exists()


@pytest.mark.parametrize(
    ("word", "message"),
    [
        ("model=acee", "Unknown model 'acee'. Choose from: ace, "),
        ("modle=ace", "Unknown key 'modle'. Choose from: model, "),
        ("data=ihpd", "ihdp, jobs"),
        ("recipe=papr", "default, paper"),
        ("experiment=table", "ace_table"),
        ("data.realisations=1", "data.realizations"),
        ("data.realizations=9-1", "like 3, 1-10"),
        ("data.realizations=1001", "1-1000"),
        ("recipe.step=1", "recipe.steps"),
        ("recipe.steps=many", "whole number"),
        ("model.heads=joint", "model.head,"),
        ("auto.penalties.wass=1", "wasserstein, mmd"),
        ("grid.steps=5", "list of values"),
        ("trainer.log_rows=2", "must be like"),
        ("device=gpu", "auto, cpu, cuda"),
        ("seed=-1", "whole number"),
        ("plugins=absent", "Cannot import"),
        ("ace", "key=value"),
        ("model=", "Choose from"),
        ("model.seed=abc", "whole number"),
        ("auto.grid=3", "maps options"),
        ("trainer.checkpoint_seconds=", "must be like"),
        ("model.penalties.mmd={weight: 1, kernel: rbff}", "linear, rbf"),
    ],
)
def test_a_mistake_gets_one_line_and_leaves_nothing(command, tmp_path, word, message):
    printed = command("train", word, code=2)
    assert message in printed
    assert printed.count("\n") == 1
    assert not list(tmp_path.iterdir())


def test_help_and_typos_need_no_heavy_import():
    program = (
        "import sys; from ite_nets.cli import main;"
        "main(['train', '--help']); main(['evaluate', '-h']); main(['train', 'model=acee']);"
        "main(['train', 'model.budgt=fast']); main(['train', 'model=knn', 'knn.neighbours=3']);"
        "assert not {'torch', 'pandas', 'sklearn'} & set(sys.modules)"
    )
    printed = subprocess.run(
        [sys.executable, "-c", program], capture_output=True, text=True, check=True
    )
    assert all(
        word in printed.stdout for word in ("dragonnet", "causal_forest", "paper", "run=RUN")
    )


PLUGIN = """
import numpy as np
import ite_nets

@ite_nets.register_estimator("always_four")
class AlwaysFour(ite_nets.Estimator):
    def __init__(self, broken=False, seed=0):
        self.broken, self.seed = broken, seed

    def fit_study(self, study):
        assert not self.broken, "out of order"

    def expected_outcomes(self, x):
        return np.tile([[0.0], [4.0]], (len(x), 1, 1))
"""


def test_a_users_estimator_joins_in_and_its_failure_ends_only_itself(command, tmp_path):
    (tmp_path / "mine.py").write_text(PLUGIN)
    words = ["train", "plugins=mine.py", "model=always_four,ols1", "data.realizations=1"]
    assert "scored but not saved" in command(*words, "out=sound", "trainer.all_metrics=true")
    within = scores("sound")["always_four"][0]
    assert within["att_error"]["mean"] < 0.1
    assert within["qini"]["mean"] == pytest.approx(0, abs=1e-9)
    assert "always_four failed" in command(*words, "model.broken=true", "out=broken")
    assert list(scores("broken")) == ["ols1"]
    assert metrics("broken")["failed"] == {"always_four": "AssertionError: out of order"}


def test_a_grid_goes_to_the_models_that_take_it(command):
    command("train", "model=knn,ols1", "grid.neighbors=[1,8]", "data.realizations=101", "out=run")
    assert ite_nets.load("run/models/knn/101.safetensors").best_.neighbors == 8
    assert type(ite_nets.load("run/models/ols1/101.safetensors")) is ite_nets.OLS1


def test_a_shared_penalty_reaches_only_the_methods_that_have_it(command):
    command("train", "model=ace,tarnet", "model.penalties.wasserstein=0.7", *QUICK, "out=run")
    ace, tarnet = (
        ite_nets.load(f"run/models/{name}/101.safetensors") for name in ("ace", "tarnet")
    )
    assert ace.candidates_[0].blueprint.penalties["wasserstein"] == {"weight": 0.7}
    assert tarnet.candidates_[0].blueprint.penalties == {}


def test_the_ablation_removes_what_it_names(command):
    command("train", "experiment=ace_ablation", *QUICK, "recipe.variants={only: {}}", "out=run")
    penalties = {
        path.parent.name: ite_nets.load(path).candidates_[0].blueprint.penalties
        for path in Path("run/ihdp/models").glob("*/101.safetensors")
    }
    assert list(penalties["no_balancing"]) == ["similarity_kl"]
    assert list(penalties["no_similarity"]) == ["wasserstein"]
    assert penalties["uniform_p"]["similarity_kl"]["uniform"]
    assert penalties["ace"].keys() == penalties["uniform_p"].keys()
    assert Path("run/figure.png").read_bytes().startswith(b"\x89PNG")


def test_a_sweep_makes_a_run_for_each_level(command):
    command("train", "experiment=ace_selection_bias", "model=ols2", *QUICK, "out=run")
    results = pd.read_csv("run/results.csv").query("part == 'out'")
    assert results.level.tolist() == [0.5, 0.75, 1.0]
    assert results["mean"].iloc[-1] == pytest.approx(
        scores("run/ihdp_1")["ols2"][1]["sqrt_pehe"]["mean"]
    )
    assert results["mean"].nunique() == 3
