import os
import sys

import numpy as np
import pytest

from ite_nets import InputError
from ite_nets.data.encoding.schema import prepare
from ite_nets.training import stacks
from ite_nets.training.session import Session
from ite_nets.training.workers import run_jobs

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="workers are forked")


def test_workers_give_the_fit_and_the_curves_of_one_process(simulate, quick, monkeypatch):
    problem = simulate()
    sample = prepare(problem.X, treatment=problem.t, outcome=problem.y)

    def fit(workers):
        monkeypatch.setattr(stacks, "available_workers", lambda device: workers)
        model, points = quick("ace", steps=300), []
        model.fit_samples([model], [sample], Session(on_scalar=lambda *p: points.append(p)))
        return model.predict(problem.X), [p[2:] for p in points if p[1] == "held_out/factual"]

    (effects, curve), (forked_effects, forked_curve) = fit(1), fit(2)
    np.testing.assert_allclose(forked_effects, effects, atol=0.02)
    np.testing.assert_allclose(forked_curve, curve, rtol=0.02)
    assert [step for _, step in curve] == [0, 100, 200, 300]


def test_jobs_run_in_other_processes():
    seen = []
    run_jobs([lambda send: send(os.getpid())] * 3, 2, seen.append)
    assert len(set(seen) - {os.getpid()}) == 3


def test_an_error_or_a_death_reaches_the_caller():
    def fail(send):
        raise InputError("mend this")

    with pytest.raises(InputError, match="mend this"):
        run_jobs([fail, fail], 2, print)
    with pytest.raises(RuntimeError, match="code 9"):
        run_jobs([lambda send: os._exit(9)] * 2, 2, print)
