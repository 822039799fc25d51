"""`[PLATFORM=]LOCATION`: what users write to name a source."""

from __future__ import annotations

import re
from pathlib import Path
from typing import NamedTuple

from pytest_quarantine.core import conditions
from pytest_quarantine.core.text import without_credentials
from pytest_quarantine.system.files import absolute, relative

_PREFIX = r"(?s)([\w.+-]+)=(.*)"
_TRACKERS = ("github:", "gitlab:", "gitea:")


class Location(NamedTuple):
    where: str
    platform: str = ""

    @classmethod
    def parse(cls, text: str) -> Location:
        prefixed = re.match(_PREFIX, text) if "=" in text else None
        if prefixed is None:
            return cls(text)
        return cls(prefixed[2].strip(), conditions.parse_platform(prefixed[1]))

    def __str__(self) -> str:
        return f"{self.platform}={self.where}" if self.platform else self.where

    @property
    def is_tracker(self) -> bool:
        return self.where.lower().startswith(_TRACKERS)

    @property
    def is_remote(self) -> bool:
        return self.is_tracker or self.where.lower().startswith(("http://", "https://"))

    def anchored(self, folder: Path) -> Location:
        """Return the location with a relative path taken from `folder`."""
        if "://" in self.where or self.is_tracker or not self.where:
            return self
        return self._replace(where=absolute(self.where, folder))

    def shown(self, start: Path) -> str:
        """Return the location as it may be printed and recorded."""
        if self.is_tracker:
            label = re.search(r"[?&](label=[^&?]*)", self.where)
            name = without_credentials(self.where.partition("?")[0])
            return f"{name}?{label[1]}" if label else name
        if "://" in self.where:
            return without_credentials(self.where.replace(" ", "%20"))
        return relative(Path(self.where), start)
