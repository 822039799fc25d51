"""PyTorch's conventions, for `-p pytest_quarantine.pytorch`.

This uses only the public hooks and settings, and never imports torch.
"""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Iterator
from typing import Any

import pytest

__all__: list[str] = []

_LIST = pytest.StashKey[str]()
_FLAGS = ("rocm", "asan", "slow", "inductor", "dynamo")
_TAGS = (*_FLAGS, "dynamo_wrapped", "xpu")
_DEVICES = "cpu|cuda|mps|xpu|hpu|xla|lazy|meta|mtia|npu|privateuse1"
_DTYPES = "uint8|int8|int16|int32|int64|float16|bfloat16|float32|float64|bool|complex64|complex128"
_DEVICE_CLASS = re.compile(rf"(.+?)(?:{_DEVICES.upper()})")
_TYPED_TEST = re.compile(rf"(.+?)(_(?:{_DEVICES}))?_(?:{_DTYPES})")
_CPYTHON_TESTS = re.compile(r"/v(\d[\d_]*)/")


@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    _take_list(early_config)


def _take_list(config: pytest.Config) -> None:
    """Read the variable before torch does: its own matcher would overrule ours."""
    if listed := os.environ.pop("DISABLED_TESTS_FILE", "").strip():
        config.add_cleanup(lambda: os.environ.update(DISABLED_TESTS_FILE=listed))
        config.stash[_LIST] = listed


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("quarantine_repro_env", "PYTORCH_TEST_WITH_*")
    _take_list(config)
    if listed := config.stash.get(_LIST, None):
        source = listed if "://" in listed else str(config.invocation_params.dir / listed)
        config.addinivalue_line("quarantine_sources", source)
    for issue in os.environ.get("REENABLED_ISSUES", "").replace(",", " ").split():
        config.addinivalue_line("quarantine_reenable", issue)
    if os.environ.get("PYTORCH_PRINT_REPRO_ON_FAILURE") == "0":
        config.option.quarantine_repro = False


def pytest_quarantine_platforms() -> set[str]:
    tags = {flag for flag in _FLAGS if os.environ.get(f"PYTORCH_TEST_WITH_{flag.upper()}") == "1"}
    if tags & {"inductor", "dynamo"}:
        tags |= {"dynamo", "dynamo_wrapped"}
    torch: Any = sys.modules.get("torch")
    if getattr(getattr(torch, "version", None), "hip", None):
        tags.add("rocm")
    if hasattr(torch, "xpu") and torch.xpu.is_available():
        tags.add("xpu")
    return tags


def pytest_quarantine_aliases(item: pytest.Item) -> Iterator[str]:
    cls = getattr(item, "cls", None)
    if cls is None:
        return
    classes = [cls.__name__]
    if device_class := _DEVICE_CLASS.fullmatch(cls.__name__):
        classes.append(device_class[1])
    names = [item.name]
    if typed := _TYPED_TEST.fullmatch(item.name):
        names.append(typed[1])
    yield from (f"{name} (__main__.{owner})" for owner in classes for name in names)
    # Dynamo's copies of CPython's tests repeat class names, so their files carry a prefix.
    if version := _CPYTHON_TESTS.search(item.path.as_posix()):
        yield f"CPython{version[1].replace('_', '')}-{item.path.stem}-{cls.__name__}.{item.name}"


def pytest_quarantine_repro_env(
    excinfo: pytest.ExceptionInfo[BaseException] | None,
) -> dict[str, object]:
    sample = getattr(excinfo.value, "_tracked_input", None) if excinfo else None
    return {"PYTORCH_OPINFO_SAMPLE_INPUT_INDEX": sample.index} if sample is not None else {}
