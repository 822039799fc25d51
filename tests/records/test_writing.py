"""A record's lines stay correct while a test has mocked the standard library."""

from datetime import datetime, timezone
from unittest import mock

import pytest

from pytest_quarantine.records import writing


@pytest.mark.parametrize("mocked", ["json.dumps", "datetime.datetime", "datetime.timezone"])
def test_a_line_is_unaffected_by_mocks(mocked):
    finished = datetime(2027, 1, 4, 17, 40, tzinfo=timezone.utc)
    with mock.patch(mocked):
        line = writing.end_line(1, finished)
    assert line == '{"kind": "end", "exit": 1, "finished": "2027-01-04T17:40:00Z"}\n'
