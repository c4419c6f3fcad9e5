"""Ten instances of the 2016 ACIC challenge (Dorie et al. 2019), as causallib ships them."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from ite_nets.data.downloads import Download, check_realizations, opened
from ite_nets.data.study import Benchmark, reveal

INSTANCES = 10
ROWS = 4802
TRAINING_ROWS = 4000
FOLDER = (
    "https://raw.githubusercontent.com/BiomedSciAI/causallib/"
    "803a4d34eaf09980258b498631d6af15017528dc/causallib/datasets/data/acic_challenge_2016"
)
CHECKSUMS = {
    "x.csv": "0d6387ad45d23e54b11cbf967248fb68ad5e578db80d193208b8b4c98b1ed0c1",
    "zymu_1.csv": "002fad96bb55d54edec08a0af46ef4f8ad69e0cfe6294ab48f351f22976a6e76",
    "zymu_2.csv": "bc3a03bb461bb1629add09c01dfc77053cf36e8faf8e48a7645b35ddb4005d1c",
    "zymu_3.csv": "8090562d3fcf5a3b02ff5493592a2880b95b106e1c12e2c3a6e6c28ae8468ff6",
    "zymu_4.csv": "61b405c545a451b7e2ce31614150834f94aa4b27069e2755876ed6e11cfee5fd",
    "zymu_5.csv": "e350ac76d0b8e83f45f7f04a4b76b9a32a0d53098452075617e61ce62ad0463a",
    "zymu_6.csv": "a059950f0b51056660364eca14524a3d3254f93c608d8a1df9240c2c4179a7b5",
    "zymu_7.csv": "ac102c3f34680ff901c30fb95985297eea0f20efaf02108f287ceec60b6a2a1f",
    "zymu_8.csv": "bbcde6ad666640adcd39fd50cab00865d22b5c463ce9db6d0940d8eccd5afcf3",
    "zymu_9.csv": "02663b776fa87cd3d91ee7871e98c1b4d63579957b12ef9bb1ecf367b7afc366",
    "zymu_10.csv": "c8ee8ca537ef4315a0ee5753bd01d792a1b3cdacb1fd69e1288b2bb89944d1b7",
}


def load(root: str | None, realizations: Sequence[int], seed: int) -> Benchmark:
    """The split is fixed, so `seed` has no effect."""
    check_realizations(realizations, INSTANCES, "acic2016")
    features = _read("x.csv", root, [f"x_{number}" for number in range(1, 59)])
    is_test = np.arange(ROWS) >= TRAINING_ROWS
    repeats = []
    for number in realizations:
        table = _read(f"zymu_{number}.csv", root, ["z", "y0", "y1", "mu0", "mu1"])
        treatment, outcomes = table["z"].to_numpy(np.int64), table[["y0", "y1"]].to_numpy()
        effect = (table["mu1"] - table["mu0"]).to_numpy()
        repeats.append(reveal(number, features, treatment, outcomes, effect, is_test))
    return Benchmark("ACIC 2016, the first 4,000 rows to train and the last 802 to test", repeats)


def _read(name: str, root: str | None, columns: list[str]) -> pd.DataFrame:
    with opened(Download(f"{FOLDER}/{name}", CHECKSUMS[name]), root, "acic2016") as path:
        table = pd.read_csv(path, usecols=columns)
        if len(table) != ROWS or table.isna().any(axis=None):
            raise ValueError(f"it should hold {ROWS} rows without gaps")
        return table
