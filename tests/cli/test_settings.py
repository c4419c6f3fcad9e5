"""The typed config, against the `config.yaml` that earlier releases wrote."""

import tarfile
from dataclasses import replace
from pathlib import Path

import yaml

from ite_nets.config import to_yaml
from ite_nets.experiments.folder import RunFolder
from ite_nets.experiments.settings import (
    PolicyConfig,
    RunConfig,
    evaluate_config,
    parse_words,
    train_config,
)

TESTS = Path(__file__).parents[1]
TABLE = "data.path=t.csv data.treatment=t data.outcome=y data.features=all"


def words(text):
    return parse_words(text.split())


def test_a_stored_config_is_written_back_with_only_the_new_keys_added():
    with tarfile.open(TESTS / "format_2/every_kind.tar.xz") as tar:
        stored = yaml.safe_load(tar.extractfile("run/config.yaml"))
    del stored["run_format"]
    written = RunConfig.from_dict(stored).to_dict()
    assert list(written) == list(stored)
    added = "strata", "counts", "recode", "compare"
    assert [written["data"].pop(key) for key in added] == [None] * 4
    assert written == stored


def test_the_first_format_gets_the_defaults_of_what_it_lacks():
    config = RunFolder(TESTS / "format_1/run").run_config()
    assert (config.trainer.devices, config.trainer.ray) == (1, None)
    assert (config.adjust, config.policy) == (None, PolicyConfig())
    assert config.data.options["realizations"] == "101"


def test_a_config_survives_its_file():
    given = "model=ace,knn knn.neighbors=3 recipe.steps=5 policy.better=lower policy.cost=[a:1]"
    trained = train_config(words(f"{TABLE} {given} trainer.log_rows=true"))
    tuned = replace(train_config(words(f"{TABLE} init=run model=ace")), source_checksum="abc")
    for config in (trained, tuned):
        assert RunConfig.from_dict(yaml.safe_load(to_yaml(config.to_dict()))) == config
    assert trained.to_dict()["policy"] == {"better": "lower", "cost": "[a:1]"}
    assert tuned.to_dict()["models"] == {"ace": {}}


def test_a_new_file_inherits_roles_and_the_policy_but_no_propensity():
    given = "data.id=ref data.propensity=0.5 policy.better=higher policy.cost=2"
    trained = train_config(words(f"{TABLE} {given}"))
    config = evaluate_config(words("data.path=new.csv policy.cost= policy.budget=9"), trained)
    assert (config.data.options["id"], config.data.options["propensity"]) == ("ref", None)
    assert config.policy == PolicyConfig(better="higher", budget="9")
