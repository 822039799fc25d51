"""Parse `[PLATFORM=]LOCATION`, which is how users name a source.

The plugin's options, the commands and `loading` all use `Location`, so they agree on what is a
path, a URL or a tracker, and on how to print one without its credentials.
"""

from __future__ import annotations

import re
from pathlib import Path
from typing import NamedTuple

from pytest_quarantine.core import conditions
from pytest_quarantine.core.text import without_credentials
from pytest_quarantine.system.files import absolute, relative

_PLATFORM_PREFIX = r"(?s)([\w.+-]+)=(.*)"
_TRACKER_SCHEMES = ("github:", "gitlab:", "gitea:")


class Location(NamedTuple):
    """The place of one source, and the platform to which its rules are limited."""

    # This is a path, a URL, or a tracker such as `github:OWNER/REPO`.
    where: str
    # The platform is empty if the source was written without a prefix.
    platform: str = ""

    @classmethod
    def parse(cls, text: str) -> Location:
        prefixed = re.match(_PLATFORM_PREFIX, text) if "=" in text else None
        if prefixed is None:
            return cls(text)
        platform, where = prefixed.groups()
        return cls(where.strip(), conditions.parse_platform(platform))

    def __str__(self) -> str:
        return f"{self.platform}={self.where}" if self.platform else self.where

    @property
    def is_tracker(self) -> bool:
        return self.where.lower().startswith(_TRACKER_SCHEMES)

    @property
    def is_remote(self) -> bool:
        return self.is_tracker or self.where.lower().startswith(("http://", "https://"))

    def anchored(self, folder: Path) -> Location:
        """Make a relative path absolute, starting at `folder`. A URL or a tracker is unchanged."""
        if "://" in self.where or self.is_tracker or not self.where:
            return self
        return self._replace(where=absolute(self.where, folder))

    def shown(self, start: Path) -> str:
        """Return a name for the source that is safe to print and to record.

        A URL loses its credentials and its query. A tracker keeps only the `label` of its query.
        A path is shown relative to `start`.
        """
        if self.is_tracker:
            label = re.search(r"[?&](label=[^&?]*)", self.where)
            name = without_credentials(self.where.partition("?")[0])
            return f"{name}?{label[1]}" if label else name
        if "://" in self.where:
            return without_credentials(self.where.replace(" ", "%20"))
        return relative(Path(self.where), start)
