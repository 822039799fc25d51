"""Bring an expected-failures directory up to date with runs, platform by platform."""

from __future__ import annotations

import argparse
from pathlib import Path

from pytest_quarantine.cli import console
from pytest_quarantine.core.errors import InputError
from pytest_quarantine.core.text import plural
from pytest_quarantine.project.expected_failures import Evidence, Update
from pytest_quarantine.records import reading
from pytest_quarantine.sources.locations import Location

EXAMPLE = "dynamo=tests/dynamo_expected_failures records/"


def declare(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("directory", metavar="DIR", help="[PLATFORM=]DIR, as in the setting")
    parser.add_argument(
        "records", nargs="+", metavar="RECORD", help="a run record, or a folder of them"
    )
    parser.add_argument("--dry-run", action="store_true", help="only say what would change")
    console.offer_json(parser)


def run(given: argparse.Namespace) -> int:
    location = Location.parse(given.directory)
    limit = frozenset(location.platform.split("+")) - {""}
    evidence = Evidence(limit)
    for path in (each for name in given.records for each in reading.files_in(Path(name))):
        console.working(f"reading {path}")
        evidence.add(reading.read(path, str(path)).entries)
    if not evidence.tag_sets:
        raise InputError(
            "these records hold no test" + f" that ran on {location.platform}" * bool(limit)
        )
    try:
        update = Update(Path(location.where), evidence, limit)
        if not given.dry_run:
            update.write()
    except OSError as error:
        raise InputError(f"{error.filename}: {error.strerror}") from None
    if given.json:
        console.say_json({"changes": update.changes, "notes": update.notes})
        return 0
    for change in update.changes:
        where = f" (on {', '.join(change['platforms'])})" if change["platforms"] else ""
        console.say(f"{change['change']} {change['file']}{where}")
    for note in update.notes:
        console.complain(note, "warning")
    console.say(plural(len(update.changes), "change") + " would be made" * given.dry_run)
    return 0
