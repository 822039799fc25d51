"""A failure's signature has its values, however pytest is run and wherever the project lies."""

import json

import pytest

pytestmark = pytest.mark.depends_on_pytest

HELPERS = """
import tempfile, uuid
from unittest import mock

CASE = unittest.TestCase()
def total(items): return 0
def is_zero(n): assert n == 0
def check(value):
    __tracebackhide__ = True
    assert value == list(range(40))
"""
# Each case has the body of a test, and the signature of its failure.
CASES = {
    "comparison": ("assert total([1, 2]) == 6", "assert 0 == 6 <at> assert total([1, 2]) == 6"),
    "star": ("a, b = 2, 3; assert a * b == 7", "assert 6 == 7 <at> assert a * b == 7"),
    "set": (
        "x = set('cab')\nassert x == set()",
        "assert {'a', 'b', 'c'} == set() <at> assert x == set()",
    ),
    "negation": ("errors = ['x']\nassert not errors", "with ['x'] <at> assert not errors"),
    "call": (
        "assert 'a'.upper().startswith('x')",
        "with 'A' <at> assert 'a'.upper().startswith('x')",
    ),
    "and": ("a, b = 5, []\nassert a == 5 and b", "with 5, [], True <at> assert a == 5 and b"),
    "message": (
        "m = f'job\\n{uuid.uuid4()}'\nassert 0 == 1, m",
        r"assert 0 == 1, job\n<uuid> <at> assert 0 == 1, m",
    ),
    "backslash": ("assert total(1) == \\\n  5  # five", "assert 0 == 5 <at> assert total(1) == 5"),
    "string": (
        "assert 'a' == '''b\nc'''",
        r"assert 'a' == 'b\n    c' <at> assert 'a' == '''b c'''",
    ),
    "parentheses": ("assert (\n total(1)\n > 4\n)", "assert 0 > 4 <at> assert ( total(1) > 4 )"),
    "changed_later": (
        "x = [1]\ntry: assert x == []\nfinally: x.clear()",
        "assert [1] == [] <at> assert x == []",
    ),
    "caught_before": (
        "for n in (1, 2):\n try: assert n == 0\n except AssertionError:\n  if n == 2: raise",
        "assert 2 == 0 <at> assert n == 0",
    ),
    "second_copy": (
        "n = 0\nassert n == 0\nn = 1\nassert n == 0",
        "assert 1 == 0 <at> assert n == 0 <place 2>",
    ),
    "second_call": ("is_zero(0)\nis_zero(1)", "assert 1 == 0 <at> assert n == 0 <place 2.1>"),
    "cut_by_unittest": (
        "a, b = 'x' * 60, 'y' * 60\nCASE.assertEqual([1, a, 5, b], [2, a, 6, b])",
        f"[1, '{'x' * 60}', 5, '{'y' * 60}'] != [2, '{'x' * 60}', 6, '{'y' * 60}']"
        " <at> CASE.assertEqual([1, a, 5, b], [2, a, 6, b])",
    ),
    "unittest": (
        "unittest.TestCase().assertIn(1, [2])",
        "1 not found in [2] <at> unittest.TestCase().assertIn(1, [2])",
    ),
    "mock": (
        "mock.Mock().assert_called()",
        "Expected 'mock' to have been called. <at> mock.Mock().assert_called()",
    ),
}
# pytest words these failures differently at each verbosity. They must still have one signature.
LONG_CASES = {
    "long": "assert list(range(500)) == list(range(501))",
    "long_text": "assert 'a b ' * 500 == 'a c ' * 500",
    "long_and": "a = 'q' * 400\nassert a and total(a)",
    "long_message": "assert total(1), {'k': 'v' * 400}",
    "list_message": "assert total(1), list(range(500))",
    "named_message": "found = list(range(500))\nassert 0 == 1, found",
    "unittest_set": "CASE.assertEqual(set('abcdef'), set())",
    "unittest_mocks": "CASE.assertEqual([mock.Mock(), mock.Mock(), mock.Mock()], [1])",
    "hidden_helper": "check(list(range(41)))",
    "raises": "with pytest.raises(OSError, match='^' + 'a' * 99 + 'b$'): raise OSError('a' * 99)",
    "temporary": "open(tempfile.mkdtemp(dir=tmp_path) + '/a.txt')",
    "in_project": "open(os.path.abspath('a.txt'))",
}


def suite(bodies):
    indented = {name: body.replace("\n", "\n    ") for name, body in bodies.items()}
    return HELPERS + "".join(f"def test_{k}(tmp_path):\n    {v}\n" for k, v in indented.items())


def signatures_in(run):
    failures = {name: line["attempts"][0]["failures"] for name, line in run.results.items()}
    return {name.removeprefix("test_"): each[0]["signatures"] for name, each in failures.items()}


def test_signatures_have_the_values_and_do_not_depend_on_how_pytest_is_run(project):
    source = suite({name: body for name, (body, _) in CASES.items()} | LONG_CASES)
    for folder in ("here", "elsewhere"):
        project.write(f"{folder}/pytest.ini")
        project.tests(source, f"{folder}/test_it.py")
    plain = project.run(cwd="here", env={"PYTHONHASHSEED": "1", "COLUMNS": "200"})
    environment = {"CI": "true", "COLUMNS": "40", "PYTHONHASHSEED": "2"}
    verbose = project.run("-vv", "-n1", "--quarantine-reruns=1", cwd="elsewhere", env=environment)
    signed = signatures_in(plain)
    assert signed == signatures_in(verbose)
    for name, (_, expected) in CASES.items():
        assert signed[name] == [f"AssertionError: {expected}"]


def test_an_exact_mute_hides_only_the_values_that_were_seen(project):
    project.tests('''
        import subprocess
        def wrong(): return int(os.environ["WRONG"])
        def test_total(): assert wrong() == 6
        def test_far_inside(): assert [*range(300), wrong(), *range(300)] == []
        class PaymentException(Exception): pass
        def test_type(): raise PaymentException if wrong() else Exception
        def test_command(): raise subprocess.CalledProcessError(1, "make", b"", f"a\\n{wrong()}")
        def documented():
            """
            >>> wrong()
            6
            """
    ''')
    first = project.run("--doctest-modules", env={"WRONG": "0"})
    rules = (
        f"[[rule]]\ntest = {json.dumps(line['test'])}\naction = 'mute'\n"
        f"error = {json.dumps('exactly: ' + line['attempts'][0]['failures'][0]['signatures'][0])}\n"
        for line in first.results.values()
    )
    project.write("quarantine.toml", "version = 1\n" + "".join(rules))
    same = project.run("--doctest-modules", env={"WRONG": "0"})
    other = project.run("--doctest-modules", env={"WRONG": "10"})
    assert (same.exit, same.counts) == (0, {"muted": 5})
    assert (other.exit, other.counts) == (1, {"failed": 5})


def test_a_failure_names_the_installed_package_that_it_comes_from(project):
    project.tests("""
        import packaging.version
        def test_raised(): packaging.version.Version("x")
        def test_gone(): from packaging.version import gone
        def test_attribute(): packaging.version.Version("1").gone
        def test_own(): raise KeyError
    """)
    failures = {k: v["attempts"][0]["failures"][0] for k, v in project.run().results.items()}
    packaging = f"packaging=={pytest.importorskip('packaging').__version__}"
    assert [each.get("raised_by") for each in failures.values()] == [*[packaging] * 3, None]
    assert failures["test_raised"]["packages"] == [packaging]
