"""Equal parameters have one fingerprint in every process and checkout, and others do not."""

import json

CONFTEST = """
import json
from pytest_quarantine.plugin.fingerprints import fingerprints_of
def pytest_collection_finish(session):
    (session.config.rootpath / "out.json").write_text(json.dumps(fingerprints_of(session.items)))
"""
SUITE = """
import collections, dataclasses, datetime, decimal, enum, fractions, functools, io, logging
import pathlib, re, threading, types, uuid
from unittest import mock
import pytest

@dataclasses.dataclass(slots=True)
class Slotted:
    n: int
class Node:
    def __init__(self, n): self.n, self.me, self.lock = n, self, threading.RLock()
    def method(self): pass
class Lazy:
    def __init__(self, n): self.n = n
    def __getattribute__(self, name): raise SystemExit("a parameter's own code was called")
    __repr__ = __reduce__ = __getstate__ = __getattribute__
class Text(str): pass
Colour = enum.Enum("Colour", "RED GREEN")
Pair = collections.namedtuple("Pair", "a b")
FIRST, SECOND = object(), object()
def local_class(n):
    class Local: number = n
    return Local
def with_attribute(n):
    def function(): pass
    function.n = n
    return function
def with_cause(n):
    error = OSError()
    error.__cause__ = KeyError(n)
    return error
def values(n):
    return [
        with_attribute(n), with_cause(n), functools.cache(lambda: n),
        {f"word{n + k}" for k in range(9)}, {"key": [n, b"x"]}, Slotted(n), Node(n), Lazy(n),
        Node(n).method, Text(n), Colour(n), Pair(n, None), (FIRST, SECOND)[n - 1], local_class(n),
        lambda: n, (lambda: 1, lambda: 2)[n - 1], functools.partial(max, n), (k for k in [n]),
        datetime.date(2020, 1, n), decimal.Decimal(n), fractions.Fraction(n), uuid.UUID(int=n),
        re.compile(str(n)), pathlib.Path(__file__, str(n)), f"{__file__}{n}", io.StringIO(str(n)),
        logging.getLogger(str(n)), mock.MagicMock(return_value=n), KeyError(n), (int, str)[n - 1],
        collections.deque([n]), collections.defaultdict(list, n=n), types.SimpleNamespace(n=n),
        list(range(n, 50_000)), 10**5000 + n, (re, io)[n - 1], list[(int, str)[n - 1]], range(n),
    ]
@pytest.mark.parametrize("value", [[each] for each in values(1) + values(2)])
def test_it(value): pass
def test_plain(): pass
@mock.patch("os.getcwd")
def test_decorated(getcwd): pass
"""


def test_fingerprints_depend_on_the_parameters_and_on_nothing_else(project):
    found = []
    for seed in ("1", "2"):
        project.write(f"{seed}/pytest.ini", "[pytest]\n")
        project.write(f"{seed}/conftest.py", CONFTEST)
        project.write(f"{seed}/test_it.py", SUITE)
        assert (
            project.run("--collect-only", "-qq", cwd=seed, env={"PYTHONHASHSEED": seed}).exit == 0
        )
        found.append(json.loads((project.path / seed / "out.json").read_text()))
    assert found[0] == found[1]
    assert [test for test, fingerprint in found[0].items() if fingerprint == "unknown"] == []
    assert len(set(found[0].values())) == len(found[0]) == 76
