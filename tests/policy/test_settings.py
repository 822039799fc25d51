"""The `[policy]` table is checked, and only runs of trunk count."""

import pytest

from pytest_quarantine.core.errors import InputError
from pytest_quarantine.policy import settings

from support.policy import RERUN, flaky_runs, steps


@pytest.mark.parametrize(
    "run_fields",
    [
        {"branch": "topic"},
        {"branch": None},
        {"event": "pull_request"},
        {"event": "issue_comment"},
        {"repository": "https://forge.test/fork/shop"},
    ],
)
def test_only_runs_of_trunk_count(run_fields):
    assert steps(flaky_runs(**run_fields), repository="acme/shop") == []


def test_a_repository_matches_in_any_form_of_its_url():
    runs = flaky_runs(repository="git@forge.test:Acme/Shop.git", branch="master")
    assert steps(runs, repository="https://forge.test/acme/shop") == [("open", RERUN)]


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ({"min_flake": 2}, 'did you mean "min_flakes"'),
        ({"min_flakes": 0}, "a whole number from 1"),
        ({"min_flakes": True}, "a whole number"),
        ({"min_rate": 5}, "a share from 0 to below 1"),
        ({"rerun_delay": 601}, "a whole number from 1 to 600"),
        ({"branches": []}, "a list of names"),
        (3, "must be a table"),
    ],
)
def test_a_bad_policy_is_refused(table, message):
    with pytest.raises(InputError, match=message):
        settings.parse_policy(table)
