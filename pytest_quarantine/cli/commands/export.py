"""Write one snapshot of the sources, to publish, to pin shards to, or in another format."""

from __future__ import annotations

import argparse
import dataclasses
import posixpath
import sys
from pathlib import Path

from pytest_quarantine.cli import console
from pytest_quarantine.core import rules
from pytest_quarantine.core.errors import InputError
from pytest_quarantine.core.matching import Target
from pytest_quarantine.core.rules import Rule
from pytest_quarantine.core.text import plural
from pytest_quarantine.core.values import Action
from pytest_quarantine.formats import native, pytorch, toml_editing
from pytest_quarantine.project import loading
from pytest_quarantine.sources.loading import policy_in
from pytest_quarantine.system.files import DEFAULT_FILE, relative

EXAMPLE = "github:acme/shop quarantine.toml -o pinned.json"


def declare(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("sources", nargs="*", metavar="SOURCE", help="default: the project's own")
    parser.add_argument(
        "-o", "--output", required=True, metavar="FILE", help="- for standard output"
    )
    parser.add_argument(
        "--format",
        choices=("json", "toml", "pytorch"),
        help="default: toml for a .toml file, else json",
    )
    parser.add_argument(
        "--action", choices=[each.value for each in Action], help="for rules that name none"
    )


def run(given: argparse.Namespace) -> int:
    here = loading.load_project(
        given.pytest_args, given.sources or None, imports=not given.sources, cache_ttl=0
    )
    if here.failures or here.errors:
        faults = dict.fromkeys([*here.failures, *here.errors])
        raise InputError("\n".join([*faults, f"{given.output} was not written"]))
    here.show_faults()
    output = Path(given.output)
    if output.name == DEFAULT_FILE and output.is_file() and output.stat().st_size:
        shown = relative(output.absolute(), Path.cwd())
        if not any(source.startswith(f"{shown} (") for source in here.sources):
            raise InputError(
                f"{shown} would be lost; name it as a source too, or choose another file"
            )
    kind = given.format or ("toml" if given.output.lower().endswith(".toml") else "json")
    default = given.action or (here.settings.action if kind == "pytorch" else None)
    listed = [_portable(rule, default) for rule in here.written]
    text, count = _written(kind, listed, output)
    if given.output == "-":
        sys.stdout.buffer.write(text.encode("utf-8", "backslashreplace"))
        return 0
    console.save(output, text)
    console.say(f"wrote {plural(count, 'rule')} to {given.output}")
    return 0


def _portable(rule: Rule, default: str | None) -> Rule:
    """Return the rule with its path from the rootdir, which is how any other file is read."""
    rule = rules.with_default(rule, default)
    base, selector = rules.origin(rule).base, rules.selector(rule)
    if not base or selector.name:
        return rule
    own = Target.from_id(selector.path).path
    path = posixpath.relpath(own, base)
    if not path.strip("./") or (path.startswith("../") and "*" in path):
        raise InputError(f"{rules.origin(rule)}: {rule.test} cannot be written from the rootdir")
    _, separator, rest = rule.test.partition("::")
    return dataclasses.replace(rule, test=path + (separator + rest or "/" * ("." not in path)))


def _written(kind: str, listed: list[Rule], output: Path) -> tuple[str, int]:
    """Return the text, and how many rules it holds."""
    if kind == "pytorch":
        return pytorch.text_of(listed, lambda line: console.complain(line, "warning"))
    if kind == "json":
        return native.json_of(listed), len(listed)
    policy = policy_in(output) if output.name == DEFAULT_FILE else None
    return toml_editing.text_of(listed, policy), len(listed)
