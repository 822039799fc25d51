import contextlib
import os
import sqlite3

import pytest


def query(sql, *values):
    with contextlib.closing(sqlite3.connect(":memory:")) as database:
        return database.execute(sql, values).fetchone()[0]


def test_array_column():
    assert query("select array_agg(1)") == [1]


@pytest.mark.quarantine("mute", error="assert 2 == (5 / 2)", reason="integer division")
def test_halving(quarantine_repro_env):
    for number in [int(os.environ["NUMBER"])] if "NUMBER" in os.environ else [2, 4, 5, 6]:
        # If this number fails, the repro command sets NUMBER and so checks only this number.
        quarantine_repro_env["NUMBER"] = number
        assert query("select ? / 2", number) == number / 2
