"""What is true of this process. Much is noted at the start, since a test may change it."""

from __future__ import annotations

import datetime
import os
import platform
import sys
from pathlib import Path
from typing import Any

import pytest

from pytest_quarantine.core import platforms
from pytest_quarantine.core.settings import Settings
from pytest_quarantine.sources.paths import relative


class Facts:
    def __init__(self, config: pytest.Config, settings: Settings) -> None:
        self._rootdir = config.rootpath
        self.started = datetime.datetime.now(datetime.timezone.utc)
        self.environ = dict(os.environ)
        python = (sys.implementation.name, "py{}.{}".format(*sys.version_info))
        built_in = platforms.built_in(
            (platform.system(), platform.machine(), *python), self.environ
        )
        # Those that depend on no variable or hook; and all, as last judged.
        self.fixed_tags = self.tags = frozenset(built_in.union(settings.platforms))
        # Those that have been collected, in order. An import alone can disturb a test.
        self.files: dict[Path, None] = {}

    def for_record(self, with_packages: bool) -> dict[str, Any]:
        facts: dict[str, Any] = {"tags": sorted(self.tags)}
        if seed := self.environ.get("PYTHONHASHSEED"):
            facts["hash_seed"] = seed
        if self.files:
            facts["files"] = [relative(path, self._rootdir) for path in self.files]
        if with_packages:
            from pytest_quarantine.history import installed

            facts["packages"] = installed.packages()
        return facts
