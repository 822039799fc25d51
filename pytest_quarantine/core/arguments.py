"""Choose which of a run's command-line options a repro command keeps."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from pytest_quarantine.core.masking import masked


class Option(NamedTuple):
    """What the parser knows about an option."""

    dest: str
    group: str = ""
    # As in argparse: 0, a count, "?", "*" or "+".
    nargs: int | str = 0


class Argument(NamedTuple):
    """An option with its values, or a positional argument, whose `option` is None."""

    flag: str
    values: tuple[str, ...] = ()
    option: Option | None = None

    def words(self, secretly: bool = True) -> list[str]:
        values = [masked(self.flag, value) if secretly else value for value in self.values]
        # Joined by "=", a value is never taken for a path while pytest looks for conftests.
        if len(values) == 1 and self.flag.startswith("--"):
            return [f"{self.flag}={values[0]}"]
        return [self.flag, *values]


# Options that choose tests, by their argparse dest.
_SELECTION = frozenset(
    {
        *("keyword", "markexpr", "deselect", "ignore", "ignore_glob", "pyargs", "keepduplicates"),
        *("lf", "last_failed_no_failures", "stepwise", "stepwise_skip", "stepwise_reset"),
        *("splits", "group", "shard_id", "num_shards", "testmon", "test_group", "test_group_count"),
    }
)
# Options that steer the run or its reports, and cannot change what one test does.
_INCIDENTAL = frozenset(
    {
        *("maxfail", "failedfirst", "newfirst", "cacheclear", "continue_on_collection_errors"),
        *("usepdb", "usepdb_cls", "trace", "setupshow", "debug", "traceconfig", "basetemp"),
        *("log_file", "log_file_mode", "log_file_level", "log_file_format", "log_cli_level"),
        *("log_file_date_format", "log_cli_format", "log_cli_date_format", "report_log"),
        *("session_timeout", "max_warnings", "verbose", "durations", "durations_min"),
    }
)
_INCIDENTAL_GROUPS = frozenset(
    {
        *("terminal reporting", "xdist", "cov", "rerunfailures", "retry", "split"),
        *("Flaky", "Force flaky", "jsonreport", "reporting", "quarantine"),
    }
)


def parse(words: Sequence[str], options: Mapping[str, Option]) -> list[Argument]:
    """Split a command line that pytest has already accepted."""
    parsed: list[Argument] = []
    rest = list(reversed(words))
    while rest:
        word = rest.pop()
        if word == "--":
            return parsed + [Argument(each) for each in reversed(rest)]
        flag, equals, value = word.partition("=")
        if flag in options:
            values = (value,) if equals else tuple(_take(rest, options[flag].nargs))
            parsed.append(Argument(flag, values, options[flag]))
        elif word[:2] in options and not word.startswith("--"):
            # `-kfast`, or `-xvs`.
            option = options[word[:2]]
            parsed.append(Argument(word[:2], (word[2:],) if option.nargs else (), option))
            if not option.nargs:
                rest.append(f"-{word[2:]}")
        else:
            parsed.append(Argument(word))
    return parsed


def _take(rest: list[str], nargs: int | str) -> Iterator[str]:
    if isinstance(nargs, int):
        for _ in range(min(nargs, len(rest))):
            yield rest.pop()
        return
    while rest and not rest[-1].startswith("-"):
        yield rest.pop()
        if nargs == "?":
            return


def selects(argument: Argument) -> bool:
    """Say whether an argument adds tests to a run, or leaves some out."""
    return argument.option is None or argument.option.dest in _SELECTION


def matters(argument: Argument) -> bool:
    """Say whether an argument could change what a single test does."""
    option = argument.option
    return (
        option is not None
        and not selects(argument)
        and option.dest not in _INCIDENTAL
        and option.group not in _INCIDENTAL_GROUPS
    )
