"""Name the kinds of forge, and find out which forge's CI is running this process.

These are apart from `connection`, because most runs of a pull request need them and never connect.
"""

from __future__ import annotations

import os

from pytest_quarantine.core.values import StrEnum
from pytest_quarantine.system import environment


class Forge(StrEnum):
    """A kind of server that hosts repositories and their issues."""

    GITHUB = "github"
    GITLAB = "gitlab"
    GITEA = "gitea"


def running_ci() -> Forge | None:
    """Return the forge whose CI is running this process, if there is one."""
    system = environment.ci_system(os.environ)
    return next((forge for forge in Forge if forge == system), None)


def own_api(forge: Forge) -> str:
    """Return the API URL that the CI's variables give for this forge, or "" if they give none."""
    ci = running_ci()
    # Gitea Actions uses GitHub's variable, which therefore means Gitea only under that CI.
    if ci not in (forge, None) or (forge is Forge.GITEA and ci is None):
        return ""
    return os.environ.get("CI_API_V4_URL" if forge is Forge.GITLAB else "GITHUB_API_URL", "")
