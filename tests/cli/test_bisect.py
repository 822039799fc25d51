"""`bisect` from end to end, with real repositories, installers and runs of pytest."""

import json
import shlex

import pytest

from pytest_quarantine.cli import main

from support.commands import assert_shows
from support.history import Runs, result
from support.repositories import Repository, snapshot
from support.wheels import UserEnvironment

pytestmark = pytest.mark.slow

TEST = "test_it.py::test_it"
FILES = {
    "pytest.ini": "[pytest]\n",
    "test_it.py": "import lib\ndef test_it(): assert lib.TOTAL == 6\n",
}


def test_a_pre_release_is_blamed_and_its_command_mutes_the_failure(tmp_path):
    user, folder = UserEnvironment(tmp_path, "uv"), Repository(tmp_path / "shop", FILES).root
    user.publish("dep", "1.0", {"dep.py": ""})
    user.publish("lib", "1.0", {"lib.py": "TOTAL = 6"})
    user.publish("lib", "1.1", {"lib.py": "TOTAL = 6"})
    user.publish("lib", "2.0.dev1", {"lib.py": "import dep\nTOTAL = 0"}, ["dep"])
    user.publish("lib", "2.0", {"lib.py": "TOTAL = 0"}, install=True)
    user.publish("lib", "3.0", {"lib.py": "TOTAL = 6"})
    before = snapshot(user.root), snapshot(folder)
    done = user.bisect(TEST, "--package", "Lib>=1", cwd=folder)
    assert (snapshot(user.root), snapshot(folder)) == before
    assert done.returncode == 0
    assert "asking uv" in done.stderr
    assert "searching 4 versions of lib" in done.stderr
    assert_shows(
        done,
        "  culprit   lib 2.0.dev1",
        "  error     AssertionError: assert 0 == 6",
        "  evidence  99.?% confidence, from * runs at * steps",
        "            lib 1.1 passed * runs",
        "  brings    dep (absent) -> 1.0. *",
        "  pin       lib<=1.1",
    )
    (mute,) = (line for line in done.stdout.splitlines() if line.startswith("  mute"))
    assert user.run("-m", "pytest_quarantine", *shlex.split(mute)[2:], cwd=folder).returncode == 0
    assert "1 muted" in user.run("-m", "pytest", "-p", "quarantine", cwd=folder).stdout


def test_versions_that_cannot_be_judged_leave_a_range(tmp_path):
    user, folder = UserEnvironment(tmp_path, "pip"), Repository(tmp_path / "shop", FILES).root
    user.publish("lib", "1.0", {"lib.py": "TOTAL = 6"})
    user.publish("lib", "1.1", {"lib.py": "TOTAL = 0"}).write_text("damaged")
    user.publish("lib", "1.2rc1", {"lib.py": "TOTAL = 5"})
    user.publish("lib", "2.0", {"lib.py": "TOTAL = 0"}, install=True)
    done = user.bisect(TEST, "--package", "lib", "--markdown", cwd=folder)
    assert done.returncode == 1
    assert "asking pip" in done.stderr
    assert_shows(
        done,
        "The failure begins after `lib 1.0`, and at or before `lib 2.0`. *",
        "- `lib 1.1`: `passed over: lib==1.1 cannot be installed: *",
        "- `lib 1.2rc1`: `passed over: another error: AssertionError: assert 5 == 6`",
    )


def test_each_commit_runs_its_own_code_and_set_up(tmp_path):
    user = UserEnvironment(tmp_path, "pip")
    build = f"\"{user.python}\" -c \"import shutil; shutil.copy('total.in', 'src/lib.py')\""
    files = {"pytest.ini": f"[pytest]\nquarantine_baseline_setup = {build}\n"}
    files |= {".gitignore": "src/lib.py\n", "src/keep": "", "total.in": "TOTAL = 6"}
    shop = Repository(tmp_path / "shop", FILES | files)
    (user.packages / "shop.pth").write_text(str(shop.root / "src"))
    culprit = shop.commit({"total.in": "TOTAL = 0"})
    shop.commit({"requirements.txt": "pytest\n"})
    shop.write({"src/lib.py": "TOTAL = 0"})
    before = snapshot(shop.root)
    done = user.bisect(TEST, "--good", "HEAD~2", "--json", cwd=shop.root)
    found = json.loads(done.stdout)
    assert (found["commit"], found["package"], found["version"]) == (culprit, None, None)
    assert found["confidence"] >= 0.99
    assert "although requirements.txt has changed" in found["notes"][0]
    assert snapshot(shop.root) == before


def test_a_commit_that_reads_the_working_tree_is_not_believed(tmp_path):
    user, data = UserEnvironment(tmp_path, "pip"), tmp_path / "shop" / "total.txt"
    files = {"lib.py": f"TOTAL = int(open({str(data)!r}).read())", "total.txt": "6"}
    shop = Repository(data.parent, FILES | files)
    shop.commit({"total.txt": "0"})
    done = user.bisect(TEST, "--good", "HEAD~", cwd=shop.root)
    assert done.returncode == 1
    assert_shows(done, "  nobody *", "* passed over: the base read the change's total.txt *")


