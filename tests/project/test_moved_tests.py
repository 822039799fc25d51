"""A selector that matches nothing gets the new id of its test as a suggestion, if there is one."""

import pytest

from pytest_quarantine.core.matching import Target
from pytest_quarantine.core.selectors import parse_selector
from pytest_quarantine.project.moved_tests import MovedTests

COLLECTED = [
    "t/api/test_files.py::TestUpload::test_resume[small]",
    "t/api/test_files.py::TestUpload::test_resume[large-file]",
    "t/api/test_files.py::TestDownload::test_resume",
    "t/test_cart.py::test_checkout_with_a_coupon",
    "t/test_cart.py::test_case_2",
    "t/test_cart.py::test_total[2]",
    *(f"t/test_{name}.py::test_init" for name in ("north", "south", "east", "west")),
]
UPLOAD = "t/api/test_files.py::TestUpload"


def suggestions(selector, *arguments):
    moved_tests = MovedTests(map(Target.from_id, COLLECTED))
    return moved_tests.suggestions(parse_selector(selector), *arguments)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("t/test_api.py::TestUpload::test_resume", f"{UPLOAD}::test_resume"),
        ("t/test_api.py::TestUpload::test_resume[small]", f"{UPLOAD}::test_resume[small]"),
        ("t/api/test_files.py::test_resume[small]", f"{UPLOAD}::test_resume[small]"),
        (f"{UPLOAD}::test_resume[large]", f"{UPLOAD}::test_resume[large-file]"),
        ("t/test_api.py::TestUpload", UPLOAD),
        ("t/api/test_files.py::TestUploads", UPLOAD),
        ("t/test_files.py", "t/api/test_files.py"),
        ("t/test_carts.py", "t/test_cart.py"),
        ("old/api/", "t/api"),
        ("t/test_cart.py::test_checkout", "t/test_cart.py::test_checkout_with_a_coupon"),
        ("old/test_cart.py::test_checkout", "t/test_cart.py::test_checkout_with_a_coupon"),
        ("test_checkout", "t/test_cart.py::test_checkout_with_a_coupon"),
        ("test_resumes (__main__.TestUpload)", f"{UPLOAD}::test_resume"),
        ("t/test_norths.py::test_init", "t/test_north.py::test_init"),
    ],
)
def test_a_move_or_a_rename_is_found(old, new):
    assert suggestions(old) == [new]


@pytest.mark.parametrize(
    "old",
    [
        "t/test_cart.py::test_refund",
        "t/test_cart.py::test_total_with_tax[2]",
        "t/test_cart.py::test_case_1",
        "t/test_cart.py::test_total[1]",
        "t/test_gone.py::test_init",
        "t/test_api.py::TestDownload::test_resume[small]",
        "t/*::test_resumes",
        "gone/",
    ],
)
def test_a_deleted_test_gets_no_suggestion(old):
    assert suggestions(old) == []


def test_suggestions_are_written_for_the_rule_s_own_list():
    assert suggestions("lib/t/test_files.py", "lib/") == ["lib/t/api/test_files.py"]
    assert suggestions("t/test_files.py", "", {"t/api/test_files.py"}) == []
