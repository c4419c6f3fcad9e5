"""Downloads and loaders, on synthetic files and a loopback server."""

import hashlib
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import numpy as np
import pandas as pd
import pytest

from ite_nets.data import acic, jobs, twins
from ite_nets.data.downloads import CACHE_VARIABLE, Download, opened
from ite_nets.errors import InputError


@pytest.fixture
def address(tmp_path, monkeypatch):
    """Serves `tmp_path`, and caches in its `cache` folder."""
    monkeypatch.setenv(CACHE_VARIABLE, str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path)
    with HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def read(source):
    with opened(source, None, "demo") as path:
        return path.read_bytes()


def test_a_file_is_downloaded_once(address, tmp_path):
    (tmp_path / "a.csv").write_bytes(b"1,2")
    source = Download(f"{address}/a.csv", hashlib.sha256(b"1,2").hexdigest())
    assert read(source) == b"1,2"
    (tmp_path / "a.csv").unlink()
    assert read(source) == b"1,2"


def test_a_wrong_checksum_leaves_nothing_in_the_cache(address, tmp_path):
    (tmp_path / "a.csv").write_bytes(b"1,2")
    with pytest.raises(InputError, match="checksum is wrong"):
        read(Download(f"{address}/a.csv", "0" * 64))
    assert not list((tmp_path / "cache" / "demo").iterdir())


def test_a_failed_download_says_which_file_to_put_where(address, tmp_path):
    source, folder = Download(f"{address}/a.csv", None), tmp_path / "cache" / "demo"
    with pytest.raises(InputError) as caught:
        read(source)
    assert f"{source.url} and put it in {folder}" in str(caught.value)
    (folder / "a.csv").write_bytes(b"by hand")
    assert read(source) == b"by hand"


def write_jobs(path, rows, randomized):
    flags = np.random.default_rng(0).integers(0, 2, (2, rows, 10))
    experiment = np.tile(np.arange(rows)[:, None] < randomized, 10)
    x = np.broadcast_to(np.arange(10.0), (rows, 17, 10))
    np.savez(path, x=x, t=flags[0], yf=flags[1], e=experiment)
    return flags


def test_jobs_gives_the_named_split_and_checks_its_files(tmp_path):
    with pytest.raises(InputError, match=r"train\.npz is missing"):
        jobs.load(str(tmp_path), [3], 0)
    treatment, outcome = write_jobs(tmp_path / jobs.TRAIN.name, 2570, 578)
    write_jobs(tmp_path / jobs.TEST.name, 642, 144)
    (repeat,) = jobs.load(str(tmp_path), [3], 0).repeats
    assert (repeat.train.features == 2).all(axis=None)
    assert np.array_equal(repeat.train.treatment, treatment[:, 2])
    assert np.array_equal(repeat.train.outcome, outcome[:, 2])
    assert repeat.test.truth.randomized.sum() == 144
    with pytest.raises(InputError, match="1 to 10"):
        jobs.load(str(tmp_path), [11], 0)
    for damage in (lambda path: write_jobs(path, 600, 144), lambda path: path.write_text("<html>")):
        damage(tmp_path / jobs.TEST.name)
        with pytest.raises(InputError, match="is not the jobs file"):
            jobs.load(str(tmp_path), [3], 0)


def test_twins_hides_one_twin_of_each_complete_pair(tmp_path):
    pair, heavier = np.divmod(np.arange(4002), 2)
    table = pd.DataFrame({"gestat10": pair % 10 + 1.0, "infant_id": np.arange(4002), "wt": 1000})
    table = table.assign(data_year=89 + pair % 3, treatment=heavier, outcome=1 - heavier)
    table.loc[1, "gestat10"] = np.nan
    table.to_csv(tmp_path / "twins.zip", index=False)
    first, second = twins.load(str(tmp_path), [1, 2], 0).repeats
    assert first.train.features.shape == (1800, 2)
    assert len(first.test.outcome) == 200
    assert (first.train.truth.effect == -1).all()
    assert np.array_equal(first.train.outcome, 1 - first.train.treatment)
    assert first.train.treatment.mean() == pytest.approx(0.5, abs=0.05)
    assert not np.array_equal(first.train.treatment, second.train.treatment)
    biased = twins.load(str(tmp_path), [1], 0, gestation_bias=5).repeats[0].train
    assert biased.features.equals(first.train.features)
    shares = pd.Series(biased.treatment).groupby(biased.features["gestat10"]).mean()
    assert shares[[1, 10]].tolist() == pytest.approx([0.73, 0.99], abs=0.08)


def test_acic_downloads_the_files_that_its_checksums_name(address, tmp_path, monkeypatch):
    columns = [f"x_{number}" for number in range(1, 59)]
    outcomes = {"z": np.arange(4802) % 2, "y0": 10, "y1": 20, "mu0": 1, "mu1": 4}
    tables = {"x.csv": pd.DataFrame(0, range(4802), columns), "zymu_1.csv": pd.DataFrame(outcomes)}
    monkeypatch.setattr(acic, "FOLDER", address)
    for name, table in tables.items():
        content = table.to_csv(index=False, lineterminator="\n").encode()
        (tmp_path / name).write_bytes(content)
        monkeypatch.setitem(acic.CHECKSUMS, name, hashlib.sha256(content).hexdigest())
    (repeat,) = acic.load(None, [1], 0).repeats
    assert (repeat.test.truth.effect == 3).all()
    assert {path.name for path in (tmp_path / "cache" / "acic2016").iterdir()} == set(tables)


def test_acic_scores_against_noiseless_means(tmp_path):
    columns = [f"x_{number}" for number in range(1, 59)]
    pd.DataFrame("A", range(4802), columns).to_csv(tmp_path / "x.csv", index=False)
    outcomes = pd.DataFrame({"z": np.arange(4802) % 2, "y0": 10, "y1": 20, "mu0": 1, "mu1": 4})
    outcomes.to_csv(tmp_path / "zymu_2.csv", index=False)
    (repeat,) = acic.load(str(tmp_path), [2], 0).repeats
    assert (len(repeat.train.features), len(repeat.test.features)) == (4000, 802)
    assert np.array_equal(repeat.test.outcome, 10 + 10 * repeat.test.treatment)
    assert (repeat.test.truth.effect == 3).all()
