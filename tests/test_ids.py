"""A test's id always names it, in generated projects with awkward layouts, paths and names.

After a red run, `add --last-failed` must make the same run green, and the ids that pytest printed
must work in a list. Neither may cover any other test. Set QUARANTINE_TESTS_PROJECTS to try more
than one project for each layout.
"""

import json
import os
import random
import re
from typing import NamedTuple

import pytest

SEEDS = range(int(os.environ.get("QUARANTINE_TESTS_PROJECTS", "1")))
FOLDERS = ["unit", "my tests", "case[1]", "open[", "a=b", "naïve", "v1.2"]
PARAMS = ["a", "a-1", "café", "日本", "x]y[", "a::b", "*", "a b", "u@h", "a # b", "\n", "\\", "[0]"]
# The names in one group are so alike that a careless rule for one would cover another.
NAMES = [
    ["upload [big]", "upload[big]", "upload [big] twice", "upload [small]"],
    ["2 * 3", "2 + 3", "2 * 3 * 4"],
    ["mail", "mail@home", "mail@work"],
    ["log in", "log in, twice", "log in (admin)", "log in [", "v1.2", "wait..."],
]
# No line of a list can hold these as they are, but `add` must still name them.
UNPRINTABLE_NAMES = ["two\nlines", "log in ", "issue #12", 'a[r"b"]@regexp', "a::", "list,"]

PLUGIN = """
    import json, pytest
    from tally import note

    class Case(pytest.Item):
        def runtest(self):
            note(self.number)
            if self.fails:
                raise KeyError("k")

    class Cases(pytest.File):
        def collect(self):
            for name, nodeid, number, fails in json.loads(self.path.read_text()):
                case = Case.from_parent(self, name=name, nodeid=nodeid)
                case.number, case.fails = number, fails
                yield case

    def pytest_collect_file(file_path, parent):
        if file_path.suffix == ".cases" or file_path.name == "Checks":
            return Cases.from_parent(parent, path=file_path)
"""
# This adds the fixture and the ids that pytest-repeat does for `--count=2`.
REPEAT = """
    import pytest

    @pytest.fixture
    def __pytest_repeat_step_number(request):
        return request.param

    @pytest.hookimpl(trylast=True)
    def pytest_generate_tests(metafunc):
        name = "__pytest_repeat_step_number"
        metafunc.fixturenames.append(name)
        metafunc.parametrize(name, [0, 1], indirect=True, ids=["1-2", "2-2"])
"""


class Layout(NamedTuple):
    # Tests are written into each of these folders.
    folders: tuple[str, ...]
    arguments: tuple[str, ...] = ()
    cwd: str = "."
    # These options lead both pytest and `add` to the rootdir.
    options: tuple[str, ...] = ()


LAYOUTS = {
    "rootdir": Layout(("tests", ".")),
    "subfolder": Layout(("tests",), cwd="tests"),
    "config-elsewhere": Layout(("tests",), ("tests",), options=("-c", "ci/pytest.ini")),
    "files-outside": Layout(("a", "b"), ("../a/test_it.py", "../b/test_it.py"), "ci"),
    "pyargs": Layout(("site/shop", "site/cart"), ("--pyargs", "shop", "cart"), "ci"),
    "repeat-and-groups": Layout(("tests",), ("-prepeating", "-n1", "--dist=loadgroup")),
}


class Suite:
    """Writes tests that each note their own number when they run."""

    def __init__(self, project, rng):
        self._project, self._rng = project, rng
        self._count = 0
        self.failing = set()
        self.unprintable = set()

    def write(self, folder):
        rng = self._rng
        self._project.write(f"{folder}/__init__.py")
        for inner in [".", *rng.sample(FOLDERS, 3)]:
            self._write_module(f"{folder}/{inner}/test_it.py")
        for name in ("api.cases", f"{rng.choice(FOLDERS)}/data[2].cases", "Checks"):
            self._write_cases(f"{folder}/{name}")

    def _new_test(self):
        self._count += 1
        if self._rng.random() < 0.5:
            self.failing.add(str(self._count))
        return self._count, str(self._count) in self.failing

    def _write_module(self, path):
        cases = {text: self._new_test() for text in self._rng.sample(PARAMS, 5)}
        source = f"""
            def check(number, fails):
                note(number)
                if fails:
                    raise KeyError("k")

            @pytest.mark.xdist_group("db")
            def test_plain(): check(*{self._new_test()})

            class TestIt:
                @pytest.mark.parametrize("text", {list(cases)!a})
                def test_text(self, text): check(*{cases!a}[text])
        """
        self._project.tests(source, path)

    def _write_cases(self, path):
        names = [name for group in NAMES for name in group] + UNPRINTABLE_NAMES
        cases = [(name, None, *self._new_test()) for name in names]
        self.unprintable |= {str(case[2]) for case in cases if case[0] in UNPRINTABLE_NAMES}
        for own_id in ("case-{}", "suite{}::case", "specs/{}.feature::logs in"):
            cases.append(("case", own_id.format(self._count), *self._new_test()))
        self._project.write(path, json.dumps(cases))


