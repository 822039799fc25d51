"""Inputs are found in folders and zips, and a bad one does not stop the others."""

import zipfile

import pytest

from pytest_quarantine.records import inputs

from support.history import Runs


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
            "*artifact.zip!empty.jsonl: it is not a run record, because it is empty*",
            "*artifact.zip!huge.xml: it is larger than the limit of 128 MB",
            "*cut.xml: it is not valid XML, or is cut short*",
            "*cut.zip: it is damaged*",
            "*damaged.jsonl, line 2: it is damaged: the key 'verdict' is missing",
            "*joined.jsonl, line 4: it is damaged: a second run starts here*",
            "*kind.jsonl, line 2: it is damaged: a test's result has the unknown kind*",
            "*newer.jsonl: its format version is 2*",
            "*prose.jsonl: it is not a run record*",
            "missing.jsonl: it cannot be read*",
        ],
        consecutive=True,
    )
    assert "coverage.xml: it is XML, but not JUnit" in done.json["warnings"][0]
