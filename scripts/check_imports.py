"""Import every module. CI runs this on Python 3.12, which evaluates annotations at once."""

import importlib
import pkgutil
import sys

from . import run_all

if __name__ == "__main__":
    for package_name in ("ner_demo", "scripts.benchmark"):
        package = importlib.import_module(package_name)
        for module in pkgutil.walk_packages(package.__path__, f"{package_name}."):
            importlib.import_module(module.name)
    sys.exit(run_all.main())
