import random
from pathlib import Path

import pytest

from pytest_quarantine.checkouts.redirection import Redirection, replace_folder

from support import posix_only

pytestmark = posix_only
REDIRECTION = Redirection(Path("/shop"), Path("/base/shop"), [Path("/shop/.venv"), Path("/usr")])


@pytest.mark.parametrize(
    "template",
    [
        *("{}", "{}/tests/test_a.py::test_b", "--rootdir={}", "-c{}/pytest.ini", "a:{}/src:{}"),
        *("sqlite:///{}/db", "file://{}", '{{"data": "{}/data"}}', "-p x --ds '{}/a b'"),
        "{}/.venv2",
    ],
)
def test_a_path_into_the_working_tree_is_redirected(template):
    redirected = REDIRECTION.translate(template.format("/shop", "/shop"))
    assert redirected == template.format("/base/shop", "/base/shop")


@pytest.mark.parametrize(
    "text",
    ["/shop2", "/shop-data", "/my/shop", "http://shop/a", "http://a/shop", "/shop/.venv/bin"],
)
def test_other_text_stays(text):
    assert REDIRECTION.translate(text) == text


def test_redirecting_is_undone_by_its_reverse_and_is_not_repeated():
    choose = random.Random(1).choices
    for _ in range(500):
        text = "".join(choose(["/shop", "/.venv", "/a", ":", " ", "=", "x", "-", "'"], k=6))
        redirected = REDIRECTION.translate(text)
        assert REDIRECTION.translate(redirected) == redirected
        assert replace_folder(redirected, Path("/base/shop"), Path("/shop")) == text
