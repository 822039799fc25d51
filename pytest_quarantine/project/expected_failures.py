"""Update a directory of expected failures from run records, for the `expect` command.

Each file in such a directory is an `xfail` rule, which may be limited to some platforms. We group
the runs by their set of tags, and work out how each test did in each group. A file loses the
platforms on which its test always passed. A test that always failed on a platform gains that
platform, in its existing file or in a new one. If it failed as its file says but with other values,
the file's error is widened. A test that both passed and failed is flaky, and causes no change.
"""

from __future__ import annotations

import dataclasses
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from pytest_quarantine.core import conditions, rules
from pytest_quarantine.core.additions import widened_error
from pytest_quarantine.core.attempts import Failure, FailureKind, Outcome
from pytest_quarantine.core.error_patterns import error_pattern
from pytest_quarantine.core.errors import InputError
from pytest_quarantine.core.matching import RuleIndex, Target, spells_out
from pytest_quarantine.core.platform_outcomes import (
    GroupOutcome,
    OutcomesByTags,
    Platforms,
    Tags,
    combine,
    passes_on,
    platform_for,
    without_passing,
)
from pytest_quarantine.core.rules import Origin, Rule
from pytest_quarantine.core.selectors import selector_for
from pytest_quarantine.core.values import Action
from pytest_quarantine.core.verdicts import Verdict
from pytest_quarantine.formats import directory, issue_body
from pytest_quarantine.formats.base import ParsedList
from pytest_quarantine.formats.reading import decode
from pytest_quarantine.project import packages
from pytest_quarantine.records import reading
from pytest_quarantine.sources.locations import Location
from pytest_quarantine.system.files import absolute, replace_file, repository_root
from pytest_quarantine.system.locking import edit_lock

# A folder with one of these files is a part of the project, and not a directory of rules.
_PROJECT_FILES = (
    "conftest.py",
    "pyproject.toml",
    "pytest.ini",
    "pytest.toml",
    "setup.cfg",
    "tox.ini",
)
_PYTHON_FUNCTION = re.compile(rb"^[ \t]*(?:async )?def \w+\(", re.MULTILINE)


class ExpectedFailureChange(NamedTuple):
    """A change to one file of the directory."""

    # The kind is `added`, `widened`, `narrowed` or `removed`.
    kind: str
    file: str
    test: str
    # The file has these platforms after the change.
    platforms: Platforms
    # If the file's error was widened, these are the old and the new one.
    errors: tuple[str, str] | None = None


def update_directory(
    directory_argument: str,
    record_paths: Sequence[str],
    *,
    dry_run: bool,
    on_progress: Callable[[str], None],
) -> DirectoryUpdate:
    """Make a directory of expected failures agree with some run records, and return the changes.

    `directory_argument` is `DIR` or `PLATFORM=DIR`. With a platform, only the runs on that platform
    are used. With `dry_run`, nothing is written. `on_progress` is called for each record file.
    """
    location = Location.parse(directory_argument)
    directory_tags = frozenset(location.platform.split("+")) - {""}
    outcomes = _RecordedOutcomes(directory_tags)
    folder = Path(location.where)
    all_packages = packages.Packages(Path.cwd())
    # A package's rootdir is None if nothing in this checkout reveals it.
    tests_by_rootdir: dict[Path | None, set[str]] = {}
    for record_path in record_paths:
        for path in reading.find_records(Path(record_path)):
            on_progress(f"reading {path}")
            record = reading.read(path, str(path))
            if outcomes.add(record.entries):
                tests = tests_by_rootdir.setdefault(all_packages.rootdir_of(record), set())
                tests.update(entry.test for entry in record.entries)
    if not outcomes.tag_sets:
        platform_note = f" that ran on {location.platform}" if directory_tags else ""
        raise InputError(f"these records contain no test{platform_note}")
    rootdirs = {rootdir for rootdir in tests_by_rootdir if rootdir}
    warning = _check_package(folder, rootdirs, all_packages)
    for rootdir in rootdirs:
        all_packages.refuse_shared_ids(rootdir, str(folder), tests_by_rootdir[rootdir])
    try:
        with edit_lock(folder, location.where):
            _check_is_directory_of_rules(folder)
            update = DirectoryUpdate(folder, outcomes, directory_tags)
            if not dry_run:
                update.write()
    except OSError as error:
        raise InputError(f"{error.filename or folder}: {error.strerror}") from None
    if warning:
        update.notes.append(warning)
    return update


