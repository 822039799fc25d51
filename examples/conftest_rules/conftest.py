import sqlite3

from pytest_quarantine import Rule


def pytest_quarantine_platforms(config):
    return [f"sqlite{sqlite3.sqlite_version_info[0]}"]


def pytest_quarantine_rules(config):
    return [
        Rule(
            "test_queries.py::test_array_column",
            action="xfail",
            platforms=["sqlite3"],
            error="OperationalError: no such function",
        )
    ]
