"""The layout stays one that a reader can take in. import-linter holds the layers."""

import tomllib
from collections import Counter

from support.paths import LAYERS, ROOT

MOST_MODULES = 16
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())


def modules_by_folder(*tops):
    files = (path for top in tops for path in (ROOT / top).rglob("*.py"))
    return Counter(path.parent.relative_to(ROOT) for path in files)


def test_no_folder_has_too_many_modules():
    counts = modules_by_folder(*LAYERS, "tests")
    assert {folder: count for folder, count in counts.items() if count > MOST_MODULES} == {}


def test_the_wheel_lists_every_package():
    """An editable install finds a package that is not listed, so only a wheel would miss it."""
    found = [".".join(("apportion", *folder.parts)) for folder in modules_by_folder(*LAYERS)]
    assert sorted(PROJECT["tool"]["setuptools"]["packages"]) == sorted(found)
