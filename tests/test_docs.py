"""The guides' commands and the notebooks run as written."""

import json
import re
import shlex
import shutil
from pathlib import Path

import pandas as pd
import pytest

ROOT = Path(__file__).parents[1]


def blocks(page, language):
    text = (ROOT / page).read_text(encoding="utf-8")
    found = re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL)
    assert found
    return found


def execute(sources):
    names = {}
    for source in sources:
        exec(source, names)
    return names


@pytest.fixture(autouse=True)
def scratch_checkout(tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)


def true_effect(table):
    return 2 + 8 * (table.member == "yes") + 4 * (table.days_since_purchase <= 60)


def run_commands(page, command, *for_training):
    for block in blocks(page, "sh"):
        _, script, *words = shlex.split(block.replace("\\\n", ""))
        command(script.removesuffix(".py"), *words, *for_training * (script == "train.py"))


def run_notebook(name):
    cells = json.loads((ROOT / f"notebooks/{name}.ipynb").read_text())["cells"]
    sources = ["".join(cell["source"]) for cell in cells if cell["cell_type"] == "code"]
    return execute(source for source in sources if not source.startswith("%"))


@pytest.mark.slow
def test_the_guides_commands(command):
    run_commands("docs/your-own-data.md", command)
    truth = true_effect(pd.read_csv("examples/campaign_next.csv"))
    for run in ("next", "tuned"):
        assert pd.read_csv(f"runs/{run}/effects.csv").effect.corr(truth) > 0.8


@pytest.mark.filterwarnings("ignore::ite_nets.DataWarning")
@pytest.mark.slow
def test_the_guides_python():
    names = execute(blocks("docs/your-own-data.md", "python"))
    assert true_effect(names["upcoming"]).corr(pd.Series(names["effect"])) > 0.8
    assert names["by_membership"]["yes"].low > names["by_membership"]["no"].high


@pytest.mark.slow
def test_the_page_of_auto():
    names = execute(blocks("docs/auto.md", "python"))
    assert names["p_value"] < 0.001
    truth = names["X"][:, 1] > 0
    assert ((names["low"] <= truth) & (truth <= names["high"])).mean() > 0.8


@pytest.mark.slow
def test_the_page_of_structure():
    names = execute(blocks("docs/structure.md", "python"))
    assert names["found"].columns == names["model"].adjustment_.columns == ["age", "income"]


@pytest.mark.slow
def test_adding_a_method(command):
    [code], [config] = (blocks("docs/architecture.md", kind) for kind in ("python", "yaml"))
    Path("parts.py").write_text(code), Path("mine.yaml").write_text(config)
    words = ["data.realizations=101", "recipe.steps=100", "out=run"]
    command("train", "plugins=parts.py", "model=mine.yaml,constant_effect", *words)
    Path("mine.yaml").unlink()
    command("evaluate", "run=run", "out=again")
    first, again = (json.loads(Path(run, "metrics.json").read_text()) for run in ("run", "again"))
    assert first == again
    assert "weighted/sparsity" in first["models"]["mine"]["training"]["smooth"]


@pytest.mark.filterwarnings("ignore::ite_nets.DataWarning")
@pytest.mark.slow
def test_the_manual_of_decisions(command):
    run_commands("docs/decisions.md", command, "recipe.steps=100")
    assert (pd.read_csv("runs/send/effects.csv").recommended_arm == "email").sum() == 100
    names = execute(blocks("docs/decisions.md", "python"))
    assert true_effect(names["upcoming"])[names["send"] == "email"].mean() > 10


@pytest.mark.filterwarnings("ignore::ite_nets.DataWarning")
@pytest.mark.slow
def test_the_manual_of_new_rows():
    names = execute(blocks("docs/new-rows.md", "python"))
    new, gain = names["new"], names["tested"].gain
    sent = names["policy"].recommend(new) == "email"
    assert gain.low < (sent * (0.4 * true_effect(new) - 2)).mean() < gain.high


@pytest.mark.filterwarnings("ignore::ite_nets.DataWarning")
@pytest.mark.slow
def test_the_policy_notebook():
    names = run_notebook("table_to_policy")
    assert names["findings"].policy.targeting
    assert true_effect(names["upcoming"])[names["upcoming"].send == "email"].mean() > 10


@pytest.mark.filterwarnings("ignore::ite_nets.DataWarning")
@pytest.mark.slow
def test_the_finetuning_notebook():
    errors = run_notebook("finetuning")["errors"]
    assert errors["fine-tuned"] < errors["from nothing"]


@pytest.mark.slow
def test_the_notebook_that_adds_a_head():
    errors = run_notebook("adding_a_head")["errors"]
    assert errors["proportional"] < 0.2


@pytest.mark.slow
def test_the_ihdp_notebook(monkeypatch):
    monkeypatch.setenv("MPLBACKEND", "Agg")
    effects = run_notebook("ihdp")["effects"]
    assert effects.true.corr(effects.predicted) > 0.9


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(encoding="utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_links_lead_somewhere():
    for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]:
        links = re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)", page.read_text(encoding="utf-8"))
        for path, anchor in links:
            target = page.parent / path if path else page
            assert target.exists(), (page.name, path)
            assert not anchor or anchor in anchors(target), (page.name, path, anchor)


def test_pages_that_the_source_names_exist():
    for pattern in ("ite_nets/**/*.py", "configs/**/*.yaml", "notebooks/*.ipynb"):
        for source in ROOT.glob(pattern):
            for page in re.findall(r"docs/[\w-]+\.md", source.read_text(encoding="utf-8")):
                assert (ROOT / page).exists(), (source.name, page)
