"""Convert the rules of all sources into the text of one file, for the `export` command.

Other runs will use the exported file in place of the sources. This module therefore refuses to
export if any source could not be read, and rewrites paths so that they match the same tests.
"""

from __future__ import annotations

import contextlib
import dataclasses
import json
import posixpath
from collections.abc import Callable, Sequence
from pathlib import Path

from pytest_quarantine.core import rules
from pytest_quarantine.core.errors import InputError
from pytest_quarantine.core.matching import Target
from pytest_quarantine.core.rules import Rule
from pytest_quarantine.formats import native, pytorch, reading, toml_editing
from pytest_quarantine.formats.base import ParsedList
from pytest_quarantine.project.loading import Project, load_project
from pytest_quarantine.sources.loading import policy_in
from pytest_quarantine.system.files import DEFAULT_FILE, check_replaceable, relative
from pytest_quarantine.system.locking import edit_lock

EXPORT_FORMATS = ("json", "toml", "pytorch")


def load_for_export(pytest_args: Sequence[str], sources: Sequence[str], output: str) -> Project:
    """Fetch `sources` afresh, or the project's own sources if none are given.

    This raises InputError if a source cannot be read, even if it has a cached copy. The message
    says that `output` was not written.
    """
    project = load_project(pytest_args, sources or None, imports=not sources, cache_ttl=0)
    if project.source_failures or project.errors:
        problems = dict.fromkeys([*project.source_failures, *project.errors])
        raise InputError("\n".join([*problems, f"{output} was not written"]))
    return project


def format_export(
    project: Project,
    output: str,
    file_format: str | None,
    default_action: str | None,
    warn: Callable[[str], None],
) -> tuple[str, int]:
    """Return the text for the file `output`, and the number of rules in that text.

    `file_format` defaults to TOML for a `.toml` file, and otherwise to JSON. `default_action` is
    given to the rules that name no action. `warn` is called for each rule that PyTorch's format
    cannot express, and that rule is left out.
    """
    path = Path(output)
    if output != "-" and not _was_read(project, path):
        _refuse_to_lose_content(path)
    if file_format is None:
        file_format = "toml" if output.lower().endswith(".toml") else "json"
    if file_format == "pytorch" and not default_action:
        # PyTorch's format can only skip, so we need to know the real action of every rule.
        default_action = project.settings.action
    exported = [
        _relative_to_rootdir(rules.with_default(rule, default_action))
        for rule in project.rules_as_written
    ]
    if file_format == "pytorch":
        return pytorch.text_of(exported, warn)
    if file_format == "json":
        return native.json_of(exported), len(exported)
    # If the output replaces a quarantine.toml, that file's `[policy]` table is kept.
    policy = policy_in(path) if path.name == DEFAULT_FILE else None
    return toml_editing.text_of(exported, policy), len(exported)


def lock_output(output: str) -> contextlib.AbstractContextManager[None]:
    """Return a lock for the whole export, if its output is a list that other commands edit.

    Without the lock, a rule that is added between our reading and our writing would be lost.
    """
    is_editable = output.lower().endswith(".toml")
    return edit_lock(Path(output), output) if is_editable else contextlib.nullcontext()


def _was_read(project: Project, path: Path) -> bool:
    """Say whether a file is one of the export's sources, so that the export holds its rules."""
    name = relative(path.absolute(), Path.cwd())
    return any(source.startswith(f"{name} (") for source in project.source_descriptions)


def _refuse_to_lose_content(output: Path) -> None:
    """Raise InputError unless `output` is new or empty, or may be an earlier export."""
    if output.name == DEFAULT_FILE and output.is_file() and output.stat().st_size:
        raise InputError(
            f"writing {relative(output.absolute(), Path.cwd())} would lose the rules that it has "
            "now; name it as a source too, or choose another file"
        )
    check_replaceable(output, "an exported list", _is_export)


def _is_export(content: bytes) -> bool:
    """Say whether a file's content is a list in one of the formats that `export` writes."""
    parsed = ParsedList("")
    try:
        text = reading.decode(content).lstrip()
        # Almost any text can be read as a plain list, so we try only the other formats.
        if not text.startswith("{"):
            document = reading.parse_toml(text)
            native.read(document, parsed)
        elif "rules" in (document := json.loads(text)):
            native.read(document, parsed)
        else:
            pytorch.read_table(document, parsed)
    except (ValueError, RecursionError):
        return False
    has_only_comments = not document and not text.startswith("{")
    return not has_only_comments and bool(parsed.entries or not parsed.problems)


def _relative_to_rootdir(rule: Rule) -> Rule:
    """Return a rule with its path made relative to the rootdir.

    The paths in a quarantine.toml above the rootdir start at that file's folder. The paths in any
    other file, including the exported one, start at the rootdir.
    """
    path_prefix, selector = rules.origin(rule).base, rules.selector(rule)
    if not path_prefix or selector.name:
        return rule
    path = posixpath.relpath(Target.from_id(selector.path).path, path_prefix)
    is_rootdir_or_above = not path.strip("./")
    is_pattern_outside_rootdir = path.startswith("../") and "*" in path
    if is_rootdir_or_above or is_pattern_outside_rootdir:
        raise InputError(
            f"{rules.origin(rule)}: {rule.test} cannot be exported, because it has no equivalent "
            "that is relative to the rootdir"
        )
    _, separator, names = rule.test.partition("::")
    if not separator and "." not in path:
        # This is a folder. Without a slash, it could be read as a test name.
        path += "/"
    return dataclasses.replace(rule, test=path + separator + names)
