"""Read a run's settings and rules, and note the facts about the process that it runs in.

The first process of a run reads a `RunConfig` once. Its xdist workers and child processes get that
as text, so that all of them use the same rules even if a remote list changes meanwhile. Each
process makes its own `ProcessInfo`, because a worker may be on another machine.
"""

from __future__ import annotations

import json
import os
import platform
import sys
from collections.abc import Container, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from datetime import date
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import pluggy
import pytest

from pytest_quarantine.core import conditions, rule_lists
from pytest_quarantine.core.errors import InputError
from pytest_quarantine.core.rule_lists import RuleEntry
from pytest_quarantine.core.rules import Origin, Rule, origin
from pytest_quarantine.core.settings import JOB_VARIABLE, Settings
from pytest_quarantine.core.text import plural
from pytest_quarantine.plugin import options
from pytest_quarantine.process import inherited_state
from pytest_quarantine.system import clock, environment, local_settings
from pytest_quarantine.system.files import find_default_list, relative

if TYPE_CHECKING:
    from pytest_quarantine.core.issue_references import ClaimedFixes
    from pytest_quarantine.sources.ci_job import PreparedJob
    from pytest_quarantine.sources.loading import LoadedRules

T = TypeVar("T")

# We ask at import, before a conftest can make this machine pose as another.
_PLATFORM = (
    platform.system(),
    platform.machine(),
    sys.implementation.name,
    "py{}.{}".format(*sys.version_info),
)

# This holds the environment and `sys.path` as they were before any conftest changed them. A child
# process must start from those, since it loads the conftests again.
STARTUP = pytest.StashKey[tuple[dict[str, str], list[str]]]()
# These hold the process's `inherited_state`, and the names of its modules, at that same moment.
STARTUP_STATE = pytest.StashKey[dict[str, Any]]()
STARTUP_MODULES = pytest.StashKey[list[str]]()
# This is set only in a pytest that one of our commands has started. It holds the settings that the
# command overrides, and whether to ignore quarantine.toml and the rules from hooks.
IMPOSED_SETTINGS = pytest.StashKey[tuple[dict[str, Any], bool]]()


class RunConfig:
    """The settings and rules that every process of one run shares."""

    def __init__(self, settings: Settings, today: date) -> None:
        self.settings = settings
        self.today = today
        self.rules: list[RuleEntry] = []
        # With `changed_since`, this says which tests are new or edited in each changed file.
        self.changes: dict[str, dict[str, bool]] | None = None
        # These are the issues that the run must prove fixed, if there was anywhere to look for any.
        self.claims: ClaimedFixes | None = None
        # This names the tracker that each CI job reads for itself, so that shards may disagree.
        self.unpinned_source = ""
        # The attributes below are not sent to other processes.
        self.job: PreparedJob | None = None
        self.loaded: LoadedRules | None = None
        # The header prints these few words on each source.
        self.sources: list[str] = []
        self.warnings: list[str] = []
        # These warnings matter only if a rule with an issue turns up later, as in a marker.
        self.claim_warnings: list[str] = []

    @property
    def has_claims(self) -> bool:
        return bool(self.claims and self.claims.references)

    @property
    def may_lack_claimed_rules(self) -> bool:
        """Say whether a source that could not be read may hold the rule of a claimed fix."""
        return self.has_claims and bool(self.loaded and self.loaded.failures)

    def without_rules(self) -> RunConfig:
        """Return the configuration for a fresh retry, whose verdict the parent decides."""
        settings = self.settings.changed(enabled=False, stress=0, changed_since=None, baseline=None)
        return RunConfig(settings, self.today)

    def for_baseline_check(self, without_sources: Container[str]) -> RunConfig:
        """Return the configuration for a child of the baseline check, which runs each test once."""
        settings = self.settings.changed(
            **dict.fromkeys(("stress", "reruns", "fresh_reruns", "max_reruns"), 0),
            **dict.fromkeys(("changed_since", "baseline", "record")),
            **dict.fromkeys(("repro", "survive_crashes"), False),
        )
        run = RunConfig(settings, self.today)
        for entry in self.rules:
            source = origin(entry).source if isinstance(entry, Rule) else entry.source
            if source not in without_sources:
                run.rules.append(entry)
        return run


