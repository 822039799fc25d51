"""Declare the arguments that several commands share, so that each has one spelling and help."""

from __future__ import annotations

import argparse

TARGET_CHOICES = (
    "Give a TOML file, or an issue tracker such as github:OWNER/REPO. "
    "The default is quarantine.toml."
)


def add_json_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="Print JSON instead of text.")


def add_dry_run_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--dry-run", action="store_true", help="Print the changes, but do not make them."
    )


def add_sources_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "sources",
        nargs="*",
        metavar="SOURCE",
        help="Read the rules from these files, directories, URLs or issue trackers. "
        "The default is the sources that the project configures.",
    )


def add_target_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--to", metavar="TARGET", help=f"Edit this list of rules. {TARGET_CHOICES}")


def add_history_option(parser: argparse.ArgumentParser) -> None:
    # This import loads the database code, which most commands do not need.
    from pytest_quarantine.history.locations import DEFAULT_LOCATION, LOCATION_VARIABLE

    parser.add_argument(
        "--history",
        metavar="LOCATION",
        help="Use the history in this git remote, such as git:origin, in this SQLite file, or at "
        f"this postgresql:// URL. The default is the first of ${LOCATION_VARIABLE}, the ini key "
        f"quarantine_history, and {DEFAULT_LOCATION}.",
    )
