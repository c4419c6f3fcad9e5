"""The packages are those of docs/architecture.md, and import only what stands below them."""

import re
import tomllib
from pathlib import Path

ROOT = Path(__file__).parents[1]
PAGE = (ROOT / "docs/architecture.md").read_text(encoding="utf-8")
ROWS = re.findall(r"^\| `(\w+)` \|[^|]*\|([^|]*)\|$", PAGE, re.MULTILINE)
ORDER = [package for package, _ in ROWS]


def test_the_page_and_the_wheel_list_every_package():
    folders = (path.parent.relative_to(ROOT) for path in ROOT.glob("ite_nets/*/**/__init__.py"))
    packages = {".".join(folder.parts) for folder in folders}
    inner = [f"{package}.{name}" for package, cell in ROWS for name in re.findall(r"`(\w+)`", cell)]
    assert {f"ite_nets.{name}" for name in ORDER + inner} == packages
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))
    assert packages <= set(project["tool"]["setuptools"]["packages"])


def test_imports_point_down():
    upward = {
        (path.name, other)
        for place, package in enumerate(ORDER)
        for path in (ROOT / "ite_nets" / package).rglob("*.py")
        for other in re.findall(r"(?:from|import) ite_nets\.(\w+)", path.read_text("utf-8"))
        if other in ORDER[:place]
    }
    assert upward == {("base.py", "serving")}
