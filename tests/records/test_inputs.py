import json
import random
import zipfile

import pytest

from pytest_quarantine.core.errors import InputError
from pytest_quarantine.records import inputs, junit, reading
from pytest_quarantine.records.junit_ids import Ids

from support import data
from support.history import TEST, Runs, result

TRUNK = ("--branch", "main", "--commit", "abc1234", "--platform", "linux")
SUITE = """
    def test_flaky(): assert count() > 2
    def test_always(): raise KeyError("k")
    class TestIn:
        @pytest.mark.parametrize("x", ["a.b::c/d [1]"])
        def test_odd(self, x): pass
"""


def read(path, rootdir, known=()):
    told = junit.JUnitOrigin(None, None, frozenset())
    record = junit.parse(path.read_bytes(), path.name, told, Ids(rootdir, lambda: known), 0)
    return {entry.test: entry for entry in record.entries}


def outcomes(entries):
    return {t: "".join(a.outcome.value[0] for a in e.attempts) for t, e in entries.items()}


@pytest.mark.parametrize(
    ("name", "test", "expected", "error"),
    [
        ("surefire-acme-flaky", "org.acme.FlakyTest::testFlaky", "ffffp", "AssertionFailedError: "),
        ("surefire-flaky", "io.olamy.FlakyTest::testApp", "ffp", ""),
        ("surefire-always-fail", "io.olamy.AlwaysFailTest::testApp", "ffff", ""),
        ("nextest", "fixture-project::basic::test_failure_assert", "fff", "thread 'test_failure"),
        ("nextest", "fixture-project::basic::test_flaky_mod_4", "fffp", "thread 'test_flaky"),
        ("marathon", "com.mikepenz.Class::testFlakyFailure", "fp", "AssertionFailedError"),
        ("pytest-rerunfailures-xunit1", "tests/test_r.py::test_flaky", "ffp", None),
        ("pytest-rerunfailures-xunit2", "tests/test_r.py::test_flaky", "ffp", None),
        ("pytest-rerunfailures-xunit2", "tests/test_r.py::test_always", "fff", "Assertion"),
        ("pytest-rerunfailures-xunit1", "tests/sub.dir/test_d.py::test_d", "p", None),
        ("pytest-rerunfailures-xunit2", "tests/test_bad.py", "f", "ModuleNotFoundError: No module"),
    ],
)
def test_other_tools_real_files(tmp_path, name, test, expected, error):
    entries = read(data(f"junit/{name}.xml"), tmp_path)
    assert outcomes(entries)[test] == expected
    errors = [attempt.error for attempt in entries[test].attempts if attempt.failures]
    assert errors == [] if error is None else errors[0].startswith(error)


@pytest.mark.parametrize(
    ("options", "plugins"),
    [
        (["--quarantine-reruns=2"], []),
        (["--quarantine-reruns=2", "--junit-prefix=all", "-ojunit_family=xunit1"], []),
        (["-pno:quarantine", "--reruns=2"], ["pytest-rerunfailures"]),
    ],
)
def test_pytest_s_files_give_back_its_ids_and_attempts(project, options, plugins):
    project.tests(SUITE, "sub.dir/check_it.py")
    project.run("sub.dir/check_it.py", "--junitxml=j.xml", *options, plugins=plugins, bare=True)
    found = outcomes(read(project.path / "j.xml", project.path))
    if plugins and pytest.version_tuple < (9,) and found["sub.dir/check_it.py::test_always"] == "f":
        pytest.skip("with this pytest, pytest-rerunfailures leaves no trace of retries")
    assert found == {
        "sub.dir/check_it.py::test_flaky": "ffp",
        "sub.dir/check_it.py::test_always": "fff",
        "sub.dir/check_it.py::TestIn::test_odd[a.b::c/d [1]]": "p",
    }


