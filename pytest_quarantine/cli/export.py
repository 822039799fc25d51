"""Write one snapshot of the sources, to publish, to pin shards to, or in another format."""

from __future__ import annotations

import argparse
import dataclasses
import json
import posixpath
import sys
from pathlib import Path
from typing import Any

from pytest_quarantine.cli import console, project
from pytest_quarantine.core import claims, rules
from pytest_quarantine.core.errors import InputError
from pytest_quarantine.core.matching import Target
from pytest_quarantine.core.rules import Action, Rule
from pytest_quarantine.core.text import plural
from pytest_quarantine.sources import loading, native, toml_file
from pytest_quarantine.sources.locations import DEFAULT_FILE, relative

EXAMPLE = "github:acme/shop quarantine.toml -o pinned.json"

# torch takes a rule whose platforms it does not know to be for everywhere.
_TORCH_PLATFORMS = frozenset(
    {
        "linux",
        "macos",
        "windows",
        "rocm",
        "xpu",
        "asan",
        "dynamo",
        "dynamo_wrapped",
        "inductor",
        "slow",
    }
)


def declare(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("sources", nargs="*", metavar="SOURCE", help="default: the project's own")
    parser.add_argument(
        "-o", "--output", required=True, metavar="FILE", help="- for standard output"
    )
    parser.add_argument(
        "--format", choices=list(_WRITERS), help="default: toml for a .toml file, else json"
    )
    parser.add_argument(
        "--action", choices=[each.value for each in Action], help="for rules that name none"
    )


def run(given: argparse.Namespace) -> int:
    here = project.survey(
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
    text, count = _WRITERS[kind](listed)
    if kind == "toml" and output.name == DEFAULT_FILE:
        text = toml_file.text_of(listed, loading.policy_in(output))
    content = text.encode("utf-8", "backslashreplace")
    if given.output == "-":
        sys.stdout.buffer.write(content)
        return 0
    try:
        toml_file.replace_file(Path(given.output), content)
    except OSError as error:
        raise InputError(f"{given.output}: it cannot be written: {error.strerror}") from None
    console.say(f"wrote {plural(count, 'rule')} to {given.output}")
    return 0


def _portable(rule: Rule, default: str | None) -> Rule:
    """Return the rule with its path from the rootdir, which is how any other file is read."""
    if rule.action is None and default:
        rule = dataclasses.replace(rule, action=default)
    base, selector = rules.origin(rule).base, rules.selector(rule)
    if not base or selector.name:
        return rule
    own = Target.from_id(selector.path).path
    path = posixpath.relpath(own, base)
    if not path.strip("./") or (path.startswith("../") and "*" in path):
        raise InputError(f"{rules.origin(rule)}: {rule.test} cannot be written from the rootdir")
    _, separator, rest = rule.test.partition("::")
    return dataclasses.replace(rule, test=path + (separator + rest or "/" * ("." not in path)))


def _as_json(listed: list[Rule]) -> tuple[str, int]:
    entries = (rules.to_fields(rule) | {"origin": rules.origin(rule)[:2]} for rule in listed)
    lines = ",\n".join(f"  {json.dumps(entry)}" for entry in entries)
    return f'{{"version": {native.VERSION}, "rules": [\n{lines}\n]}}\n', len(listed)


def _as_toml(listed: list[Rule]) -> tuple[str, int]:
    return toml_file.text_of(listed), len(listed)


def _as_pytorch(listed: list[Rule]) -> tuple[str, int]:
    table: dict[str, list[Any]] = {}
    for rule in listed:
        key, known = _torch_key(rule), [each for each in rule.platforms if each in _TORCH_PLATFORMS]
        is_narrower = (
            rule.params or rule.versions or rule.expires or len(known) < len(rule.platforms)
        )
        if key is None or rule.action != Action.SKIP or is_narrower:
            why = "that format has only plain skips of a class's tests, on torch's platforms"
            console.complain(f"{rules.origin(rule)}: {rule.test} is left out: {why}", "warning")
            continue
        if rules.selector(rule).path:
            console.complain(
                f'{rule.test} is written as "{key}", which other files may match', "warning"
            )
        number = claims.parse(rule.issue or "").key
        entry = table.setdefault(key, [number if number.isdigit() else "", rule.issue or "", known])
        entry[2] = list(dict.fromkeys([*entry[2], *known])) if entry[2] and known else []
    return json.dumps(table, indent=2) + "\n", len(table)


def _torch_key(rule: Rule) -> str | None:
    selector = rules.selector(rule)
    if selector.params is not None or selector.regex or "*" in rule.test:
        return None
    if selector.name:
        owner, _, name = selector.name.rpartition(".")
        module = "" if "." in owner and not selector.any_module else "__main__."
        return f"{name} ({module}{owner})" if owner else None
    path, names, *_ = Target.from_id(selector.path)
    module = path.removesuffix(".py").replace("/", ".")
    return f"{names[-1]} ({module}.{'.'.join(names[:-1])})" if len(names) > 1 else None


_WRITERS = {"json": _as_json, "toml": _as_toml, "pytorch": _as_pytorch}
