"""Hold what `bisect` has found, and word it as text, as Markdown and as JSON."""

from __future__ import annotations

import math
import platform
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from packaging.version import Version

from pytest_quarantine.bisection.child import NOT_COLLECTED
from pytest_quarantine.bisection.installer import is_version
from pytest_quarantine.bisection.search import Found
from pytest_quarantine.bisection.steps import BisectStep, StepLog, StepRunner
from pytest_quarantine.core import markdown, shell
from pytest_quarantine.core.attempts import Failure, FailureKind
from pytest_quarantine.core.conditions import requirement_from_change
from pytest_quarantine.core.error_patterns import shown
from pytest_quarantine.core.messages import headline
from pytest_quarantine.core.selectors import selector_for
from pytest_quarantine.core.text import plural
from pytest_quarantine.policy.breakages import PackageChange
from pytest_quarantine.project.status import command_line

# The text shows this many steps, which are those nearest to the culprit. The JSON has them all.
_STEPS_SHOWN = 12
_SITE_PACKAGES = r"""[^\s'"(]{0,300}[/\\]site-packages"""


class BlamedCommit(NamedTuple):
    """The commit that broke the test."""

    hash: str
    subject: str
    author: str


class BlamedPackage(NamedTuple):
    """The package whose change broke the test, and the others that changed because of it."""

    change: PackageChange
    others: Sequence[PackageChange]


class SearchedLine(NamedTuple):
    """A line of steps, and the answer of its search. See `SearchAnswer` for `good` and `bad`."""

    finding: Found
    good: BisectStep
    bad: BisectStep
    confidence: float
    steps: Sequence[BisectStep]
    commit: BlamedCommit | None = None
    package: BlamedPackage | None = None