def test_an_error_read_from_junit_makes_a_rule_that_works(project):
    project.tests("""
        import json
        @pytest.fixture
        def db(): raise OSError("port 123 is taken")
        def test_module(): json.loads("")
        def test_setup(db): pass
        def test_assert(): assert len("ab") == 3
    """)
    run = project.run()
    entries = read(run.folder / "junit.xml", project.path).values()
    from pytest_quarantine.core.error_patterns import error_pattern

    project.rules(
        *(
            {"test": e.test, "action": "mute", "error": error_pattern(e.attempts[0].failures)}
            for e in entries
        )
    )
    muted = project.run()
    assert muted.counts == {"muted": 3}
    assert {e.verdict for e in read(muted.folder / "junit.xml", project.path).values()} == {"muted"}


def test_known_ids_settle_what_the_text_cannot(tmp_path):
    ids = Ids(tmp_path, lambda: ["a.b/checks.py::test_other"])
    assert ids.of("a.b.checks.Group", "test_x", "", True) == "a.b/checks.py::Group::test_x"
    assert ids.of("pkg.test_m.TestC", "test_x", "base.py", True) == "pkg/test_m.py::TestC::test_x"
    assert ids.of("com.acme.CartTest", "adds", "", True) == "com.acme.CartTest::adds"


def test_a_test_that_really_ran_twice_is_not_taken_for_a_flake(tmp_path):
    case = '<testcase classname="test_a" name="test_x"/>'
    path = tmp_path / "each.xml"
    path.write_text(f'<testsuites><testsuite tests="2">{case * 2}</testsuite></testsuites>')
    assert outcomes(read(path, tmp_path)) == {"test_a.py::test_x": "pp"}


@pytest.mark.parametrize("entity", ['"lol"', 'SYSTEM "pytest.ini"'])
def test_entities_are_refused(project, entity):
    text = f'<!DOCTYPE t [<!ENTITY e {entity}>]><testsuite><testcase name="&e;"/></testsuite>'
    done = project.command("ingest", project.write("j.xml", text))
    assert (done.returncode, "j.xml, line 1: XML entities are not" in done.stderr) == (1, True)


def test_a_run_s_record_and_junit_file_count_once_in_either_order(project):
    project.tests("def test_it(): assert count() > 1")
    folder = project.run(
        "--quarantine-reruns=1", env={"GITLAB_CI": "1", "CI_COMMIT_REF_NAME": "main"}
    ).folder
    for paths in ([folder / "junit.xml"], [folder], [folder]):
        project.command("ingest", *paths, *TRUNK)
        answer = project.command("status", "--json").json
        assert (answer["runs"], answer["flaky"][0]["flakes"]) == (1, 1)


def test_junit_that_was_loaded_without_its_branch_can_be_loaded_again(project):
    case = '<testcase classname="a.B" name="c"><flakyFailure message="Oops: x"/></testcase>'
    path = project.write("j.xml", f'<testsuite timestamp="2020-01-01T00:00:00">{case}</testsuite>')
    assert "load them again with both --branch" in project.command("ingest", path).stderr
    assert "1 run with no known branch" in project.command("status").stderr
    project.command("ingest", path, *TRUNK)
    answer = project.command("status", "--json").json
    assert (answer["runs"], answer["left_out"], answer["flaky"][0]["platforms"]) == (
        1,
        {},
        ["linux"],
    )


