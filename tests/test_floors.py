"""The floors that the package states are those that CI tests."""

import tomllib
from pathlib import Path

from packaging.requirements import Requirement
from packaging.version import Version

ROOT = Path(__file__).resolve().parents[1]


def test_the_lowest_stack_pins_each_floor():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    extras = project["optional-dependencies"]
    stated = [*project["dependencies"], *extras["excel"], *extras["plot"], *extras["serve"]]
    pins = dict(line.split("==") for line in (ROOT / ".ci/lowest.txt").read_text().splitlines()[1:])
    for each in map(Requirement, stated):
        if each.marker is None or each.marker.evaluate({"sys_platform": "linux"}):
            (floor,) = each.specifier
            assert Version(pins[each.name]) == Version(floor.version), each.name
