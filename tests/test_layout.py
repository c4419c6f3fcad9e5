"""The manual and the wheel list the packages that exist. `lint-imports` holds their layers."""

import re
import tomllib
from pathlib import Path

ROOT = Path(__file__).parents[1]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))


def test_the_wheel_lists_every_package():
    folders = (path.parent.relative_to(ROOT) for path in ROOT.glob("ite_nets/**/__init__.py"))
    packages = {".".join(folder.parts) for folder in folders}
    assert set(PROJECT["tool"]["setuptools"]["packages"]) == packages | {"ite_nets.configs"}


def test_the_architecture_page_has_the_layers_in_their_order():
    page = (ROOT / "docs/architecture.md").read_text(encoding="utf-8")
    listed = re.findall(r"^\| `(\w+)` \|", page.split("## Layout")[1].split("##")[0], re.MULTILINE)
    layers = PROJECT["tool"]["importlinter"]["contracts"][0]["layers"]
    assert listed == layers[: layers.index("data") + 1]
