"""A breakage names the packages that changed, and suggests a command that mutes it."""

from pytest_quarantine.policy import breakages
from pytest_quarantine.policy.decide import decide

from support.history import Runs, result


def test_the_packages_that_changed_are_named_even_in_an_outage():
    tests = [f"tests/test_{n % 3}.py::test_{n}" for n in range(30)]
    failed = dict.fromkeys(tests, result("F", "TypeError: no axis 3"))
    runs = Runs().add(dict.fromkeys(tests, "P"), packages={"np": "1.0", "x": "1", "same": "1"})
    runs.add(failed, packages={"np": "2.0.dev1+cpu", "x": "2", "same": "1"})
    history = runs.add(failed, 4, packages={"np": "2.0.dev2", "x": "1", "same": "1"}).history()
    (found,) = breakages.find_breakages(history, decide(history, [], runs.now).broken_streaks)
    assert (found.last_good.commit, found.first_bad.commit) == ("c0", "c1")
    assert list(breakages.arguments_to_mute(history, found)) == [
        [
            *(f"tests/test_{n}.py" for n in range(3)),
            *("--action=mute", "--versions", "np>=2.0.dev1"),
            *("--error=TypeError: no axis *", "--platform=linux"),
        ]
    ]
