import pytest

from support import WINDOWS, posix_only, program

ODD = """
    IDS = ["a b", "it's", '"$HOME"', "x::y]", "`;&|", "*", "##[error]"]
    @pytest.mark.parametrize("n", range(len(IDS)), ids=IDS)
    def test_odd(n, quarantine_repro_env):
        quarantine_repro_env["SAMPLE"] = f"{n} '"
        note(f"{n} {os.environ.get('SAMPLE')}")
        assert False
"""
QUIET_POWERSHELL = {"POWERSHELL_TELEMETRY_OPTOUT": "1", "POWERSHELL_UPDATECHECK": "Off"}


def commands(run):
    return [line["repro"] for line in run.results.values() if "repro" in line]


def use_shell(project, name):
    """Make the project's runs quote their commands for this shell, whatever the system."""
    project.write(
        "conftest.py",
        f"from pytest_quarantine.core import shell\nshell.LOCAL_SHELL = shell.Shell.{name}",
    )


def fails_alone(project, command, **how):
    done = project.shell(command, **how)
    return done.returncode == 1 and " 1 failed in " in done.stdout


@posix_only
def test_commands_run_in_sh_from_a_subfolder(project):
    project.tests(ODD, "my tests/test_it.py")
    project.write("elsewhere/keep")
    run = project.run("../my tests", "--quarantine-repro-file=repro.sh", cwd="elsewhere")
    project.forget()
    lines = (project.path / "elsewhere/repro.sh").read_text().splitlines()
    assert lines[1::2] == commands(run)
    assert all(line.startswith("# failed ") for line in lines[::2])
    assert project.shell("sh repro.sh", cwd="elsewhere").stdout.count(" 1 failed in ") == 7
    assert project.events == [f"{n} {n} '" for n in range(7)]


def test_commands_run_in_powershell(project):
    pwsh = [program("pwsh"), "-NoProfile", "-NonInteractive", "-Command"]
    project.tests(ODD, "my tests/test_it.py")
    use_shell(project, "POWERSHELL")
    script = "\n".join(commands(project.run()))
    project.forget()
    assert (
        project.shell(script, program=pwsh, **QUIET_POWERSHELL).stdout.count(" 1 failed in ") == 7
    )
    assert project.events == [f"{n} {n} '" for n in range(7)]


@pytest.mark.parametrize("dialect", [pytest.param("SH", marks=posix_only), "POWERSHELL"])
def test_a_name_that_is_not_ascii_survives_output_in_a_legacy_code_page(project, dialect):
    pwsh = [program("pwsh"), "-NoProfile", "-Command"] if dialect == "POWERSHELL" else None
    use_shell(project, dialect)
    project.tests("def test_日本語(): assert False\ndef test_ёж(): assert False", "test_größe.py")
    project.rules({"test": "test_ёж", "action": "mute"})
    run = project.run("--quarantine-repro-file=repro", env={"PYTHONIOENCODING": "cp1252"})
    printed = [line.strip() for line in run.output.splitlines() if "python -m pytest" in line]
    assert printed == commands(run)
    script = (project.path / "repro").read_text("ascii" if pwsh else "utf-8")
    assert (
        project.shell(script, program=pwsh, **QUIET_POWERSHELL).stdout.count(" 1 failed in ") == 2
    )


def test_a_command_for_powershell_is_ascii_and_names_its_shell(project):
    if not WINDOWS:
        use_shell(project, "POWERSHELL")
    project.tests("def test_ö(): assert False")
    run = project.run("--quarantine-repro-file=repro.ps1", bare=True)
    command = "python -m pytest (''+'test_it.py::test_'+[char]246)  # PowerShell"
    assert command in run.output.splitlines()
    assert (project.path / "repro.ps1").read_text("ascii").splitlines()[1:] == [command]


def test_the_same_command_is_in_the_terminal_junit_and_the_record(project):
    project.tests("def test_it(): assert False")
    for display in ([], ["--tb=no"], ["--show-capture=no"], ["-n1"]):
        run = project.run(*display)
        (command,) = commands(run)
        assert run.output.count(command) == 1
        assert (
            run.case("test_it").find("properties/property[@name='repro']").get("value") == command
        )


def test_rules_and_retries_that_would_hide_the_failure_are_switched_off(project):
    project.tests("def test_muted(): assert False\ndef test_flaky(): assert count() > 1")
    project.rules({"test": "test_muted", "action": "mute"})
    project.ini("quarantine_reruns = 2")
    run = project.run()
    project.forget()
    assert [fails_alone(project, command) for command in commands(run)] == [True, True]