def test_bad_files_are_named_and_do_not_stop_the_others(project):
    texts = Runs(1).add("FP", 3).texts
    project.write("in/deep/GOOD.JSONL", texts[0])
    project.write("in/prose.jsonl", "hello")
    project.write("in/damaged.jsonl", texts[0].replace('"verdict"', '"x"'))
    project.write("in/joined.jsonl", texts[1] + texts[2])
    project.write("in/kind.jsonl", texts[0].replace('"kind": "test"', '"kind": "Test"'))
    project.write("in/newer.jsonl", texts[0].replace('"version": 1', '"version": 2'))
    project.write("in/cut.xml", "<testsuite><testcase")
    project.write("in/coverage.xml", "<coverage/>")
    project.write("in/cut.zip", "PK nothing")
    with zipfile.ZipFile(project.path / "inner.zip", "w") as archive:
        archive.writestr("r.jsonl", texts[2].replace("\n", "\r\n").encode("utf-16"))
    with zipfile.ZipFile(project.path / "in/artifact.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("../a/r.jsonl", texts[1])
        archive.writestr("empty.jsonl", "")
        archive.writestr("huge.xml", b" " * (inputs.MAX_BYTES + 1))
        archive.writestr("__MACOSX/._r.jsonl", "\0")
        archive.write(project.path / "inner.zip", "inner.zip")
    done = project.command("ingest", "in", "missing.jsonl", "--json")
    assert (done.returncode, done.json["added"]) == (1, 3)
    pytest.LineMatcher(sorted(done.json["errors"])).fnmatch_lines(
        [
            "*artifact.zip!empty.jsonl: it is not a run record*",
            "*artifact.zip!huge.xml: it is larger than the limit of 128 MB",
            "*cut.xml: it is not valid XML, or is cut short*",
            "*cut.zip: it is damaged*",
            "*damaged.jsonl, line 2: it is damaged",
            "*joined.jsonl, line 4: it is damaged",
            "*kind.jsonl, line 2: it is damaged",
            "*newer.jsonl: its format version is 2*",
            "*prose.jsonl: it is not a run record*",
            "missing.jsonl: it cannot be read*",
        ],
        consecutive=True,
    )
    assert "coverage.xml: it is XML, but not JUnit" in done.json["warnings"][0]


@pytest.mark.parametrize("pipeline", ["7.1", None])
def test_shards_with_different_lists_draw_a_warning(project, pipeline):
    def ingest(second, **facts):
        runs = Runs(1).add("P", hours=0, commit="c", list_digest="a", pipeline=pipeline)
        runs.add({second: "P"}, hours=0, commit="c", **{"pipeline": pipeline, **facts})
        folder = runs.save(project.path / f"r{len(list(project.path.iterdir()))}")
        return project.command("ingest", folder, "--history", folder / "db").stderr

    assert "used 2 different lists" in ingest("t.py::test_b", list_digest="b")
    assert ingest("t.py::test_b", list_digest="a") == ""
    assert ingest(TEST, list_digest="b", pipeline=pipeline and "7.2") == ""


def test_the_quick_reader_agrees_with_the_plain_one_wherever_a_record_is_cut():
    dice = random.Random(5)
    for _ in range(200):
        names = ["".join(dice.choices('ab"\\é\n{}:, ', k=dice.randrange(6))) for _ in range(8)]
        tests = {
            f"t.py::t{n}[{x}]": dice.choice(["P", "P", "FP", "S"]) for n, x in enumerate(names)
        }
        (text,) = Runs().add({**tests, TEST: result("P", rule="mute")}).texts
        content = text[: dice.randrange(text.index("\n"), len(text) + 1)].encode()
        quick, plain = (reading.parse(content, "r", quickly) for quickly in (True, False))
        found = [*(e.test for e in quick.entries), *quick.passes.get("main", [])]
        assert sorted(found) == sorted(entry.test for entry in plain.entries)
        assert len(found) >= content.count(b"\n") - 1 - plain.is_whole


def test_a_record_with_any_value_out_of_place_is_read_or_refused():
    dice = random.Random(6)
    (text,) = Runs().add(result("FP", rule="rerun")).texts
    refused = 0
    for _ in range(500):
        lines = [json.loads(line) for line in text.splitlines()]
        table = dice.choice([*lines, *lines[1]["attempts"], lines[1]["attempts"][0]["failures"][0]])
        table[dice.choice(list(table))] = dice.choice([None, -1, 1e999, "", "é\0", [], [1], {}])
        runs = Runs()
        runs.texts = ["".join(json.dumps(line) + "\n" for line in lines)]
        try:
            runs.history()
        except InputError:
            refused += 1
    assert 100 < refused < 400
