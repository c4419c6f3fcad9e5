import numpy as np
import pytest

from ite_nets import InputError
from ite_nets.data import ihdp

# From ihdp_npci_1-100: the factual outcome's mean, SD and maximum, and the effect's mean and SD.
PUBLISHED = {
    1: [3.15954, 2.1785, 11.26823, 4.01607, 0.85916],
    2: [5.02125, 2.0866, 10.91363, 4.05084, 0.82068],
    9: [40.48645, 25.15183, 255.04435, 10.46604, 27.36069],
    10: [20.8339, 8.66699, 67.51482, 4.586, 8.88391],
    57: [3.82714, 2.21841, 10.11453, 4.08542, 0.72865],
    100: [10.17764, 3.08765, 22.38227, 4.03166, 2.45891],
}


@pytest.mark.parametrize(("number", "expected"), PUBLISHED.items())
def test_outcomes_match_the_published_files(number, expected):
    means, outcomes = ihdp.simulate(number)
    factual = outcomes[np.arange(747), ihdp.covariates()[1]]
    effect = means[:, 1] - means[:, 0]
    measured = [factual.mean(), factual.std(), factual.max(), effect.mean(), effect.std()]
    assert measured == pytest.approx(expected, abs=2e-5)


@pytest.mark.parametrize("number", [1, 500, 501, 1000])
def test_the_effect_on_the_treated_is_four(number):
    means, treatment = ihdp.simulate(number)[0], ihdp.covariates()[1]
    assert treatment.sum() == 139
    assert np.diff(means)[treatment == 1].mean() == pytest.approx(4)


def test_the_split_follows_the_seed_and_the_realization_alone():
    among_others = ihdp.load(None, [1, 2], 0)
    [alone], [reseeded] = (ihdp.load(None, [2], seed).repeats for seed in (0, 1))
    assert "not the published split" in among_others.description
    assert (len(alone.train.outcome), len(alone.test.outcome)) == (672, 75)
    assert not set(alone.train.outcome) & set(alone.test.outcome)
    np.testing.assert_array_equal(alone.test.outcome, among_others.repeats[1].test.outcome)
    assert set(alone.test.outcome) != set(reseeded.test.outcome)


def test_published_files_are_read_with_their_own_split(tmp_path):
    rng = np.random.default_rng(0)
    for part, rows in (("train", 30), ("test", 10)):
        arrays = {key: rng.normal(size=(rows, 3)) for key in ("yf", "mu0", "mu1")}
        arrays |= {"x": rng.normal(size=(rows, 25, 3)), "t": rng.integers(2, size=(rows, 3))}
        np.savez(tmp_path / f"ihdp_npci_1-100.{part}.npz", **arrays)
    test = ihdp.load(str(tmp_path), [2], 0).repeats[0].test
    np.testing.assert_array_equal(test.truth.effect, (arrays["mu1"] - arrays["mu0"])[:, 1])
    np.testing.assert_array_equal(test.features, arrays["x"][..., 1])
    with pytest.raises(InputError, match="within 1-3"):
        ihdp.load(str(tmp_path), [4], 0)
    (tmp_path / "ihdp_npci_1-100.test.npz").write_text("<html>")
    with pytest.raises(InputError, match="not an IHDP file"):
        ihdp.load(str(tmp_path), [1], 0)


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(InputError, match=r"ihdp_npci_1-100\.train\.npz is missing"):
        ihdp.load(str(tmp_path), [1], 0)


def test_selection_bias_separates_the_arms():
    def gap(bias):
        train = ihdp.load(None, [1], 0, selection_bias=bias).repeats[0].train
        assert len(train.outcome) == len(train.truth.effect) == 400
        return np.linalg.norm(train.features.groupby(train.treatment).mean().diff().iloc[1])

    assert gap(1.0) > 1.5 * gap(0.0)