def printed_id(line):
    """Return the id in a line of pytest's short summary, as a list would hold it."""
    test = line.removeprefix("FAILED ").removesuffix(" - KeyError: 'k'")
    return f"{test}@literal" if " * " in test else test


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("name", LAYOUTS)
def test_rules_from_a_red_run_cover_its_failures_and_nothing_else(project, tmp_path, name, seed):
    layout = LAYOUTS[name]
    suite = Suite(project, random.Random(f"{name}-{seed}"))
    for folder in layout.folders:
        suite.write(folder)
    project.write("ci/pytest.ini", "[pytest]\n")
    project.write("site/cases.py", PLUGIN)
    project.write("site/repeating.py", REPEAT)
    env = {"PYTHONPATH": os.pathsep.join([str(tmp_path), str(project.path / "site")])}
    options = (*layout.options, *(["-c", "pytest.ini"] if layout.cwd == "ci" else []))

    def run(*more):
        project.forget()
        common = ("-pcases", "--import-mode=importlib", "--tb=line", "-rf", "-Wignore")
        arguments = (*common, *options, *layout.arguments, *more)
        done = project.run(*arguments, cwd=layout.cwd, env={**env, "COLUMNS": "500"})
        return done, set(project.events)

    red, everything = run()
    failing = suite.failing & everything
    assert red.exit == 1
    assert failing
    assert everything - failing

    lines = re.findall(r"(?m)^FAILED .* - KeyError: 'k'$", red.output)
    odd_endings = tuple(f"::{each}" for each in UNPRINTABLE_NAMES)
    printed = [test for test in map(printed_id, lines) if not test.endswith(odd_endings)]
    skips = project.write("skips.txt", "\n".join(printed))
    listed, ran = run(f"--quarantine={skips}", f"-ocache_dir={tmp_path / 'cache'}")
    assert "(entry ignored)" not in listed.output
    assert ran & failing <= suite.unprintable
    # Outside the rootdir, pytest prints one id for the namesakes in two folders.
    if name not in ("files-outside", "pyargs"):
        assert ran - failing == everything - failing

    assert project.command("add", "--last-failed", "--", *options, cwd=layout.cwd).returncode == 0
    green, ran = run()
    assert (green.exit, ran) == (0, everything - failing)
    # An odd path that is not on the disk gets a warning, even if it is that of an installed file.
    assert "warning:" not in green.output or name == "pyargs"


def test_a_printed_path_does_not_take_the_rules_of_the_file_that_really_has_it(project):
    for folder in (".", "api"):
        project.tests("def test_a(): pass\ndef test_b(): pass", f"{folder}/tests/test_it.py")
    project.tests("def test_c(): pass\ndef test_d(): pass", "api/more/test_more.py")
    rules = ("tests/test_it.py::test_a", "tests/", "more/", "more/*", "more/test_more.py::test_c")
    project.rules(*({"test": test} for test in rules))
    assert project.run(cwd="api").verdicts == {
        "test_a": "passed",
        "test_b": "passed",
        "test_c": "skipped",
        "test_d": "passed",
    }


def test_add_names_an_installed_file_alike_on_every_machine(project, tmp_path):
    project.write("ci/pytest.ini", "[pytest]\n")
    project.write("site/shop/__init__.py")
    project.write("site/shop/test_a.py", "def test_a(): raise KeyError('k')")
    project.write("site/shop/test_b.py", "import missing")
    project.write("site/shop/test_c.py", "import missing")
    project.write("ci/skips.txt", "ERROR test_c.py")
    arguments = ("--pyargs", "shop", "--continue-on-collection-errors", "--quarantine=skips.txt")
    assert project.run(*arguments, cwd="ci", env={"PYTHONPATH": "../site"}).exit == 1
    assert project.command("add", "--last-failed", "--action=mute", cwd="ci").returncode == 0
    written = re.findall(r'test = "(.*)"', (project.path / "ci/quarantine.toml").read_text())
    assert sorted(written) == ["shop/test_a.py::test_a", "shop/test_b.py"]
    (project.path / "site").rename(tmp_path / "elsewhere")
    moved = {"PYTHONPATH": str(tmp_path / "elsewhere")}
    assert project.run(*arguments, cwd="ci", env=moved).exit == 0


def test_the_counter_of_pytest_repeat_is_no_part_of_the_parameters(project):
    project.write("conftest.py", REPEAT)
    project.tests("""
        @pytest.mark.parametrize("kind", ["named", "glob-2", "other", "new"])
        def test_a(kind):
            assert kind != "new"
    """)
    project.rules({"test": "test_a[named]"}, {"test": "test_a", "params": "*-2"})
    assert project.run().counts == {"skipped": 4, "passed": 2, "failed": 2}
    assert project.command("add", "--last-failed").returncode == 0
    project.write("conftest.py")
    assert project.run().counts == {"skipped": 3, "passed": 1}