def _check_package(
    folder: Path, rootdirs: set[Path], all_packages: packages.Packages
) -> str | None:
    """Raise InputError unless the runs are of one package, and the directory can be for it.

    The ids in a directory start at the rootdir of the run that reads it. The result of one
    package's test must therefore not change the file of a namesake in another package. This returns
    a warning if we cannot tell whether the package's runs read the directory.
    """
    if len(rootdirs) > 1:
        names = " and ".join(sorted(map(packages.shown, rootdirs)))
        raise InputError(
            f"these runs have different rootdirs, {names}, so one id may name different tests; "
            "give the records of one package at a time, with that package's directory"
        )
    path = Path(absolute(str(folder), Path.cwd()))
    rootdir = next(iter(rootdirs), None)
    if rootdir is None or rootdir in path.parents:
        return None
    name = packages.shown(rootdir)
    top = repository_root(rootdir)
    is_in_other_package = any(
        packages.is_configured(parent)
        for parent in path.parents
        if parent not in rootdir.parents and (top in parent.parents or Path.cwd() in parent.parents)
    )
    if rootdir == Path.cwd() and not is_in_other_package:
        return None
    if packages.names_as_source(all_packages.at(rootdir), str(folder)):
        return None
    advice = f"name it in quarantine_expected_failures there, or use a directory inside {name}"
    if is_in_other_package:
        raise InputError(
            f"these runs have the rootdir {name}, but {folder} is in another package; {advice}"
        )
    return f"these runs have the rootdir {name}, whose settings do not name {folder}; {advice}"


def _check_is_directory_of_rules(folder: Path) -> None:
    """Raise InputError if a folder plainly holds tests, a project or run records.

    Such a folder is most likely there because the directory's argument was forgotten.
    """
    for path in sorted(folder.iterdir()) if folder.exists() else ():
        is_test_file = path.match("test_*.py") or path.match("*_test.py")
        if (
            path.name in _PROJECT_FILES
            or path.match("run-*.jsonl")
            or (is_test_file and _is_program(path))
        ):
            raise InputError(
                f"{folder} is not a directory of expected failures, because it holds {path.name}; "
                "name that directory first, and then the records"
            )


def _is_program(path: Path) -> bool:
    """Say whether a file is a script or Python code. A rule's file may also be called test_a.py."""
    content = path.read_bytes() if path.is_file() else b""
    is_python_code = path.suffix == ".py" and _PYTHON_FUNCTION.search(content) is not None
    return is_python_code or content.startswith(b"#!/")


