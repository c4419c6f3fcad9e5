"""Ten instances of the 2016 ACIC challenge (Dorie et al. 2019), as causallib ships them."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from ite_nets.data.downloads import Source, check_realizations, opened
from ite_nets.data.potential import reveal
from ite_nets.data.study import Benchmark

INSTANCES = 10
ROWS = 4802
TRAINING_ROWS = 4000
FOLDER = (
    "https://raw.githubusercontent.com/BiomedSciAI/causallib/"
    "803a4d34eaf09980258b498631d6af15017528dc/causallib/datasets/data/acic_challenge_2016"
)
CHECKSUMS = {
    "x.csv": "914d4d6c8dcea14f0268bb0c0558292746cbfbff7111c71434801e8ce48cdbdf",
    "zymu_1.csv": "c77c7ba8cefeb350983d9e3918c444004b290e32f53ce028028701387898e175",
    "zymu_2.csv": "faf5ad7c584d7c2dd6eed5120de8bb5de0a738b9fc343275d7d59a05efbf8ada",
    "zymu_3.csv": "394974df8181524c3a5f0166cae961adc7e1311bf05db2050c1668879bf8e130",
    "zymu_4.csv": "478153982835c31ca5442df3dba9020a9b8b04cad2f87d5a2beae56638cdd9e9",
    "zymu_5.csv": "96b9252370b5f72da72a643b81a3233337ff274f4abbe74837e152f969f9bb87",
    "zymu_6.csv": "73cac08e9444b336417ae99696f2156b96ee096fd195a1ec118fc315571c608e",
    "zymu_7.csv": "b456f0f230fdb6b503acf691ed4efaaf59806d7a23f6ac3f7b47a6b6588292c4",
    "zymu_8.csv": "3d1d6a5646efaba235f9ed0c41c80644050d88764a1728e9411e1000266560b4",
    "zymu_9.csv": "0c3d16e75faf07b8b63c991522270f481c1570f64ebc3c24671e9805612f933e",
    "zymu_10.csv": "81fe53b05fce5cf889a5884179dff485e67e9caeabc9fc1cb0da1da39c4dba3b",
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
    with opened(Source(f"{FOLDER}/{name}", CHECKSUMS[name]), root, "acic2016") as path:
        table = pd.read_csv(path, usecols=columns)
        if len(table) != ROWS or table.isna().any(axis=None):
            raise ValueError(f"it should hold {ROWS} rows without gaps")
        return table
