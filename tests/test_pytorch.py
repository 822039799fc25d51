"""The optional plugin applies PyTorch's lists as torch does, apart from the documented cases."""

import itertools
import json
import re

import pytest

from support import data

LIST = "pytorch/disabled-tests-condensed.2026-01-09.json"
PLUGIN = ("-p", "pytest_quarantine.pytorch")


def write_suite(project, tests):
    """Write a passing TestCase method for each pair of a class name and a test name.

    The names need not be valid identifiers.
    """
    project.tests(
        f"""
    for owner, name in {sorted(set(tests))!r}:
        if owner not in globals():
            globals()[owner] = type(owner, (unittest.TestCase,), {{}})
        setattr(globals()[owner], name, lambda self: None)
    """
    )


def skipped(run):
    return {
        tuple(name.split("::")) for name, verdict in run.verdicts.items() if verdict == "skipped"
    }


def pretend_to_run_on(project, system):
    """Make the built-in tags those of another operating system. A conftest would be too late."""
    project.run_at_python_start(f"import platform\nplatform.system = lambda: {system!r}")


@pytest.mark.parametrize("xdist", [(), ("-n2",)], ids=["serial", "xdist"])
@pytest.mark.parametrize("flag", ["", "rocm", "dynamo"])
def test_the_real_list_over_http_skips_exactly_its_tests(project, server, flag, xdist):
    listed = {
        re.fullmatch(r"(\S+) \(.*\.(\w+)\)", key).group(2, 1): value[2]
        for key, value in json.loads(data(LIST).read_text()).items()
    }
    write_suite(project, [*listed, *((owner, f"{name}_x") for owner, name in listed)])
    pretend_to_run_on(project, "Linux")
    server.serve(data(LIST).read_bytes())
    env = {"DISABLED_TESTS_FILE": server.url, f"PYTORCH_TEST_WITH_{flag.upper()}": "1"}
    run = project.run(*PLUGIN, *xdist, env=env)
    here = {test for test, where in listed.items() if not where or {"linux", flag} & set(where)}
    assert (skipped(run), run.exit, len(server.requests)) == (here, 0, 1)
    assert len(here) > 200


def differs_on_purpose(row):
    """Return whether we skip this row's test, if docs/moving.md says that we differ from torch.

    For any other row, return None.
    """
    case = row["case"]
    if case.startswith("real class that extends"):
        # We skip the class with the longer name only if it has an entry of its own.
        listed = json.loads(data(f"pytorch/{row['list']}").read_text())
        own = listed.get(f"{row['name']} (__main__.{row['class']})")
        return own is not None and (not own[2] or bool(set(own[2]) & set(row["flags"])))
    if case.startswith(("class + unrelated", "unknown platform")):
        return False
    if case in ("name + _cuda_float32", "dtype vocabulary _xpu_float32", "space in key"):
        return True
    return None


def test_we_skip_the_same_tests_as_torch(project):
    rows = json.loads(data("pytorch/oracle.json").read_text())["rows"]
    disagreements = []

    def setting(row):
        return row["list"], row["flags"]

    for (name, flags), group in itertools.groupby(sorted(rows, key=setting), setting):
        group = list(group)
        write_suite(project, [(row["class"], row["name"]) for row in group])
        pretend_to_run_on(
            project, "Darwin" if "mac" in flags else "Windows" if "win" in flags else "Linux"
        )
        env = {f"PYTORCH_TEST_WITH_{flag.upper()}": "1" for flag in flags}
        env |= {"DISABLED_TESTS_FILE": str(data(f"pytorch/{name}")), "PYTHONDONTWRITEBYTECODE": "1"}
        ours = skipped(
            project.run(*PLUGIN, *["--quarantine-platform=xpu"] * ("xpu" in flags), env=env)
        )
        for row in group:
            expected = differs_on_purpose(row)
            if ((row["class"], row["name"]) in ours) != (
                row["skipped"] if expected is None else expected
            ):
                disagreements.append(row)
    assert (len(rows), disagreements) == (198, [])


def test_generic_names_cover_device_classes_and_typed_tests(project):
    covered = [("TestOpsCPU", "test_add_cpu_float32"), ("TestOps", "test_add_bool")]
    others = [
        ("TestOpsMultiGPU", "test_add"),
        ("TestOpsCPU", "test_add_cpu"),
        ("TestOps", "test_a"),
    ]
    write_suite(project, covered + others)
    project.write("list.txt", "test_add (any.module.TestOps)")
    assert skipped(project.run(*PLUGIN, "--quarantine=list.txt")) == set(covered)


def test_a_dynamo_entry_selects_a_cpython_test_by_version_and_file(project):
    project.tests(
        "class DictTest(unittest.TestCase):\n def test_a(self): 1 / 0", "v3_13/test_dict.py"
    )
    project.write("known/CPython313-test_dict-DictTest.test_a")
    flag = "--quarantine-expected-failures=dynamo_wrapped=known"
    run = project.run(*PLUGIN, flag, env={"PYTORCH_TEST_WITH_INDUCTOR": "1"})
    assert run.counts == {"xfailed": 1}


def test_tags_follow_a_torch_that_the_tests_imported(project):
    project.write("torch.py", "class version: hip = '6.2'")
    project.tests("import torch\ndef test_it(): assert False")
    project.rules({"test": "test_it", "platforms": ["rocm"]})
    assert project.run(*PLUGIN).counts == {"skipped": 1}
    project.tests("import sys\ndef test_it(): assert 'torch' not in sys.modules")
    assert project.run(*PLUGIN).counts == {"passed": 1}


def test_repro_commands_carry_the_flags_and_the_sample(project):
    project.tests(
        """
    import types
    def test_it():
        error = Exception("sample failed")
        error._tracked_input = types.SimpleNamespace(index=4)
        raise error
    """
    )
    command = project.run(*PLUGIN, env={"PYTORCH_TEST_WITH_SLOW": "1"}).results["test_it"]["repro"]
    assert re.search(
        "PYTORCH_TEST_WITH_SLOW=.?1.* .*PYTORCH_OPINFO_SAMPLE_INPUT_INDEX=.?4", command
    )
    silent = project.run(*PLUGIN, env={"PYTORCH_PRINT_REPRO_ON_FAILURE": "0"})
    assert "python -m pytest" not in silent.output


def test_the_list_is_hidden_from_torch(project):
    project.write("conftest.py", "import os\nassert 'DISABLED_TESTS_FILE' not in os.environ")
    project.write("list.txt", "test_it")
    project.tests("def test_it(): assert False")
    assert project.run(*PLUGIN, env={"DISABLED_TESTS_FILE": "list.txt"}).counts == {"skipped": 1}