class _RecordedOutcomes:
    """Collect how each test did under each set of tags, over many run records."""

    def __init__(self, directory_tags: Tags) -> None:
        """Only the results that have all of `directory_tags` will be kept."""
        self._directory_tags = directory_tags
        self._outcomes: dict[str, dict[Tags, GroupOutcome]] = defaultdict(dict)
        self.tag_sets: set[Tags] = set()
        # These are the failures that no rule covered, by test and set of tags.
        self.uncovered_failures: dict[tuple[str, Tags], list[Failure]] = defaultdict(list)
        # For each test, these are the files whose rules a run applied, each as `folder/name`. A run
        # can match a rule through an alias of the test, and a test id alone does not reveal that.
        self.applied_files: dict[str, set[str]] = defaultdict(set)

    def add(self, entries: list[reading.RecordedTest]) -> bool:
        """Take in the results of one run, and say whether any of them was kept."""
        was_any_kept = False
        for entry in entries:
            # An entry without `::` is about a whole file or folder, and not about a test.
            if "::" not in entry.test or not self._directory_tags <= entry.tags:
                continue
            was_any_kept = True
            # A run in CI and a run on a developer's machine belong in the same group.
            tags = entry.tags - {"ci"}
            self.tag_sets.add(tags)
            outcomes = self._outcomes[entry.test]
            earlier = outcomes.get(tags, GroupOutcome.NOT_RUN)
            outcomes[tags] = combine([earlier, *_attempt_outcomes(entry)])
            if entry.verdict in (Verdict.FAILED, Verdict.PREEXISTING):
                for attempt in entry.attempts:
                    self.uncovered_failures[entry.test, tags] += attempt.failures
            for rule in entry.rules:
                self.applied_files[entry.test].add("/".join(rule.source.split("/")[-2:]))
        return was_any_kept

    @property
    def tests(self) -> list[str]:
        return sorted(self._outcomes)

    def by_tags(self, tests: list[str]) -> OutcomesByTags:
        """Return the combined outcome of `tests` under each set of tags that any run had."""
        return {
            tags: combine(self._outcomes[test].get(tags, GroupOutcome.NOT_RUN) for test in tests)
            for tags in sorted(self.tag_sets, key=sorted)
        }