def test_an_inherited_test_is_named_by_the_file_that_collected_it(project):
    project.write("base.py", "class Base:\n    def test_it(self): assert False")
    project.tests("from base import Base\nclass TestChild(Base): pass")
    (command,) = commands(project.run())
    assert command.endswith(" test_it.py::TestChild::test_it")


@posix_only
def test_options_that_matter_are_kept_and_the_rest_dropped(project):
    project.write(
        "other.ini", "[pytest]\nquarantine_platform_env = gpu=GPU\nquarantine_repro_env = APP_*"
    )
    project.write(
        "conftest.py",
        "def pytest_addoption(parser):\n"
        "    parser.addoption('--device'); parser.addoption('--api-token')",
    )
    project.tests("def test_it(request): assert request.config.option.device != 'a b'")
    args = "-xvs -c other.ini -kit -o xfail_strict=1 -n 1 --lf --tb short -pno:doctest -Wignore"
    env = {"GPU": "1", "APP_MODE": "x", "APP_SECRET": "pw", "PYTHONHASHSEED": "7", "OTHER": "1"}
    run = project.run(
        *args.split(), "--api-token=pw", "test_it.py", "--device", "a b", bare=True, env=env
    )
    expected = (
        "APP_MODE=x APP_SECRET='***' GPU=1 PYTHONHASHSEED=7 python -m pytest -s -c other.ini "
        "-o xfail_strict=1 -p no:doctest -W ignore '--api-token=***' '--device=a b' "
        "test_it.py::test_it"
    )
    assert expected in run.output.splitlines()
    assert fails_alone(project, expected)


@pytest.mark.parametrize("where", ["ini", "variable"])
def test_selection_in_addopts_neither_adds_tests_nor_loses_this_one(project, where):
    addopts = "-m 'not slow' -W error::UserWarning test_it.py"
    project.ini("markers = slow", f"addopts = {addopts}" if where == "ini" else "")
    env = {"PYTEST_ADDOPTS": addopts} if where == "variable" else {}
    project.tests(
        """
    @pytest.mark.slow
    def test_slow(): import warnings; warnings.warn("x")
    def test_quick(): pass
    """
    )
    (command,) = commands(project.run("-m", "slow", env=env))
    assert fails_alone(project, command, **env)


def test_an_option_of_another_folder_s_conftest_is_left_out(project):
    project.write("a/conftest.py", "def pytest_addoption(parser): parser.addoption('--only-a')")
    project.tests("def test_a(): assert False", "a/test_a.py")
    project.tests("def test_b(): assert False", "b/test_b.py")
    in_a, in_b = commands(project.run("a", "b", "--only-a=1"))
    assert "--only-a=1" in in_a
    assert fails_alone(project, in_b)


def test_a_configuration_file_near_the_test_does_not_take_over(project):
    project.ini("filterwarnings = error::UserWarning")
    project.write("lib/pytest.ini", "[pytest]")
    project.tests("import warnings\ndef test_it(): warnings.warn('x')", "lib/test_it.py")
    assert fails_alone(project, *commands(project.run()))


def test_a_folder_with_a_bracket_is_reached_by_name(project):
    project.tests("def test_it(): assert False\ndef test_other(): pass", "t/v[1]/test_a.py")
    assert " 1 failed, 1 deselected in " in project.shell(*commands(project.run())).stdout


def test_errors_in_setup_and_collection_have_commands(project):
    project.tests("def test_it(no_such_fixture): pass")
    project.write("test_broken.py", "import gone_upstream")
    project.rules({"test": "test_broken.py", "action": "mute"})
    collection, setup = map(project.shell, commands(project.run()))
    assert (collection.returncode, "gone_upstream" in collection.stdout) == (2, True)
    assert (setup.returncode, "no_such_fixture" in setup.stdout) == (1, True)


def test_the_hook_adds_variables_from_the_exception(project):
    project.write(
        "conftest.py",
        "def pytest_quarantine_repro_env(item, excinfo): return {'SEED': excinfo.value.args[0]}",
    )
    project.tests("def test_it(): raise OSError(os.environ.get('SEED', 9))")
    (command,) = commands(project.run())
    assert "OSError: 9" in project.shell(command, SEED="1").stdout


def test_repro_commands_can_be_turned_off(project):
    project.tests("def test_it(): assert False")
    run = project.run("--quarantine-no-repro")
    assert (commands(run), "python -m pytest" in run.output) == ([], False)
