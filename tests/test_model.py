"""Random suites, run for real and held against a model that shares no code with the plugin.

QUARANTINE_TESTS_SUITES sets how many; each is made from its number.
"""

import os
import random
from collections import Counter

import pytest

SCOPES = ["session", "module", "class", "function"]
# What an attempt does: pass, skip, or raise A or B in setup, call, a subtest or teardown; or die.
STEPS = (
    ["pass"] * 6 + ["skip"] + [f"{p}:{e}" for p in ("setup", "call", "sub", "down") for e in "AB"]
)
RUNTIME = """
import os, pytest
from tally import count, note

class A(Exception): pass
class B(Exception): pass
ERRORS = {"A": A, "B": B}

def act(step, phase):
    for part in step.split("+"):
        if part.startswith(phase + ":"):
            raise ERRORS[part[-1]]("boom")

def scoped(scope):
    @pytest.fixture(scope=scope, name=scope + "_fixture")
    def fixture(request):
        note(f"up {scope} {os.getpid()}")
        yield
        note(f"down {scope} {os.getpid()}")
        if scope == "module" and request.module.LEAKS:
            raise A("boom")
    return fixture

session_, module_, class_, function_ = map(scoped, ["session", "module", "class", "function"])

@pytest.fixture
def step(request):
    script = request.module.SCRIPTS[request.node.name]
    step = script[min(count(request.node.name), len(script)) - 1]
    act(step, "setup")
    yield step
    act(step, "down")

@pytest.fixture
def body(step, subtests):
    def run():
        if step == "die":
            note(f"died - {os.getpid()}")
            os._exit(0)
        if step == "skip":
            pytest.skip()
        with subtests.test():
            act(step, "sub")
        act(step, "call")
    return run
"""


def errors_of(step):
    return {"Crash"} if step == "die" else {part[-1] for part in step.split("+") if ":" in part}


def model(script, rules, reruns):
    """Return the verdict, and how many attempts lead to it."""

    def having(action, errors):
        named = [rule for rule in rules if rule["action"] == action]
        return [rule for rule in named if "error" not in rule or errors == {rule["error"][0]}]

    actions = {rule["action"] for rule in rules}
    if "skip" in actions:
        return "skipped", 0
    trouble, budget = None, 0
    for number in range(1, 99):
        step = script[min(number, len(script)) - 1]
        errors = errors_of(step)
        if errors:
            seen = (
                "muted"
                if having("mute", errors)
                else "xfailed"
                if having("xfail", errors)
                else "failed"
            )
        elif step == "skip":
            seen = "skipped"
        else:
            seen = (
                "unexpected-success" if "xfail" in actions and "mute" not in actions else "passed"
            )
        if seen == "failed" or (seen == "unexpected-success" and trouble != "failed"):
            trouble = seen
            budget = max([reruns, *(rule["reruns"] for rule in having("rerun", errors))])
        elif trouble is None:
            return seen, number
        elif seen in ("passed", "xfailed"):
            return "flaky", number
        if number > budget:
            return trouble, number
    raise AssertionError("the model does not end")


def make_suite(project, rng, may_die):
    """Write a suite, and return its tests' scripts and rules, and the modules that leak."""
    steps = [*STEPS, "call:A+down:B", "sub:A+call:A", *["die"] * may_die]
    tests, leaks = {}, []
    for module in range(3):
        scripts, lines = {}, []
        # A death would take the leak with it, as it would without us.
        leaky = not may_die and rng.random() < 0.15
        for group in range(3):
            in_class = rng.random() < 0.5
            lines += [f"class TestGroup{group}:"] * in_class
            for _ in range(rng.randint(1, 3)):
                name = f"test_{len(tests)}"
                scripts[name] = rng.choices(steps, k=rng.randint(1, 3))
                rules = []
                for action in rng.choices(
                    ["skip", "mute", "xfail", "rerun"], [1, 4, 3, 4], k=rng.randrange(3)
                ):
                    rule = {"test": name, "action": action, "reruns": rng.randrange(4)}
                    rules.append(
                        rule
                        | ({"error": f"{rng.choice('AB')}: boom"} if rng.random() < 0.5 else {})
                    )
                tests[name] = (scripts[name], rules, module)
                used = [f"{scope}_fixture" for scope in SCOPES if leaky or rng.random() < 0.5]
                arguments = ", ".join(["self"] * in_class + used + ["body"])
                lines.append("    " * in_class + f"def {name}({arguments}): body()")
        project.write(
            f"test_m{module}.py", "\n".join([f"LEAKS = {leaky}; SCRIPTS = {scripts}", *lines])
        )
        leaks += [module] * leaky
    return tests, leaks


@pytest.mark.parametrize("seed", range(int(os.environ.get("QUARANTINE_TESTS_SUITES", "12"))))
def test_a_random_suite_ends_as_the_model_says(project, seed):
    rng = random.Random(seed)
    how = [[], ["-n1"], ["--quarantine-survive-crashes"], ["-n2", "--quarantine-survive-crashes"]][
        seed % 4
    ]
    tests, leaks = make_suite(project, rng, may_die=seed % 4 >= 2)
    reruns = rng.randrange(3)
    expected = {name: model(script, rules, reruns) for name, (script, rules, _) in tests.items()}
    for module in leaks:
        names = [name for name, test in tests.items() if test[2] == module]
        if any(expected[name][1] for name in names):
            expected[names[-1]] = ("failed", expected[names[-1]][1])
    left_out = set()
    if rng.random() < 0.5 and not leaks:
        # Half the suites are green, or the exit code would say nothing.
        left_out = {
            n for n, (verdict, _) in expected.items() if verdict in ("failed", "unexpected-success")
        }
        left_out.discard(rng.choice([None, *sorted(left_out)[:1]]))
    expected = {name: outcome for name, outcome in expected.items() if name not in left_out}
    project.rules(*(rule for _, rules, _ in tests.values() for rule in rules))
    keep = (
        "def pytest_collection_modifyitems(items):\n"
        f"    items[:] = [item for item in items if item.name not in {left_out}]"
    )
    project.write("conftest.py", RUNTIME + keep)

    run = project.run(f"--quarantine-reruns={reruns}", "--tb=short", *how)

    verdicts = {name.rpartition("::")[2]: verdict for name, verdict in run.verdicts.items()}
    assert {name: (verdicts[name], project.count(name)) for name in verdicts} == expected
    red = {
        name for name, verdict in verdicts.items() if verdict in ("failed", "unexpected-success")
    }
    assert run.exit == run.record[-1]["exit"] == int(bool(red))

    cases = list(run.junit.iter("testcase"))
    assert sorted(case.get("name") for case in cases) == sorted(expected)
    assert {c.get("name") for c in cases if {"failure", "error"} & {e.tag for e in c}} == red

    for word in ("muted", "flaky", "xfailed"):
        assert run.counts.get(word, 0) == list(verdicts.values()).count(word)
    summary = run.output.partition("short test summary info")[2].partition("= quarantine =")[0]
    assert {
        line.partition(" - ")[0].rpartition("::")[2].strip()
        for line in summary.splitlines()
        if "::" in line
    } == red

    events = [event.split() for event in project.events]
    died = {pid for word, _, pid in events if word == "died"}
    depth = Counter()
    for word, scope, pid in events:
        depth[scope, pid] += {"up": 1, "down": -1, "died": 0}[word]
        assert depth[scope, pid] in (0, 1)
    assert {pid for (_, pid), held in depth.items() if held} <= died