class DirectoryUpdate:
    """The changes that make a directory agree with the recorded outcomes.

    The constructor reads the directory and plans the changes. Nothing is written before `write`.
    """

    def __init__(self, folder: Path, outcomes: _RecordedOutcomes, directory_tags: Tags) -> None:
        self._folder = folder
        self._outcomes = outcomes
        self._directory_tags = directory_tags
        # This holds the new rule of each changed file. None means that the file is to be removed.
        self._planned_rules: dict[str, Rule | None] = {}
        # These are the rules of the new files, by test.
        self._added_rules: dict[str, list[Rule]] = defaultdict(list)
        # These names are in lower case, because some file systems ignore case.
        self._used_names: set[str] = set()
        parsed = ParsedList(folder.as_posix(), Action.XFAIL)
        if folder.exists():
            self._used_names = {path.name.lower() for path in folder.iterdir()}
            directory.read(folder, parsed)
        # The notes are warnings about invalid files, and about cases that a person has to decide.
        self.notes = list(parsed.problems)
        # The rules of one file differ only in their selectors, so the first stands for them all.
        self._stored_rules = {_file_name(rule): rule for rule in reversed(parsed.rules)}
        self._rules_by_test = self._match_rules(parsed.rules)
        self._plan_passing_tests(parsed.rules)
        for test in outcomes.tests:
            self._plan_failing_test(test)
        self.changes = [
            self._describe_change(name, rule)
            for name, rule in self._planned_rules.items()
            if rule is None or rule != self._stored_rules.get(name)
        ]

    def write(self) -> None:
        self._folder.mkdir(parents=True, exist_ok=True)
        for name, rule in self._planned_rules.items():
            if rule is None:
                (self._folder / name).unlink()
            else:
                text = self._new_text(name, rule)
                replace_file(self._folder / name, text.encode("utf-8", "backslashreplace"))

    def _match_rules(self, directory_rules: list[Rule]) -> dict[str, list[Rule]]:
        """Return, for each recorded test, the rules that match its id or that a run applied."""
        index = RuleIndex(directory_rules)
        rules_by_file = {self._recorded_name(_file_name(rule)): rule for rule in directory_rules}
        rules_by_test = {}
        for test in self._outcomes.tests:
            matched = index.select(Target.from_id(test))
            applied = (rules_by_file.get(name) for name in self._outcomes.applied_files[test])
            through_aliases = [rule for rule in applied if rule and rule not in matched]
            rules_by_test[test] = matched + through_aliases
        return rules_by_test

    def _plan_passing_tests(self, directory_rules: list[Rule]) -> None:
        """Narrow or remove each file whose test now passes on some of the file's platforms."""
        rules_by_file: dict[str, list[Rule]] = defaultdict(list)
        for rule in directory_rules:
            rules_by_file[_file_name(rule)].append(rule)
        tests_by_file: dict[str, list[str]] = defaultdict(list)
        for test, test_rules in self._rules_by_test.items():
            for name in {_file_name(rule) for rule in test_rules}:
                tests_by_file[name].append(test)
        for name, tests in sorted(tests_by_file.items()):
            self._narrow_file(name, rules_by_file[name], tests)

    def _narrow_file(self, name: str, file_rules: list[Rule], tests: list[str]) -> None:
        """Take from one file the platforms on which its `tests` pass."""
        if any(rule.action != Action.XFAIL for rule in file_rules):
            return
        rule = self._stored_rules[name]
        if rule.versions and not self._was_applied(name, tests):
            # The file is for other versions of a package, so these runs say nothing about it.
            return
        platforms = tuple(rule.platforms)
        passing_tests = [
            test for test in tests if passes_on(platforms, self._outcomes.by_tags([test]))
        ]
        remaining = without_passing(platforms, self._outcomes.by_tags(tests), self._directory_tags)
        # A rule for a class or a whole test file may be needed for tests that these runs lack.
        covers_other_tests = len(file_rules) > 1 or not all(
            spells_out(rule, test) for test in tests
        )
        if passing_tests and (covers_other_tests or remaining == platforms):
            self.notes.append(
                f"{self._shown_path(name)}: {passing_tests[0]} passes, but the file covers other "
                "tests or runs too; edit it by hand"
            )
        elif remaining is None:
            self._plan_rule(name, None)
        elif remaining != platforms:
            self._plan_rule(name, dataclasses.replace(rule, platforms=remaining))

    def _was_applied(self, name: str, tests: list[str]) -> bool:
        """Say whether any run applied a rule from this file to one of `tests`."""
        recorded_name = self._recorded_name(name)
        return any(recorded_name in self._outcomes.applied_files[test] for test in tests)

    def _plan_failing_test(self, test: str) -> None:
        """Make a test an expected failure wherever it always failed and no rule covered that."""
        outcomes = self._outcomes.by_tags([test])
        for tags, outcome in outcomes.items():
            failures = self._outcomes.uncovered_failures.get((test, tags))
            if outcome is not GroupOutcome.FAILS or not failures:
                continue
            existing_rules = [
                rule
                for rule in self._rules_by_test[test]
                if conditions.platforms_hold(tuple(rule.platforms), tags)
            ]
            if existing_rules:
                self._widen_error(test, existing_rules, failures)
            elif platform := platform_for(tags, outcomes, self._directory_tags):
                self._widen_or_add(test, platform, failures)
            else:
                self.notes.append(
                    f"{test} is left out: no platform tag separates the runs in which it fails "
                    "from its other runs"
                )

    def _widen_error(self, test: str, existing_rules: list[Rule], failures: list[Failure]) -> None:
        """Widen the test's own file if it failed with other values, and otherwise leave a note."""
        if any(_covers(rule, failures) for rule in existing_rules):
            return
        # A rule with `versions` or `expires` may not have applied to the run at all, so its error
        # need not be the reason that the failure was not covered.
        applied_rules = [
            rule
            for rule in existing_rules
            if not (rule.versions or rule.expires) or self._was_applied(_file_name(rule), [test])
        ]
        for name, rule in self._own_files(test, applied_rules):
            if error := widened_error(rule.error, error_pattern(failures)):
                self._plan_rule(name, dataclasses.replace(rule, error=error))
                return
        if applied_rules:
            origin = rules.origin(applied_rules[0])
            self.notes.append(f"{test} fails with an error that {origin} does not cover")

    def _widen_or_add(self, test: str, platform: str, failures: list[Failure]) -> None:
        """Add `platform` to the test's own file if that is for this failure, or else add a file."""
        seen = error_pattern(failures)
        candidates = [*self._rules_by_test[test], *self._added_rules[test]]
        for name, rule in self._own_files(test, candidates):
            error = rule.error if _covers(rule, failures) else widened_error(rule.error, seen)
            if error or rule.error is None:
                platforms = (*rule.platforms, platform)
                self._plan_rule(name, dataclasses.replace(rule, platforms=platforms, error=error))
                return
        selector = selector_for(test)
        if issue_body.parse(issue_body.with_fields("", {"test": selector})).tests != [selector]:
            self.notes.append(f"{test} is left out: its id cannot be written on a Test: line")
            return
        if seen is None:
            self.notes.append(f"the error of {test} is not known, so its file covers any failure")
        name = issue_body.file_name(test, self._used_names)
        self._used_names.add(name.lower())
        origin = Origin(self._shown_path(name))
        rule = Rule(selector, Action.XFAIL, platforms=(platform,), error=seen, _origin=origin)
        self._added_rules[test].append(rule)
        self._plan_rule(name, rule)

    def _own_files(self, test: str, test_rules: list[Rule]) -> Iterator[tuple[str, Rule]]:
        """Yield the name and the planned rule of each file that is for this test alone."""
        for rule in test_rules:
            name = _file_name(rule)
            # A rule has no `place` if it is the only rule in its file.
            is_own_file = rule.test in (test, selector_for(test)) and not rules.origin(rule).place
            planned = self._planned_rules.get(name, rule)
            if is_own_file and rule.action == Action.XFAIL and planned:
                yield name, planned

    def _plan_rule(self, name: str, rule: Rule | None) -> None:
        """Plan that a file holds this rule, or that the file is removed."""
        if _is_program(self._folder / name):
            self.notes.append(f"{self._shown_path(name)} is a program, so it was not changed")
        else:
            self._planned_rules[name] = rule

    def _describe_change(self, name: str, new: Rule | None) -> ExpectedFailureChange:
        file, old = self._shown_path(name), self._stored_rules.get(name)
        if new is None:
            return ExpectedFailureChange("removed", file, self._stored_rules[name].test, ())
        platforms = tuple(new.platforms)
        if old is None:
            return ExpectedFailureChange("added", file, new.test, platforms)
        if old.error and new.error and old.error != new.error:
            return ExpectedFailureChange(
                "widened", file, new.test, platforms, (old.error, new.error)
            )
        is_narrower = all(
            conditions.platforms_hold(tuple(old.platforms), frozenset(platform.split("+")))
            for platform in platforms
        )
        return ExpectedFailureChange(
            "narrowed" if is_narrower else "widened", file, new.test, platforms
        )

    def _new_text(self, name: str, new: Rule) -> str:
        """Return the text of a file with its planned rule. Its other lines stay as they are."""
        fields: dict[str, object] = {"platforms": new.platforms, "error": new.error}
        if (old := self._stored_rules.get(name)) is None:
            return issue_body.with_fields("", {"test": new.test, **fields})
        changed = {field: value for field, value in fields.items() if value != getattr(old, field)}
        return issue_body.with_fields(decode((self._folder / name).read_bytes()), changed)

    def _shown_path(self, name: str) -> str:
        return (self._folder / name).as_posix()

    def _recorded_name(self, name: str) -> str:
        """Return the name of a file as `_RecordedOutcomes.applied_files` spells it."""
        return f"{self._folder.resolve().name}/{name}"


def _attempt_outcomes(entry: reading.RecordedTest) -> Iterator[GroupOutcome]:
    """Yield an outcome for each attempt that shows whether the test passes or fails."""
    for attempt in entry.attempts:
        # These two kinds of failure do not come from the test's own code.
        if attempt.has(FailureKind.FINAL) or attempt.has(FailureKind.PASSED_UNEXPECTEDLY):
            continue
        if attempt.outcome in (Outcome.FAILED, Outcome.PASSED):
            yield GroupOutcome.FAILS if attempt.failures else GroupOutcome.PASSES


def _file_name(rule: Rule) -> str:
    """Return the name of the file in the directory that holds this rule."""
    return rules.origin(rule).source.rpartition("/")[2]


def _covers(rule: Rule, failures: list[Failure]) -> bool:
    """Say whether a rule's `error` matches all of these failures."""
    return rule.error is None or all(failure.matches(rule.error) for failure in failures)
