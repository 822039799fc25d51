"""Work out the names by which a rule may refer to a collected test.

A test has one main name, its `Target`, which starts with its file's path from the rootdir. It may
also have aliases: the id that pytest prints, where that differs, and the names that the hook
`pytest_quarantine_aliases` gives it. A rule applies if it matches any of these.
"""

from __future__ import annotations

from pathlib import Path
from re import fullmatch
from sys import modules
from typing import Any

import pytest

from pytest_quarantine.core.errors import InputError
from pytest_quarantine.core.matching import Target
from pytest_quarantine.core.selectors import file_of, split_id
from pytest_quarantine.plugin.faults import reading_rules
from pytest_quarantine.plugin.reports import import_path, path_of, plain_id, printed_paths
from pytest_quarantine.plugin.run_config import flatten_answers

# pytest-repeat parametrizes every test with this fixture. The second of five runs of `test_a[utf8]`
# is then called `test_a[utf8-2-5]`.
_REPEAT_FIXTURE = "__pytest_repeat_step_number"
_PARAMS_AND_COUNTER = r"(?s)(?:(.*)-)?\d+-\d+"
# A module or class has this to hold what its tests share: the file, its path from the rootdir, the
# names of the modules, and whether the class is a unittest `TestCase`. The file is kept because a
# plugin may give each of a collector's items another one.
_SHARED_BY_TESTS = pytest.StashKey[tuple[Path, str, tuple[str, ...], bool]]()
# This holds the `import_path` and `printed_paths` of its tests, for one file and one path in an id.
_OTHER_PATHS = pytest.StashKey[tuple[Path, str, str | None, list[str]]]()


def target_of(item: pytest.Item) -> Target:
    """Return the names by which a rule's selector may refer to this item."""
    test = item.nodeid
    # An `@` in the item's own name does not start the name of an xdist group.
    if "@" in test and not test.endswith(item.name):
        test = plain_id(test, item.config)
    parent = item.parent or item
    shared = parent.stash.get(_SHARED_BY_TESTS, None)
    if shared is None or shared[0] is not item.path:
        shared = (item.path, path_of(item), _module_names(item), _is_unittest(item))
        parent.stash[_SHARED_BY_TESTS] = shared
    _, path, module_names, is_unittest = shared
    _, names, params = split_id(test)
    if not names and params is None:
        # A plugin has made an id without "::". With no name, the test would be its whole file.
        _, names, params = split_id(f"::{item.name if test == path else test}")
    if params and _is_repeated(item) and (counted := fullmatch(_PARAMS_AND_COUNTER, params)):
        params = counted[1]
    return Target(path, names, params, module_names, indivisible=is_unittest and params is not None)


def rule_id_of(item: pytest.Item) -> str:
    """Return the id by which a new rule should name this item.

    pytest's own id may not lead to the item's file, and may hold the counter of pytest-repeat.
    """
    target = target_of(item)
    return target._replace(path=import_path(item) or target.path).id


def aliases_of(item: pytest.Item, target: Target, asks_hook: bool = True) -> list[Target]:
    """Return the item's other names: the ids that pytest prints, and those from the hook."""
    test, parent = item.nodeid, item.parent or item
    paths = parent.stash.get(_OTHER_PATHS, None)
    if paths is None or paths[0] is not item.path or paths[1] != file_of(test):
        paths = (item.path, file_of(test), import_path(item), printed_paths(item))
        parent.stash[_OTHER_PATHS] = paths
    _, path_in_id, installed, printed = paths
    aliases = _aliases_from_hook(item, target) if asks_hook else []
    if installed:
        aliases.append(target._replace(path=installed))
    has_inner_bracket = target.params is None and "[" in test
    if not (printed or has_inner_bracket or "@" in test or _is_repeated(item)):
        return aliases
    # The printed id may have a counter or a group that the target lacks.
    spellings = {target, target._replace(**_names_and_params(test))}
    if has_inner_bracket:
        # Under xdist, pytest 9.2 prints `upload [big] twice` with one more `]` at its end.
        spellings.add(target._replace(**_names_and_params(f"{test}]"), indivisible=True))
    aliases += [spelling for spelling in spellings - {target} if spelling.names]
    for spelling in spellings:
        # If the id has no path, pytest prints the rootdir there, which must not be selected.
        if levels := len(spelling.names) + bool(path_in_id):
            aliases += [spelling._replace(path=path, spelled_levels=levels) for path in printed]
    return aliases


def _names_and_params(test: str) -> dict[str, Any]:
    _, names, params = split_id(test)
    return {"names": names, "params": params}


def _is_repeated(item: pytest.Item) -> bool:
    """Say whether this item's parameters end with the counter of pytest-repeat."""
    callspec = getattr(item, "callspec", None)
    return callspec is not None and next(reversed(callspec.params), None) == _REPEAT_FIXTURE


def _aliases_from_hook(item: pytest.Item, target: Target) -> list[Target]:
    try:
        with reading_rules():
            answers = item.ihook.pytest_quarantine_aliases(item=item)
        names = list(flatten_answers(answers, str))
    except InputError as error:
        raise InputError(f"pytest_quarantine_aliases: {error}") from None
    aliases = []
    for name in names:
        try:
            aliases.append(target.aliased(name))
        except InputError:
            # No selector can spell such a name, so leaving it out cannot make us miss a rule.
            continue
    return aliases


def _module_names(item: pytest.Item) -> tuple[str, ...]:
    """Return the module that the test was collected from, and the one that defines its class."""
    names = [getattr(getattr(item, "module", None), "__name__", "")]
    if cls := getattr(item, "cls", None):
        names.append(f"{cls.__module__}.{cls.__qualname__}".rpartition(".")[0])
    return tuple(dict.fromkeys(filter(None, names)))


def _is_unittest(item: pytest.Item) -> bool:
    unittest: Any = modules.get("unittest")
    cls = getattr(item, "cls", None)
    return bool(unittest and cls and issubclass(cls, unittest.TestCase))
