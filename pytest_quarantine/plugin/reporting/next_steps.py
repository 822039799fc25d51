"""Write the end of our summary, which says what the run's failures are and what to do next.

A run with hundreds of failures usually has only a few errors, so the failures are grouped by error.
The section then gives the command that quarantines them, that widens a rule, or that removes the
rules of the muted tests that pass again.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import pytest

from pytest_quarantine.core import error_patterns, messages, shell
from pytest_quarantine.core.attempts import Failure, FailureKind
from pytest_quarantine.core.rules import Rule, origin
from pytest_quarantine.core.text import one_line, plural
from pytest_quarantine.core.values import Action
from pytest_quarantine.core.verdicts import Mode, Result, Verdict
from pytest_quarantine.plugin.faults import Faults, Job
from pytest_quarantine.plugin.planning.active_rules import ActiveRules
from pytest_quarantine.plugin.reporting.results import ResultCollector
from pytest_quarantine.system.files import relative

INDENT = " " * 7
# Without `-v`, this many errors are shown, and this many tests that a rule has only just missed.
_MAX_GROUPS = 5
_MAX_NEAR_MISSES = 3


class NextSteps:
    """Gathers the failed tests and the muted tests that passed, and writes the lines on them."""

    def __init__(
        self, config: pytest.Config, rules: ActiveRules, results: ResultCollector, faults: Faults
    ) -> None:
        self._config = config
        self._rules = rules
        self._failed: list[Result] = []
        # Each muted test that passed has its `mute` rules here.
        self._passing: list[list[Rule]] = []
        results.subscribe(faults.guard(Job.SUMMARY), self._add)

    def _add(self, result: Result, _: list[Any]) -> None:
        if result.mode is not Mode.RETRY:
            return
        if result.verdict is Verdict.FAILED and result.failure:
            self._failed.append(result)
        mutes = [rule for rule in result.rules if rule.action == Action.MUTE]
        if mutes and result.verdict is Verdict.PASSED:
            self._passing.append(mutes)

    def lines(self, with_groups: bool) -> Iterator[str]:
        if self._config.option.collectonly:
            return
        yield from self._about_passing()
        if with_groups and len(self._failed) > 1:
            yield from self._groups()
        yield from self._about_quarantining()

    def _about_passing(self) -> Iterator[str]:
        if not self._passing:
            return
        count = f"{plural(len(self._passing), 'muted test')} passed."
        unmanaged = (rule for mutes in self._passing for rule in mutes if not rule.managed)
        if targets := self._targets(unmanaged):
            yield f"{count} If the cause is fixed, put them back in service:"
            yield from (self._command(["remove", "--passing"], target) for target in targets)
        else:
            yield count

    def _groups(self) -> Iterator[str]:
        by_error: dict[frozenset[str], list[Result]] = {}
        for result in self._failed:
            signed = frozenset(each for failure in _failures(result) for each in failure.signed())
            by_error.setdefault(signed, []).append(result)
        groups = sorted(by_error.values(), key=len, reverse=True)
        errors = "the same error" if len(groups) == 1 else f"{len(groups):,} different errors"
        yield f"{len(self._failed):,} tests failed, with {errors}:"
        shown = groups if self._config.option.verbose > 0 else groups[:_MAX_GROUPS]
        for group in shown:
            yield from _lines_about(group)
        if others := groups[len(shown) :]:
            tests = plural(sum(map(len, others)), "test")
            yield f"{INDENT}and {plural(len(others), 'more error')} in {tests} (-v lists them all)"

    def _about_quarantining(self) -> Iterator[str]:
        rules = self._rules
        failed = [result for result in self._failed if _may_be_muted(result)]
        is_lone_local_failure = len(self._failed) == 1 and not (
            rules.run_config.sources or "ci" in rules.process_info.fixed_tags
        )
        source = self._source_of_failures()
        if not (failed and rules.settings.enabled and source) or is_lone_local_failure:
            return
        missed = [(result, rule) for result in failed if (rule := _nearly_matching_rule(result))]
        yield from self._near_misses(missed)
        them = "it" if len(failed) == 1 else "them"
        if len(missed) < len(failed):
            widening = f". It will also widen {plural(len(missed), 'rule')}" if missed else ""
            if any(rule.action != Action.MUTE for _, rule in missed):
                widening += ", and change the action to mute"
            yield f"To quarantine {them}, run this{widening}:"
            yield self._command(["add", *source, "--action", "mute"], self._tracker())
        elif targets := self._targets(rule for _, rule in missed):
            widened = "the rule" if len(missed) == 1 else "their rules"
            yield f"If that is still the known failure, run this to widen {widened}:"
            yield from (self._command(["add", *source], target) for target in targets)
        elif rules.settings.expected_failures:
            yield "If that is still the known failure, `pytest-quarantine expect` widens its file."

    def _near_misses(self, missed: Sequence[tuple[Result, Rule]]) -> Iterator[str]:
        shown = missed if self._config.option.verbose > 0 else missed[:_MAX_NEAR_MISSES]
        for result, rule in shown:
            yield f"{one_line(result.test, 2000)} failed with other values than its rule has:"
            yield from (INDENT + line for line in messages.both_errors(rule, _failures(result)))
        if len(missed) > len(shown):
            yield f"{INDENT}and {len(missed) - len(shown):,} more like that (-v lists them all)"

    def _source_of_failures(self) -> list[str]:
        """Return the options with which a command finds this run, or [] if it leaves no trace."""
        record = self._rules.settings.record
        has_cache = self._config.pluginmanager.has_plugin("cacheprovider")
        # The cache of a CI machine is gone by the time that somebody reads this.
        if record and ("ci" in self._rules.process_info.fixed_tags or not has_cache):
            return ["--record", relative(self._config.rootpath / record, self._folder())]
        return ["--last-failed"] if has_cache else []

    def _tracker(self) -> str:
        """Return the first tracker among the sources, or "" if new rules go to quarantine.toml."""
        if not self._rules.settings.sources:
            return ""
        # Reading the settings has imported this module, so a test's mocks cannot disturb us here.
        from pytest_quarantine.sources.locations import Location

        locations = map(Location.parse, self._rules.settings.sources)
        return next((each.shown(self._folder()) for each in locations if each.is_tracker), "")

    def _targets(self, rules: Iterable[Rule]) -> list[str]:
        """Return the `--to` of each list that holds one of these rules and that we can edit."""
        targets: dict[str, None] = {}
        for rule in rules:
            source = origin(rule).source
            if source.endswith(".toml") and "://" not in source:
                is_default = source.rpartition("/")[2] == "quarantine.toml"
                targets["" if is_default else source] = None
            elif rule.issue and self._tracker():
                targets[self._tracker()] = None
        return list(targets)

    def _command(self, words: list[str], target: str) -> str:
        words = ["pytest-quarantine", *words, *(["--to", target] if target else [])]
        start = self._config.invocation_params.dir
        folder = None if self._folder() == start else relative(self._folder(), start)
        return INDENT + shell.command_line(words, {}, shell.LOCAL_SHELL, folder=folder)

    def _folder(self) -> Path:
        """Return a folder in which the command finds this run's rootdir."""
        start, root = self._config.invocation_params.dir, self._config.rootpath
        return start if start.is_relative_to(root) else root


def _failures(result: Result) -> tuple[Failure, ...]:
    return result.attempts[result.shown].failures


def _may_be_muted(result: Result) -> bool:
    return not result.attempts[result.shown].has(FailureKind.FINAL)


def _nearly_matching_rule(result: Result) -> Rule | None:
    """Return a rule of the test that covers its error but for the values, if there is one."""
    for rule in result.rules:
        if rule.error and error_patterns.differs_only_in_values(rule.error, _failures(result)):
            return rule
    return None


def _lines_about(group: Sequence[Result]) -> Iterator[str]:
    """Yield the count and the error of a group, one of its tests, and that test's repro command."""
    example = group[0]
    failure = _failures(example)[0]
    yield f"{len(group):>5,}  {messages.headline(failure.error)}"
    test = f"{'for example ' * (len(group) > 1)}in {one_line(example.test, 2000)}"
    package = one_line(failure.raised_by.replace("==", " "))
    yield f"{INDENT}{f'from {package}, ' if package else ''}{test}"
    if example.repro:
        yield INDENT + example.repro
