"""The lower bound of each published dependency is the version that CI tests."""

import re
import tomllib
import unittest

from tests.support import ROOT


class VersionRangeTests(unittest.TestCase):
    def test_each_lower_bound_is_the_tested_version(self):
        project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))
        constraints = project["tool"]["uv"]["constraint-dependencies"]
        tested_versions = dict(constraint.split("==") for constraint in constraints)
        for requirements in project["project"]["optional-dependencies"].values():
            for requirement in requirements:
                name = re.match(r"[\w-]+", requirement)[0]
                if name != "ner-demo":
                    lower_bounds = re.findall(r">=([\d.]+)", requirement)
                    self.assertEqual(lower_bounds, [tested_versions[name]], requirement)
