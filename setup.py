"""Puts the zoo into the wheel. The rest of the package is described in pyproject.toml."""

import shutil
from pathlib import Path

from setuptools import setup
from setuptools.command.build_py import build_py

# No pictures: they would only make the wheel larger. MANIFEST.in lists the same files for an sdist.
SHIPPED = ("card.json", "checkpoint.json", "config.yaml", "weights.safetensors")


class BuildWithZoo(build_py):
    """models/ is outside the package, so it is copied to where parlzoo/runs/catalogue.py looks for it."""

    def run(self) -> None:
        super().run()
        if self.editable_mode:  # which reads models/ itself
            return
        zoo = Path(self.build_lib, "parlzoo", "_models")
        shutil.rmtree(zoo, ignore_errors=True)  # an earlier build may hold agents that have gone since
        for card in Path("models").glob("*/card.json"):
            (zoo / card.parent.name).mkdir(parents=True)
            for name in SHIPPED:
                shutil.copyfile(card.parent / name, zoo / card.parent.name / name)


setup(cmdclass={"build_py": BuildWithZoo})