class ProcessInfo:
    """The facts about this process that go into its tags and the record.

    They are noted when the session starts, because a test may change the environment.
    """

    def __init__(self, config: pytest.Config, settings: Settings) -> None:
        self._rootdir = config.rootpath
        self.started = clock.now()
        self.environ = dict(os.environ)
        # While pytest captures the file descriptors, a test cannot see the terminal.
        sees_terminal = getattr(config.option, "capture", "no") != "fd"
        self._local_settings = local_settings.read(
            config.stash[STARTUP][0],
            local_settings.TERMINAL_WIDTH if sees_terminal else 0,
        )
        built_in = conditions.built_in_tags(_PLATFORM, environment.is_ci(self.environ))
        # These tags do not depend on a variable or a hook, so they never change.
        self.fixed_tags = frozenset(built_in.union(settings.platforms))
        # `ActiveRules` keeps this up to date as conftests are loaded.
        self.tags = self.fixed_tags
        # These are the collected test files, in order. `replay` needs them, because merely
        # importing one file can disturb a test in another.
        self.files: dict[Path, None] = {}

    def for_record(self, with_packages: bool) -> dict[str, Any]:
        """Return the fields that describe this process in the run's record."""
        fields: dict[str, Any] = {"tags": sorted(self.tags), **self._local_settings._asdict()}
        if seed := self.environ.get("PYTHONHASHSEED"):
            fields["hash_seed"] = seed
        if self.files:
            fields["files"] = [relative(path, self._rootdir) for path in self.files]
        if with_packages:
            fields["packages"] = environment.installed_packages()
        return fields


def remember_startup(config: pytest.Config) -> None:
    if STARTUP not in config.stash:
        config.stash[STARTUP] = (dict(os.environ), [str(entry) for entry in sys.path])
        config.stash[STARTUP_MODULES] = list(sys.modules)
        # A sandbox may forbid these calls. Only the baseline check needs the answer.
        with suppress(OSError, ValueError):
            config.stash[STARTUP_STATE] = inherited_state.read()


def read_settings(
    config: pytest.Config, warnings: list[str]
) -> tuple[Settings, PreparedJob | None]:
    """Return the settings, with the defaults of the CI job if there is one, and that job."""
    job = _read_prepared_job(config, warnings)
    return options.read(config, job.defaults_for_this_process() if job else None), job


def read_run_config(config: pytest.Config) -> RunConfig:
    """Read the settings, every source of rules, and the fixes that a pull request claims."""
    warnings: list[str] = []
    settings, job = read_settings(config, warnings)
    imposed, only_given_sources = config.stash.get(IMPOSED_SETTINGS, ({}, False))
    if imposed:
        settings = Settings.from_data(settings.to_data() | imposed)
    run = RunConfig(settings, clock.now().date())
    run.warnings += [*warnings, *options.mistakes(config)]
    if job:
        _use_prepared_job(run, job, config)
    if settings.changed_since:
        from pytest_quarantine.plugin import changed_tests

        run.changes = changed_tests.since(settings.changed_since, config.rootpath)
    if settings.enabled:
        default_list = None if only_given_sources else find_default_list(config.rootpath)
        _add_rules_from_sources(run, config, default_list)
        if not only_given_sources:
            _add_rules_from_hooks(run, config)
        run.claims = _claimed_fixes(run, config)
        if run.may_lack_claimed_rules and IMPOSED_SETTINGS not in config.stash:
            run.warnings.append("a source could not be read, so a claimed fix may not be checked")
    return run


def pack(run: RunConfig) -> str:
    """Return the configuration as text, to be sent to a worker or a child."""
    return json.dumps(
        {
            "settings": run.settings.to_data(),
            "rules": rule_lists.to_data(run.rules),
            "today": run.today.isoformat(),
            "changes": run.changes,
            "claims": run.claims,
            "unpinned_source": run.unpinned_source,
        }
    )


def unpack(packed: str, config: pytest.Config) -> RunConfig:
    """Rebuild, in a worker or a child, the configuration that `pack` has sent."""
    data = json.loads(packed)
    # Tags describe the machine that runs the tests, so each process reads its own.
    own = {"platforms": options.read(config).platforms}
    settings = Settings.from_data(data["settings"] | own)
    run = RunConfig(settings, date.fromisoformat(data["today"]))
    run.rules = rule_lists.from_data(data["rules"])
    run.changes = data["changes"]
    run.unpinned_source = data["unpinned_source"]
    if data["claims"]:
        from pytest_quarantine.core.issue_references import ClaimedFixes

        run.claims = ClaimedFixes.from_data(data["claims"])
    return run


def with_own_rules(packed: str, config: pytest.Config) -> str:
    """Add the rules of this process's own checkout to the configuration that a parent has sent.

    The baseline check needs them to see that a change has taken a failing test out of quarantine.
    """
    from pytest_quarantine.sources.locations import Location

    run = unpack(packed, config)

    def only_here(sources: tuple[str, ...]) -> tuple[str, ...]:
        known = (*run.settings.sources, *run.settings.expected_failures)
        new = (Location.parse(source) for source in sources if source not in known)
        return tuple(str(each) for each in new if each.is_remote or Path(each.where).exists())

    settings = options.read(config)
    sources, expected_failures = only_here(settings.sources), only_here(settings.expected_failures)
    own = RunConfig(
        settings.changed(sources=sources, expected_failures=expected_failures), run.today
    )
    _add_rules_from_sources(own, config, find_default_list(config.rootpath))
    _add_rules_from_hooks(own, config)
    run.rules += own.rules
    return pack(run)


