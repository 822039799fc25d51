"""Reports and warnings as JSON, on their way from a child process to its parent."""

from __future__ import annotations

import builtins
import warnings
from typing import Any

import pytest

from pytest_quarantine.plugin.compat import pytest_internals

# The events that a child sends, beside those of `process.watch`.
COLLECT_REPORT = "collect-report"
COLLECTED = "collected"
REPORTS = "reports"
WARNING = "warning"
STOPPED = "stopped"
FINISHED = "finished"


def pack_report(config: pytest.Config, report: Any) -> dict[str, Any]:
    if type(report) is pytest.TestReport and report.passed:
        # Nearly all are, and no plugin has anything to add to their packing.
        return pytest_internals.report_fields(report)
    data: dict[str, Any] = config.hook.pytest_report_to_serializable(config=config, report=report)
    return data


def unpack_report(config: pytest.Config, data: dict[str, Any]) -> Any:
    # JSON has turned tuples into lists, and pytest tells a skip by its tuple.
    for key in ("longrepr", "location"):
        if isinstance(data.get(key), list):
            data[key] = tuple(data[key])
    for key in ("sections", "user_properties"):
        if data.get(key):
            data[key] = [tuple(pair) for pair in data[key]]
    if "$report_type" not in data and "_report_type" not in data:
        return pytest.TestReport(**data)
    labels = data.get("_subtest.context", {}).get("kwargs")
    report = config.hook.pytest_report_from_serializable(config=config, data=data)
    if labels:
        # pytest would show the repr of each repr.
        object.__setattr__(report.context, "kwargs", labels)
    return report


def pack_warning(warning: warnings.WarningMessage) -> list[Any]:
    category = warning.category
    names = [category.__module__, category.__name__]
    return [str(warning.message), *names, warning.filename, warning.lineno]


def unpack_warning(data: list[Any]) -> warnings.WarningMessage:
    text, module, name, filename, line = data
    # A stand-in of the same name: importing the real class could be what crashes.
    category: Any = getattr(builtins, name, None) if module == "builtins" else None
    category = category or type(name, (Warning,), {"__module__": module})
    return warnings.WarningMessage(category(text), category, filename, line)
