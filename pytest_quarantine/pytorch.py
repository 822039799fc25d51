"""An optional plugin that adds PyTorch's tags, test names and environment variables.

Users load it with `-p pytest_quarantine.pytorch`, and docs/moving.md describes it for them. It
uses only the main plugin's public hooks and settings, so it also serves as an example of how to
adapt pytest-quarantine to a project. It never imports torch.
"""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Iterator
from typing import Any

import pytest

__all__: list[str] = []

# This key holds the path or URL that was in DISABLED_TESTS_FILE.
_DISABLED_TESTS_SOURCE = pytest.StashKey[str]()
# PYTORCH_TEST_WITH_<NAME>=1 turns on the tag of that name.
_TAGS_FROM_VARIABLES = ("rocm", "asan", "slow", "inductor", "dynamo")
# The `check` command reads this list of every tag that we may set, so as not to call them typos.
_TAGS = (*_TAGS_FROM_VARIABLES, "dynamo_wrapped", "xpu")
_DEVICES = "cpu|cuda|mps|xpu|hpu|xla|lazy|meta|mtia|npu|privateuse1"
_DTYPES = "uint8|int8|int16|int32|int64|float16|bfloat16|float32|float64|bool|complex64|complex128"
# PyTorch generates `TestOpsCPU.test_add_cpu_float32` from the generic `TestOps.test_add`.
_DEVICE_CLASS = re.compile(rf"(?P<generic>.+?)(?:{_DEVICES.upper()})")
_TYPED_TEST = re.compile(rf"(?P<generic>.+?)(?:_(?:{_DEVICES}))?_(?:{_DTYPES})")
# Dynamo keeps its copies of CPython's tests in folders such as `v3_13/`.
_CPYTHON_FOLDER = re.compile(r"/v(?P<version>\d[\d_]*)/")


@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    # A conftest may import torch, so the variable must be gone before conftests are loaded.
    _hide_disabled_tests_variable(early_config)


def pytest_configure(config: pytest.Config) -> None:
    """Translate PyTorch's environment variables into the main plugin's settings."""
    config.addinivalue_line("quarantine_repro_env", "PYTORCH_TEST_WITH_*")
    # If a conftest loaded this plugin, pytest did not call the hook above.
    _hide_disabled_tests_variable(config)
    if source := config.stash.get(_DISABLED_TESTS_SOURCE, None):
        if "://" not in source:
            source = str(config.invocation_params.dir / source)
        config.addinivalue_line("quarantine_sources", source)
    for issue in os.environ.get("REENABLED_ISSUES", "").replace(",", " ").split():
        config.addinivalue_line("quarantine_reenable", issue)
    if os.environ.get("PYTORCH_PRINT_REPRO_ON_FAILURE") == "0":
        config.option.quarantine_repro = False


def pytest_quarantine_platforms() -> set[str]:
    """Return the tags that follow from PyTorch's variables, and from torch if it is imported."""
    tags = {
        tag
        for tag in _TAGS_FROM_VARIABLES
        if os.environ.get(f"PYTORCH_TEST_WITH_{tag.upper()}") == "1"
    }
    if tags & {"inductor", "dynamo"}:
        tags |= {"dynamo", "dynamo_wrapped"}
    torch: Any = sys.modules.get("torch")
    if getattr(getattr(torch, "version", None), "hip", None):
        tags.add("rocm")
    if hasattr(torch, "xpu") and torch.xpu.is_available():
        tags.add("xpu")
    return tags


def pytest_quarantine_aliases(item: pytest.Item) -> Iterator[str]:
    """Yield the names under which PyTorch's lists may refer to a test.

    An entry for a generic class or test also covers the variants that PyTorch generates from it.
    """
    cls = getattr(item, "cls", None)
    if cls is None:
        return
    class_names = [cls.__name__]
    if device_class := _DEVICE_CLASS.fullmatch(cls.__name__):
        class_names.append(device_class["generic"])
    test_names = [item.name]
    if typed_test := _TYPED_TEST.fullmatch(item.name):
        test_names.append(typed_test["generic"])
    for class_name in class_names:
        for test_name in test_names:
            yield f"{test_name} (__main__.{class_name})"
    # Class names are not unique among CPython's tests, so Dynamo's lists add the version and file.
    if folder := _CPYTHON_FOLDER.search(item.path.as_posix()):
        version = folder["version"].replace("_", "")
        yield f"CPython{version}-{item.path.stem}-{cls.__name__}.{item.name}"


def pytest_quarantine_repro_env(
    excinfo: pytest.ExceptionInfo[BaseException] | None,
) -> dict[str, object]:
    """Return the variable that selects the OpInfo sample that failed, if there is one.

    PyTorch attaches that sample to the exception as `_tracked_input`.
    """
    sample = getattr(excinfo.value, "_tracked_input", None) if excinfo else None
    return {"PYTORCH_OPINFO_SAMPLE_INPUT_INDEX": sample.index} if sample is not None else {}


def _hide_disabled_tests_variable(config: pytest.Config) -> None:
    """Move DISABLED_TESTS_FILE from the environment into the stash until the run ends.

    If torch saw the variable, it would skip the listed tests itself, whatever our rules say.
    """
    if source := os.environ.pop("DISABLED_TESTS_FILE", "").strip():
        config.add_cleanup(lambda: os.environ.update(DISABLED_TESTS_FILE=source))
        config.stash[_DISABLED_TESTS_SOURCE] = source
