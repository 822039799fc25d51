"""The stages of `bisect`. Each lines up some steps from good to bad, and searches them.

From the history, we first ask whether the code or the packages are to blame. Then we search either
the commits, or the changed packages and after that the versions of one. Each search tests its own
two ends, so its answer does not rest on the answer of an earlier stage.
"""

from __future__ import annotations

import platform
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.version import Version

from pytest_quarantine.bisection.commits import CommitGraph
from pytest_quarantine.bisection.conclusion import BlamedCommit, BlamedPackage, SearchedLine
from pytest_quarantine.bisection.installer import CannotInstall, is_version
from pytest_quarantine.bisection.recorded import RecordedBreak
from pytest_quarantine.bisection.search import BayesianSearch, Found
from pytest_quarantine.bisection.steps import BisectStep, OutOfBudget, StepRunner
from pytest_quarantine.core.conditions import normalize_package_name
from pytest_quarantine.core.errors import InputError
from pytest_quarantine.core.text import plural
from pytest_quarantine.policy.breakages import PackageChange
from pytest_quarantine.system.files import repository_root

_Pins = frozenset[tuple[str, str | None]]


class Investigation:
    """One use of the command. Call one of the three public methods, once."""

    def __init__(self, runner: StepRunner, rootdir: Path) -> None:
        self._runner, self._rootdir = runner, rootdir
        self._graph = CommitGraph(rootdir)
        self._bad_end: BisectStep | None = None
        self.notes: list[str] = []
        self.was_interrupted = False

    def among_commits(self, good: str, bad: str) -> SearchedLine:
        """Search the commits after the ref `good`, up to the ref `bad`."""
        return self._search_commits(
            self._graph.resolve(good), self._graph.resolve(bad), frozenset()
        )

    def among_versions(self, requirement: Requirement) -> SearchedLine:
        """Search the versions that a requirement allows, up to the installed one."""
        package = normalize_package_name(requirement.name)
        installed = self._runner.user_packages.version(package)
        if installed is None:
            raise InputError(f"{package} is not installed; install the version that fails the test")
        if not is_version(installed):
            raise InputError(f"the installed version of {package}, {installed}, cannot be compared")
        wanted = requirement.specifier & f"<={Version(installed).public}"
        listed = self._list_versions(package, wanted)
        versions = [str(each) for each in listed if each < Version(installed)]
        versions += [installed] * requirement.specifier.contains(installed, prereleases=True)
        if len(versions) < 2:
            raise InputError(
                f"there is nothing to compare: {self._runner.installer.name} finds "
                f"{plural(len(versions), 'version')} of {requirement} "
                f"up to the installed {installed}"
            )
        steps = [_with_version(BisectStep(), package, version) for version in versions]
        return self._search_versions(package, steps)

    def between_runs(self, recorded: RecordedBreak) -> SearchedLine:
        """Search what has changed between two recorded runs."""
        good, bad = recorded.good, recorded.bad
        changes = self._changes_to_try(good.packages, bad.packages)
        old_pins = frozenset((change.package, change.before) for change in changes)
        new_pins = frozenset((change.package, change.after) for change in changes)
        old_code, new_code = self._recorded_commits(good.commit, bad.commit)
        if old_code == new_code and not changes:
            reason = "the good and the bad run have no difference in code or packages to try"
            advice = "Name an earlier start with --good or --package, or run `diagnose`."
            raise InputError(" ".join([f"{reason}.", *self.notes, advice]))
        if not (old_code and new_code) or old_code == new_code:
            return self._search_packages(new_code, changes)
        if not changes:
            return self._search_commits(old_code, new_code, frozenset())

        first = BisectStep(old_code, old_pins, label="the old code with the old packages")
        last = BisectStep(new_code, new_pins, label="the new code with the new packages")
        new_code_only = BisectStep(new_code, old_pins, label="the new code with the old packages")
        line = self._search([first, new_code_only, last], "states of the code and the packages")
        if line.finding is Found.RANGE:
            # The new code cannot run with the old packages, but the reverse may work.
            middle = BisectStep(old_code, new_pins, label="the old code with the new packages")
            line = self._search([first, middle, last], "states of the code and the packages")
        if line.finding is not Found.CULPRIT:
            return line
        if line.good.commit == line.bad.commit:
            return self._search_packages(line.bad.commit, changes)
        return self._search_commits(old_code, new_code, line.bad.pins)

    def _recorded_commits(self, good: str, bad: str) -> tuple[str | None, str | None]:
        """Return the commits of the two runs, or None twice if the working tree has to do."""
        if not (good and bad):
            self.notes.append(
                "The history does not name the commits, so the working tree was used."
            )
            return None, None
        try:
            return self._graph.resolve(good), self._graph.resolve(bad)
        except InputError:
            if good != bad:
                raise
        self.notes.append(f"The runs' commit {bad[:10]} is not here, so the working tree was used.")
        return None, None

    def _changes_to_try(
        self, old: Mapping[str, str], new: Mapping[str, str]
    ) -> list[PackageChange]:
        """Return the changes of packages that we can make here, and note the others."""
        if not (old and new):
            self.notes.append("The history does not have the packages of both runs.")
            return []
        user, changes = self._runner.user_packages, []
        for package in sorted(old.keys() | new.keys()):
            change = PackageChange(package, old.get(package), new.get(package))
            if change.before == change.after:
                continue
            if package == "python":
                here = platform.python_version()
                self.notes.append(f"Python changed too ({change}). All steps ran with {here}.")
            # The project's own version is a part of its code, and each run uses this plugin.
            elif package != "pytest-quarantine" and not user.is_built_from(
                package, repository_root(self._rootdir.resolve())
            ):
                try:
                    self._install(package, {change.before, change.after} - {user.version(package)})
                    changes.append(change)
                except CannotInstall as error:
                    self.notes.append(f"The change {change} was not tried, because {error}")
        # With additions first and removals last, no step lacks a package that another one needs.
        return sorted(changes, key=lambda change: (change.after is None, change.before is not None))

    def _install(self, package: str, versions: Iterable[str | None]) -> None:
        for version in filter(None, versions):
            if not (is_version(version) and _is_name(package)):
                raise CannotInstall("it is not a valid name and version")
            self._runner.show_progress(f"installing {package} {version}")
            self._runner.installer.install(package, SpecifierSet(f"=={version}"))

    def _search_packages(self, commit: str | None, changes: list[PackageChange]) -> SearchedLine:
        """Make the changes one after another to find the one at fault, and search its versions."""
        pins = {change.package: change.before for change in changes}
        steps = [BisectStep(commit, frozenset(pins.items()), label="the old packages")]
        for change in changes:
            pins[change.package] = change.after
            steps.append(
                BisectStep(commit, frozenset(pins.items()), label=f"changes up to {change}")
            )
        good, bad = steps[0], steps[-1]
        if len(changes) > 1:
            line = self._search(steps, "sets of packages")
            if line.finding is Found.RANGE:
                suspects = changes[steps.index(line.good) : steps.index(line.bad)]
                self.notes.append(
                    f"These changes could not be tried apart: {', '.join(map(str, suspects))}. "
                    "With --package, a version may bring the others along."
                )
            if line.finding is not Found.CULPRIT:
                return line
            good, bad = line.good, line.bad
        package, before, after = changes[steps.index(good)]
        if held_back := changes[steps.index(bad) :]:
            self.notes.append(
                f"{package} was searched without these other changes: "
                f"{', '.join(map(str, held_back))}. If the test still fails with the pin, one of "
                "them breaks it too, and --package finds its version."
            )
        between: list[Version] = []
        if before and after and is_version(before) and is_version(after):
            low, high = sorted([Version(before), Version(after)])
            listed = self._list_versions(package, SpecifierSet(f">={low.public},<={high.public}"))
            between = [each for each in listed if low < each < high]
            between.sort(reverse=Version(after) < Version(before))
        steps = [
            replace(good, label=f"{package} {before or '(absent)'}"),
            *(_with_version(good, package, str(version)) for version in between),
            replace(bad, label=f"{package} {after or '(absent)'}"),
        ]
        return self._search_versions(package, steps)

    def _list_versions(self, package: str, wanted: SpecifierSet) -> list[Version]:
        installer = self._runner.installer
        self._runner.show_progress(f"asking {installer.name} for the versions of {package}")
        return installer.versions(package, wanted)

    def _search_versions(self, package: str, steps: list[BisectStep]) -> SearchedLine:
        line = self._search(steps, f"versions of {package}")
        if line.finding not in (Found.CULPRIT, Found.RANGE):
            return line
        old, new = (self._runner.logs[step].versions for step in (line.good, line.bad))
        installed = self._runner.user_packages.version
        changes = {
            name: PackageChange(
                name, old.get(name, installed(name)), new.get(name, installed(name))
            )
            for name in sorted({package, *old, *new})
        }
        own = changes.pop(package)
        others = [change for change in changes.values() if change.before != change.after]
        return line._replace(package=BlamedPackage(own, others))

    def _search_commits(self, good: str, bad: str, pins: _Pins) -> SearchedLine:
        commits = self._graph.line_between(good, bad)
        if commits[0] != good:
            self.notes.append(
                f"{good[:10]} is on another branch, so the search began at {commits[0][:10]}, "
                "where the branches part."
            )
        line = self._search(_commit_steps(commits, pins), "commits")
        if (log := self._runner.logs.get(line.good)) and log.dependency_file:
            self.notes.append(
                f"All commits ran with the installed packages, although {log.dependency_file} has "
                f"changed since {line.good.label}. To give each commit its own packages, set "
                "baseline_setup and baseline_python."
            )
        if line.finding is not Found.CULPRIT:
            return line
        while inner := self._search_merged_branches(line):
            self.notes.append(f"{inner.bad.label} came in with the merge {line.bad.label}.")
            line = inner
        assert line.bad.commit
        return line._replace(
            commit=BlamedCommit(line.bad.commit, *self._graph.describe(line.bad.commit))
        )

    def _search_merged_branches(self, line: SearchedLine) -> SearchedLine | None:
        """If the culprit is a merge, return the search that blames a commit that it has merged."""
        assert line.good.commit and line.bad.commit
        for commits in self._graph.merged_lines(line.good.commit, line.bad.commit):
            inner = self._search(
                _commit_steps(commits, line.bad.pins), "commits of a merged branch"
            )
            if inner.finding is Found.CULPRIT and inner.bad != line.bad:
                return inner
            start = f"{line.bad.label} is a merge, and"
            if inner.finding is Found.CULPRIT:
                self.notes.append(f"{start} the test passes on its branch, at {inner.good.label}.")
            elif inner.finding is Found.RANGE:
                self.notes.append(
                    f"{start} the failure begins after {inner.good.label} on its branch, and at or "
                    f"before {inner.bad.label}. The commits between those were passed over."
                )
            else:
                self.notes.append(
                    f"{start} no single commit on its branch was shown to be at fault."
                )
        return None

    def _search(self, steps: Sequence[BisectStep], kind: str) -> SearchedLine:
        """Run the test until the search has an answer. Results of earlier stages count too."""
        runner, search = self._runner, BayesianSearch(len(steps))
        self._bad_end = self._bad_end or steps[-1]
        runner.show_progress(f"searching {len(steps)} {kind}")
        positions = {step: position for position, step in enumerate(steps)}
        counted: Counter[BisectStep] = Counter()
        try:
            while True:
                for step, log in runner.logs.items():
                    if (position := positions.get(step)) is None or position in search.passed_over:
                        continue
                    log.label = steps[position].label
                    if log.problem:
                        search.pass_over(position)
                        continue
                    for failed in log.results[counted[step] :]:
                        search.record(position, failed)
                    counted[step] = len(log.results)
                if search.answer() or self.was_interrupted:
                    break
                runner.run(steps[search.next_position()], self._bad_end)
        except OutOfBudget:
            pass
        except KeyboardInterrupt:
            self.was_interrupted = True
        finding, good, bad, confidence = search.answer_so_far()
        return SearchedLine(finding, steps[good], steps[bad], confidence, steps)


def _commit_steps(commits: Iterable[str], pins: _Pins) -> list[BisectStep]:
    return [BisectStep(commit, pins, label=commit[:10]) for commit in commits]


def _with_version(step: BisectStep, package: str, version: str) -> BisectStep:
    pins = frozenset((dict(step.pins) | {package: version}).items())
    return BisectStep(step.commit, pins, package, f"{package} {version}")


def _is_name(package: str) -> bool:
    """Say whether a name from a record is only a name, and no path, URL or option."""
    return re.fullmatch(r"[a-z0-9][a-z0-9-]*", package) is not None
