import pytest

from pytest_quarantine.plugin.changed_tests import compare

# Each changes when @ goes from 1 to 2.
EDITS = [
    "def test_a(): assert @",
    "if x:\n def test_a(): assert @\nelse:\n def test_a(): pass",
    "if x == @:\n def test_a(): pass",
    "N = @\ndef helper(): return N\ndef test_a(): helper()",
    "def f(): return @\n@@mark.usefixtures('f')\ndef test_a(): pass",
    "def f(): return @\npytestmark = mark.usefixtures('f')\ndef test_a(): pass",
    "@@fixture(name='f')\ndef _f(): return @\ndef test_a(f): pass",
    "@@fixture(autouse=True)\ndef f(): return @\ndef test_a(): pass",
    "def f(): return @\ndef test_a(request): request.getfixturevalue('f')",
    "def pytest_generate_tests(m): m.x(@)\ndef test_a(): pass",
    "from helpers import f@ as f\ndef test_a(): f()",
    "from helpers@ import f\ndef test_a(): f()",
    "pytest.importorskip('x@')\ndef test_a(): pass",
]
NO_EDITS = [
    "def test_a(): pass  # @",
    "'doc @'\ndef test_a(): pass",
    "def test_b(): assert @\ndef test_a(): pass",
    "from helpers import f, g@\ndef test_a(): f()",
    "def unused(): return @\ndef test_a(): pass",
]


@pytest.mark.parametrize("source", EDITS + NO_EDITS)
def test_what_counts_as_an_edit(source):
    old, new = (source.replace("@@", "~").replace("@", n).replace("~", "@").encode() for n in "12")
    assert compare(old, new)["test_a"] is (source in EDITS)


def test_a_file_that_cannot_be_parsed_has_no_names():
    assert compare(b"def test_a(): pass", b"def (") == {}
