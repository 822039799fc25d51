"""A conftest that freezes the clock must not change the plugin's idea of the time."""

from datetime import datetime, timezone

import pytest

FREEZERS = {
    "freezegun": "import freezegun; freezegun.freeze_time('{date}').start()",
    "time-machine": "import time_machine; time_machine.travel('{date}', tick=False).start()",
}


def utc_now():
    return f"{datetime.now(timezone.utc):%Y-%m-%dT%H:%M:%SZ}"


@pytest.mark.parametrize("date", ["2001-01-01", "2201-01-01"])
@pytest.mark.parametrize("freezer", FREEZERS)
def test_rules_expire_and_records_are_dated_by_the_real_clock(project, freezer, date):
    project.write("conftest.py", FREEZERS[freezer].format(date=date))
    project.tests("def test_expired(): assert False\ndef test_current(): assert False")
    project.rules(
        {"test": "test_expired", "action": "mute", "expires": "2020-01-01"},
        {"test": "test_current", "action": "mute", "expires": "2200-01-01"},
    )
    before = utc_now()
    run = project.run()
    assert run.verdicts == {"test_expired": "failed", "test_current": "muted"}
    assert before <= run.record[0]["started"] <= run.record[-1]["finished"] <= utc_now()


def test_a_frozen_clock_does_not_keep_a_cached_list_fresh(project, server):
    project.write("conftest.py", FREEZERS["freezegun"].format(date="2001-01-01"))
    project.ini("quarantine_cache_ttl = 0.01")
    project.tests("def test_it(): assert False")
    exit_codes = []
    for text in ("test_it\n", "test_other\n"):
        server.serve(text)
        exit_codes.append(project.run(f"--quarantine={server.url}").exit)
    assert exit_codes == [0, 1]
