"""Whatever takes a column's role agrees with the one table of roles."""

import inspect

import numpy as np
import pandas as pd
import pytest

import ite_nets
from ite_nets.data.encoding.schema import prepare
from ite_nets.data.roles import KEYWORDS, REQUIRED, ROLES

RNG = np.random.default_rng(0)
TABLE = pd.DataFrame({"x": RNG.normal(size=80), "t": np.arange(80) % 2, "y": RNG.normal(size=80)})


def keywords_of(function):
    parameters = inspect.signature(function).parameters.values()
    return {each.name: each for each in parameters if each.kind == each.KEYWORD_ONLY}


def test_fit_names_every_keyword():
    found = keywords_of(ite_nets.Estimator.fit)
    assert found.keys() == set(KEYWORDS)
    assert [name for name, each in found.items() if each.default is each.empty] == REQUIRED
    assert keywords_of(ite_nets.TriggerTree.fit).keys() - set(KEYWORDS) == {"dose"}


def test_fit_passes_every_keyword_on(monkeypatch):
    def stop(X, **keywords):
        raise LookupError(keywords)

    monkeypatch.setattr("ite_nets.estimator.prepare", stop)
    given = {name: name for name in KEYWORDS}
    with pytest.raises(LookupError) as raised:
        ite_nets.create("ols2").fit(TABLE, **given)
    assert raised.value.args == (given,)


def test_a_mistyped_keyword_is_refused():
    with pytest.raises(TypeError, match=r"'wieghts'.*weights"):
        prepare(TABLE, treatment="t", outcome="y", wieghts="x")


@pytest.mark.parametrize("role", [name for name in ROLES if name not in REQUIRED])
def test_a_column_with_a_role_is_not_adjusted_for(role):
    found = ite_nets.find_adjustment_set(
        TABLE.assign(other=1), graph="x -> t; x -> y; t -> y", **{role: "other"}
    )
    assert found.roles == {"x": "confounder"}