def rules_from_hook(hook: pluggy.HookImpl, config: pytest.Config, settings: Settings) -> list[Rule]:
    """Call one implementation of `pytest_quarantine_rules`, and return its rules.

    The implementations are called one at a time, so that each rule can say where it came from.
    """
    name = hook.plugin_name
    if name.endswith(".py"):
        name = relative(Path(name), config.invocation_params.dir)
    manager = config.pluginmanager
    others = [plugin for plugin in manager.get_plugins() if plugin is not hook.plugin]
    try:
        answers = manager.subset_hook_caller("pytest_quarantine_rules", others)(config=config)
        found = list(flatten_answers(answers, Rule))
    except InputError as error:
        raise InputError(f"{name}, pytest_quarantine_rules: {error}") from None
    where = Origin(name, "the rule in pytest_quarantine_rules")
    return [replace(rule, action=rule.action or settings.action, _origin=where) for rule in found]


def flatten_answers(answers: Iterable[Any], kind: type[T]) -> Iterator[T]:
    """Yield the values in the answers to a hook. Each answer may be one value or several."""
    for answer in answers:
        # A dict such as `{"gpu": False}` must not be read as a list of its keys.
        is_one = isinstance(answer, str | dict) or not isinstance(answer, Iterable)
        for value in [answer] if is_one else answer:
            if not isinstance(value, kind):
                raise InputError(f"it must return {kind.__name__} objects, not {value!r}")
            yield value


def cache_folder(config: pytest.Config) -> Path | None:
    """Return our folder in pytest's cache, or None if the cache is off or cannot be made."""
    cache: pytest.Cache | None = getattr(config, "cache", None)
    try:
        return cache.mkdir("quarantine") if cache else None
    except OSError:
        return None


def _read_prepared_job(config: pytest.Config, warnings: list[str]) -> PreparedJob | None:
    """Return what `ci start` has prepared for this run, if anything."""
    path = os.environ.get(JOB_VARIABLE, "").strip()
    # A pytest that a test or one of our commands has started is not a run of the job's tests.
    if not path or "PYTEST_CURRENT_TEST" in os.environ or IMPOSED_SETTINGS in config.stash:
        return None
    from pytest_quarantine.sources.ci_job import PreparedJob

    try:
        return PreparedJob.read(Path(path))
    except InputError as error:
        warnings.append(f"{JOB_VARIABLE}: {error}; this run has only the project's own settings")
        return None


def _use_prepared_job(run: RunConfig, job: PreparedJob, config: pytest.Config) -> None:
    """Make the job's tracker a source of the run, unless the project names a tracker itself."""
    from pytest_quarantine.sources.locations import Location

    run.job = job
    run.unpinned_source = Location(job.source).shown(config.rootpath)
    sources = run.settings.sources
    if not any(Location.parse(source).is_tracker for source in sources):
        run.settings = run.settings.changed(sources=(*sources, job.source))


def _add_rules_from_sources(
    run: RunConfig, config: pytest.Config, default_list: Path | None
) -> None:
    settings = run.settings
    if not (default_list or settings.sources or settings.expected_failures):
        return
    from pytest_quarantine.sources.loading import Loader

    # A command such as `check` wants the rules as they were written, and reports faults itself.
    is_for_command = IMPOSED_SETTINGS in config.stash
    start = config.invocation_params.dir
    loader = Loader(settings, config.rootpath, start, lambda: cache_folder(config), run.job)
    loaded = run.loaded = loader.load(default_list, None if is_for_command else settings.action)
    if not is_for_command:
        loaded.raise_errors()
    run.rules += loaded.rules
    run.sources += loaded.sources
    run.warnings += loaded.warnings


def _add_rules_from_hooks(run: RunConfig, config: pytest.Config) -> None:
    for hook in config.hook.pytest_quarantine_rules.get_hookimpls():
        if added := rules_from_hook(hook, config, run.settings):
            run.rules += added
            run.sources.append(f"{origin(added[0]).source} ({plural(len(added), 'rule')})")


def _claimed_fixes(run: RunConfig, config: pytest.Config) -> ClaimedFixes | None:
    """Return the issues that the `reenable` setting or the CI's pull request says are fixed."""
    may_be_pull_request = environment.may_describe_pull_request(os.environ)
    may_be_pull_request |= environment.has_lost_ci_variables(os.environ, config.rootpath)
    if not (may_be_pull_request or run.settings.reenable or run.job):
        return None
    from pytest_quarantine.core import issue_references

    found = issue_references.ClaimedFixes()
    # Unless some rule names an issue, a request to the tracker is not worth its time, and
    # neither is a warning that the pull request could not be read.
    any_issue = rule_lists.any_has_issue(run.rules)
    warnings = run.warnings if any_issue else run.claim_warnings
    if run.job:
        found = run.job.claims
        warnings += run.job.claim_warnings
    elif may_be_pull_request or environment.ci_system(os.environ):
        from pytest_quarantine.trackers import pull_requests

        found = pull_requests.claimed(config.rootpath, any_issue, warnings)
    named = map(issue_references.parse_reference, run.settings.reenable)
    return found._replace(references=(*named, *found.references))