@pytest.mark.parametrize("is_from_working_tree", [False, True])
def test_an_outdated_installed_copy_does_not_stand_for_a_commit(tmp_path, is_from_working_tree):
    def state(total, wanted):
        test = f"import lib\ndef test_it(): assert lib.TOTAL == {wanted}\n"
        return {"src/lib/__init__.py": f"TOTAL = {total}", "test_it.py": test}

    user, shop = (
        UserEnvironment(tmp_path, "pip"),
        Repository(tmp_path / "shop", FILES | state(5, 5)),
    )
    user.publish("lib", "1.0", {"lib/__init__.py": "TOTAL = 5"}, install=True)
    if is_from_working_tree:
        origin = json.dumps({"url": shop.root.as_uri(), "dir_info": {}})
        (user.packages / "lib-1.0.dist-info" / "direct_url.json").write_text(origin)
    shop.commit(state(6, 6))
    culprit = shop.commit(state(0, 6))
    found = json.loads(user.bisect(TEST, "--good", "HEAD~2", "--json", cwd=shop.root).stdout)
    if is_from_working_tree:
        assert found["commit"] == culprit
        assert found["error"].startswith("AssertionError: assert 0 == 6")
    else:
        assert found["commit"] is None
        assert "differs from the commit's src/lib/__init__.py" in found["steps"][0]["passed_over"]


def test_a_file_that_a_good_version_makes_is_removed_and_a_changed_one_is_named(tmp_path):
    test = """\
import lib, pathlib
def test_it():
    pathlib.Path("log.txt").write_text("ran")
    result = pathlib.Path("build", "result")
    if not result.exists():
        assert lib.TOTAL == 6
        result.parent.mkdir()
        pathlib.Path("draft").write_text("6")
        pathlib.Path("draft").replace(result)
"""
    user = UserEnvironment(tmp_path, "uv")
    folder = Repository(tmp_path / "shop", FILES | {"test_it.py": test, "log.txt": ""}).root
    user.publish("lib", "1.0", {"lib.py": "TOTAL = 6"})
    user.publish("lib", "2.0", {"lib.py": "TOTAL = 0"}, install=True)
    done = user.bisect(TEST, "--package", "lib", "--budget=200", cwd=folder)
    assert_shows(done, "  culprit   lib 2.0", "  note      * written to 1 file of yours*: log.txt")
    assert not (folder / "build").exists()


def test_the_history_leads_to_the_package_when_the_code_changed_too(tmp_path):
    user = UserEnvironment(tmp_path, "uv")
    test = "import lib, cart\ndef test_it(): assert lib.TOTAL == cart.WANTED\n"
    shop = Repository(tmp_path / "shop", FILES | {"test_it.py": test, "src/cart.py": "WANTED = 6"})
    old, new = shop.git("rev-parse", "HEAD"), shop.commit({"src/cart.py": "WANTED = 2 * 3"})
    # A later commit is installed as a copy, which the recorded commits must not run.
    shop.commit({"src/cart.py": "WANTED = 7000"})
    user.publish("cart", "1.0", {"cart.py": "WANTED = 7000"}, install=True)
    user.publish("lib", "1.0", {"lib.py": "TOTAL = 6"})
    user.publish("lib", "2.0", {"lib.py": "TOTAL = 0"})
    user.publish("lib", "3.0", {"lib.py": "TOTAL = 0"}, install=True)
    runs = Runs(days_ago=1).add({TEST: "P"}, commit=old, packages={"lib": "1.0"})
    failure = result("F", error="AssertionError: assert 0 == 6")
    runs.add({TEST: failure}, commit=new, packages={"lib": "3.0"})
    user.run("-m", "pytest_quarantine", "ingest", runs.save(tmp_path / "records"), cwd=shop.root)
    found = json.loads(user.bisect(TEST, "--json", cwd=shop.root).stdout)
    assert (found["commit"], found["package"], found["version"]) == (None, "lib", "2.0")
    assert found["first_bad"] == {"commit": new, "packages": {"lib": "2.0"}}
    assert not any(step["passed_over"] for step in found["steps"])


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("--bad HEAD", "--bad needs --good"),
        ("--good v1 --package lib", "not allowed with"),
        ("--good=", "--good is empty"),
        ("--package lib>>1", "--package needs a name and versions"),
        ("--package lib@file:///lib.whl", "--package needs a name and versions"),
        ("--package lib --index-url http://[bad", "--index-url is not a URL"),
        ("--budget nan", "--budget must be above 0"),
    ],
)
def test_wrong_arguments_are_refused(arguments, words, capsys):
    with pytest.raises(SystemExit, match="2"):
        main(["bisect", TEST, *arguments.split()])
    assert words in capsys.readouterr().err