class Conclusion:
    """The answer of the last stage, with its evidence and what to do about it."""

    def __init__(self, line: SearchedLine, runner: StepRunner, notes: Sequence[str]) -> None:
        self._line, self._runner, self._notes = line, runner, list(notes)
        if changed := sorted(file.as_posix() for file in runner.changed_files):
            self._notes.append(
                f"The test has written to {plural(len(changed), 'file')} of yours, which may now "
                f"hold the results of another version: {', '.join(changed)}"
            )
        self.test = runner.test
        self._example = next(map(_without_throwaway_paths, runner.failure.examples), None)
        self._tried = [step for step in line.steps if step in runner.logs]
        # We round down, so that we never claim to be certain.
        self._confidence = min(math.floor(line.confidence * 1000), 999) / 1000

    def _summary(self, quote: Callable[[str], str] = str) -> tuple[str, str]:
        """Return a label and the main sentence. `quote` is applied to the names in it."""
        line, logs = self._line, self._runner.logs
        good, bad = quote(line.good.label), quote(line.bad.label)
        if line.finding is Found.CULPRIT:
            about = f"{line.commit.subject} ({line.commit.author})" if line.commit else ""
            return "culprit", f"{bad} {quote(about)}" if about else bad
        if line.finding is Found.RANGE:
            reason = "The steps between them had to be passed over."
            return "range", f"The failure begins after {good}, and at or before {bad}. {reason}"
        if line.finding is Found.NOBODY:
            oldest = "good end" if line.bad == line.steps[0] else "oldest step that could be tried"
            return "nobody", f"The test already has this failure at the {oldest}, {bad}."
        if line.finding is Found.NOT_REPRODUCED:
            summary = quote(logs[line.bad].summary)
            return "unknown", f"The failure did not occur at the bad end, {bad}: {summary}"
        if not line.confidence:
            return "unknown", f"The search stopped before the failure had occurred at {bad}."
        where = f"If there is a culprit, it is after {good}, and at or before {bad}."
        return "unknown", f"The search stopped early. {where}"

    def labelled_lines(self) -> Iterator[tuple[str, str]]:
        """Yield the lines of the text, each with the label that stands before it."""
        yield self._summary()
        if self._example:
            yield "error", headline(self._example.error)
        elif self._runner.failure.pattern:
            yield "wanted", shown(self._runner.failure.pattern)
        yield "evidence", self._effort()
        for log in self._shown_logs():
            yield "", f"{log.label} {log.summary}"
        if self._line.package and self._line.package.others:
            others = ", ".join(map(str, self._line.package.others))
            yield "brings", f"{others}. The fault may lie there instead."
        for note in self._notes:
            yield "note", note
        if pin := self._pin():
            yield "pin", pin
        if mute := self._mute_command():
            yield "mute", mute
        if advice := self._advice():
            yield "next", advice

    def _effort(self) -> str:
        runner = self._runner
        effort = f"{plural(runner.run_count, 'run')} at {plural(len(runner.logs), 'step')}"
        return f"{self._confidence:.1%} confidence, from {effort}" if self._confidence else effort

    def _shown_logs(self) -> list[StepLog]:
        tried, bad = self._tried, self._line.bad
        middle = tried.index(bad) if bad in tried else len(tried)
        start = max(0, min(middle - _STEPS_SHOWN // 2, len(tried) - _STEPS_SHOWN))
        return [self._runner.logs[step] for step in tried[start : start + _STEPS_SHOWN]]

    def _pin(self) -> str | None:
        """Return a requirement that keeps the bad versions out."""
        if not self._line.package:
            return None
        package, before, after = self._line.package.change
        if not (before and is_version(before)):
            return None
        if not (after and is_version(after)) or Version(before).public == Version(after).public:
            return f"{package}=={before}"
        # The pin names the good version, because versions that we have not tried may lie between.
        old, new = Version(before), Version(after)
        return f"{package}{'>=' if new < old else '<='}{old.public}"

    def _mute_command(self) -> str | None:
        """Return the command that mutes this failure with the bad versions, if a rule can."""
        pattern, blamed = self._runner.failure.pattern_for_rule, self._line.package
        if not (blamed and pattern and self._example) or self._example.kind is FailureKind.FINAL:
            return None
        package, before, after = blamed.change
        if not (after and (versions := requirement_from_change(package, before, after))):
            return None
        test = selector_for(self._runner.failed_id)
        return command_line(
            "add", test, "--action=mute", "--versions", versions, f"--error={pattern}"
        )

    def _advice(self) -> str:
        line = self._line
        if line.commit:
            return f"Fix or revert it. To see what it changed: git show {line.commit.hash[:10]}"
        if line.finding is Found.CULPRIT and line.package and not line.package.change.after:
            return "The test needs this package, so add it to your requirements."
        if line.finding is Found.CULPRIT:
            return "Run this again with --markdown for a report to the package's maintainers."
        if line.finding is Found.RANGE:
            return "If a step above has really had the same failure, give --error a text in both."
        if line.finding is Found.NOBODY:
            other = "the packages with --package" if line.bad.commit else "the commits with --good"
            return f"Start further back, or search {other}. If the test is flaky, run `diagnose`."
        if line.finding is Found.UNFINISHED:
            return "Run this again, and let it run for longer. --budget limits its time."
        if self._runner.logs[line.bad].problem == NOT_COLLECTED:
            return "Check the test's id. `pytest --collect-only -q` lists the ids."
        if self._runner.logs[line.bad].problem:
            return ""
        return (
            "The test may fail only after other tests, on another machine, or with changes that "
            "are not committed. `diagnose` can tell."
        )

    def to_markdown(self) -> str:
        """Return a report for the people who can fix the failure."""
        line, code = self._line, markdown.code
        summary = self._summary(code)[1]
        if line.finding is Found.CULPRIT:
            summary = (
                f"The failure begins with {summary}. The step before is {code(line.good.label)}."
            )
        parts = [f"### {code(self.test)} fails", summary]
        if self._example:
            parts.append(markdown.fenced(self._example.error))
        if line.package and line.package.others:
            others = ", ".join(code(str(each)) for each in line.package.others)
            parts.append(f"Other packages change with it, and the fault may lie there: {others}.")
        rows = (f"- {code(log.label)}: {code(log.summary)}" for log in self._shown_logs())
        system = f"Python {platform.python_version()} on {platform.system()} {platform.machine()}"
        parts += ["\n".join(rows), f"That is {self._effort()}, with {system}."]
        parts += map(code, self._notes)
        if line.finding is Found.CULPRIT:
            parts += ["To reproduce it:", markdown.fenced("\n".join(self._reproduction()), "sh")]
        if self._example and self._example.traceback:
            parts.append(markdown.folded_traceback(self._example.traceback))
        return "\n\n".join(filter(None, parts))

    def _reproduction(self) -> Iterator[str]:
        step = self._line.bad
        versions = sorted((dict(step.pins) | dict(self._runner.logs[step].versions)).items())
        commands = [["git", "checkout", step.commit]] if step.commit else []
        if pins := [f"{package}=={version}" for package, version in versions if version]:
            commands.append(["pip", "install", *pins])
        if absent := [package for package, version in versions if not version]:
            commands.append(["pip", "uninstall", *absent])
        commands.append(["python", "-m", "pytest", self.test])
        return (shell.command_line(words, {}, shell.LOCAL_SHELL) for words in commands)

    def to_json(self) -> dict[str, Any]:
        line, logs = self._line, self._runner.logs
        package = line.package
        has_ends = line.finding not in (Found.NOBODY, Found.NOT_REPRODUCED) and line.confidence
        return {
            "test": self.test,
            "result": line.finding.value,
            "commit": line.commit.hash if line.commit else None,
            "package": package.change.package if package else None,
            "version": package.change.after if package and line.finding is Found.CULPRIT else None,
            "confidence": self._confidence,
            "last_good": _step_as_json(line.good) if has_ends else None,
            "first_bad": _step_as_json(line.bad) if has_ends else None,
            "error": self._example.error if self._example else None,
            "brings": [each._asdict() for each in package.others] if package else [],
            "pin": self._pin(),
            "mute": self._mute_command(),
            "notes": list(self._notes),
            "runs": self._runner.run_count,
            "steps": [
                _step_as_json(step)
                | {"runs": len(log.results), "failures": sum(log.results)}
                | {"passed_over": log.problem or None}
                for step, log in logs.items()
            ],
        }


def _without_throwaway_paths(failure: Failure) -> Failure:
    error, traceback = (
        re.sub(_SITE_PACKAGES, "<site-packages>", text)
        for text in (failure.error, failure.traceback)
    )
    return failure._replace(error=error, traceback=traceback)


def _step_as_json(step: BisectStep) -> dict[str, Any]:
    return {"commit": step.commit, "packages": dict(sorted(step.pins))}
