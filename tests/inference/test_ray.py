"""Runs the Ray tests in a network namespace, so that Ray can reach nothing but loopback."""

import shutil
import subprocess
import sys
import unittest

from scripts.check_install import LOOPBACK_ONLY
from tests.support import ROOT, build_environment, needs_modules


def can_isolate():
    return (
        shutil.which("unshare")
        and not subprocess.run([*LOOPBACK_ONLY, "true"], capture_output=True).returncode
    )


@needs_modules("ray", "yaml", "openai")
class Isolated(unittest.TestCase):
    def test_the_cluster(self):
        if not can_isolate():
            self.skipTest("needs a network namespace")
        tests = [sys.executable, "-m", "unittest", "tests.inference.ray_cluster"]
        done = subprocess.run(
            [*LOOPBACK_ONLY, *tests],
            cwd=ROOT,
            env=build_environment(),
            capture_output=True,
            timeout=900,
        )
        self.assertEqual(done.returncode, 0, done.stderr.decode())
        self.assertNotIn(b"skipped", done.stderr)
