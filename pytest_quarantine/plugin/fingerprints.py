"""Tell whether a test's id means the same test in two processes.

An id such as `test_codec[config3]` only says that a case came fourth. If the cases come from a set,
a shuffle or the clock, another process has another case under that id. A pass there says nothing
about a failure here.

A test's *fingerprint* is a digest of the values that it was made from, such as its parameters. It
is plain text that depends on no address, hash seed or place of the rootdir. It can therefore be
sent to a child, stored in a record, or compared with that of another checkout. One process calls
`fingerprints_of` before its tests run, and the other gives the result to `find_same_test`.

We read objects through their attributes, and do not use the project's own `__repr__` or
`__reduce__`. Those may hide a difference, show an address, or query a database. Only an object
that keeps its state in C, such as a date or an array, is asked how it would be pickled.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from copyreg import dispatch_table
from enum import Enum
from hashlib import blake2b
from itertools import islice
from pathlib import PurePath
from re import sub
from sys import stdlib_module_names
from types import (
    BuiltinFunctionType,
    CodeType,
    FunctionType,
    GeneratorType,
    GetSetDescriptorType,
    MappingProxyType,
    MemberDescriptorType,
    MethodType,
    ModuleType,
)
from typing import Any, NamedTuple
from warnings import catch_warnings, simplefilter

import pytest

from pytest_quarantine.core.attempts import UNKNOWN_FINGERPRINT, is_same_test
from pytest_quarantine.plugin.reports import plain_id

# These limits bound the time and memory that one parameter can cost.
_MAX_VALUES = 20_000
_MAX_DEPTH = 40
_MAX_ARRAY_BYTES = 1 << 26
_SCALARS = frozenset({type(None), bool, int, float, complex, str})
# A class has this flag if it is written in C. This is CPython's `Py_TPFLAGS_IMMUTABLETYPE`.
_IMMUTABLE_TYPE = 1 << 8
# These lead to the whole run, which is not the same in any two processes.
_PARTS_OF_THE_RUN = (pytest.Item, pytest.Collector, pytest.Config, pytest.FixtureRequest)
# pytest and its plugins keep these on any item. The others are the data of a custom item.
_COMMON_ATTRIBUTES = frozenset(
    {"name", "parent", "config", "session", "path", "fspath", "location", "stash", "keywords"}
    | {"own_markers", "extra_keyword_matches", "user_properties", "execution_count", "funcargs"}
    | {"fixturenames", "_nodeid", "_id", "_store", "_report_sections", "_fixtureinfo", "_request"}
)


class Fingerprints:
    """The fingerprints of the tests that this process has collected."""

    def __init__(self, items: Sequence[pytest.Item]) -> None:
        self._items = items
        self._by_id: dict[str, str] = {}
        # These are the groups of cases whose fingerprints have not been taken yet.
        self._waiting: dict[object, list[pytest.Item]] | None = None

    def take_all(self) -> dict[str, str]:
        """Take every fingerprint now, because a test may change the objects that it is given."""
        self._by_id, self._waiting = fingerprints_of(self._items), {}
        return self._by_id

    def of(self, item: pytest.Item) -> str:
        """Return a test's fingerprint. Without `take_all`, it is taken when first asked for."""
        if self._waiting is None:
            self._waiting = {}
            for each in self._items:
                self._waiting.setdefault(_group_of(each), []).append(each)
        self._by_id.update(fingerprints_of(self._waiting.pop(_group_of(item), ())))
        return self._by_id.get(plain_id(item.nodeid, item.config), "")


def fingerprints_of(items: Iterable[pytest.Item]) -> dict[str, str]:
    """Return the fingerprints of these tests by id. A test that its id fully describes has none.

    Two tests that may differ and cannot be told apart both get `UNKNOWN_FINGERPRINT`.
    """
    by_id: dict[str, str] = {}
    descriptions: dict[int, _Description] = {}
    first_of_look: dict[tuple[object, str], str] = {}
    first_of_id: dict[str, tuple[object, str]] = {}
    for item in items:
        try:
            fingerprint, is_complete = _fingerprint(item, descriptions)
        except (Exception, pytest.fail.Exception):
            fingerprint, is_complete = UNKNOWN_FINGERPRINT, True
        test, identity = plain_id(item.nodeid, item.config), (item.path, fingerprint)
        # Even tests of different files can share an id, if the files are outside the rootdir.
        if first_of_id.setdefault(test, identity) != identity:
            by_id[test] = UNKNOWN_FINGERPRINT
        elif fingerprint:
            by_id.setdefault(test, fingerprint)
        if not is_complete:
            look = (_group_of(item), fingerprint)
            if look in first_of_look:
                by_id[test] = by_id[first_of_look[look]] = UNKNOWN_FINGERPRINT
            first_of_look[look] = test
    return by_id


def find_same_test(items: Iterable[pytest.Item], test: str, fingerprint: str) -> pytest.Item | None:
    """Return the item that another process knew by this id and fingerprint, if it is here.

    That may be a case of the same function which has another id in this process.
    """
    cases = [item for item in items if is_case_of(item, test)]
    here = fingerprints_of(cases)
    for item in sorted(cases, key=lambda item: item.nodeid != test):
        if is_same_test(fingerprint, here.get(plain_id(item.nodeid, item.config), "")):
            return item
    return None


def is_case_of(item: pytest.Item, test: str) -> bool:
    """Say whether an item has the id `test`, or is another case of that parametrized function."""
    if isinstance(item, pytest.Function) and hasattr(item, "callspec"):
        function = item.nodeid.removesuffix(item.name) + item.originalname
        if test.startswith(f"{function}["):
            return True
    return item.nodeid == test


class _Description(NamedTuple):
    """What could be read of one value."""

    text: str
    # This is false if a part of the value could not be read, or has nothing but its identity.
    is_complete: bool
    # Holding the value keeps Python from giving its `id` to another object.
    value: object


def _fingerprint(item: pytest.Item, descriptions: dict[int, _Description]) -> tuple[str, bool]:
    """Return a test's fingerprint, and whether it covers all of the test's values."""
    values = _values_of(item)
    if not values:
        return "", True
    texts, is_complete = [], True
    for name, value in sorted(values.items()):
        if type(value) is int:
            texts.append(f"{name}={value:x}")
            continue
        if id(value) not in descriptions:
            reader = _ValueReader(item)
            descriptions[id(value)] = _Description(reader.read(value), reader.is_complete, value)
        texts.append(f"{name}={descriptions[id(value)].text}")
        is_complete &= descriptions[id(value)].is_complete
    if not is_complete:
        # The words of an id can tell such cases apart. Its numbers may only be positions.
        texts.append(_without_numbers(item.name))
    return _digest(texts), is_complete


def _values_of(item: pytest.Item) -> dict[str, object]:
    """Return the values that make this test differ from others with the same code, by name."""
    if isinstance(item, pytest.DoctestItem):
        return {}
    if not isinstance(item, pytest.Function):
        return {name: value for name, value in vars(item).items() if name not in _COMMON_ATTRIBUTES}
    values: dict[str, object] = {}
    if callspec := getattr(item, "callspec", None):
        values.update(callspec.params)
        if callspec.marks:
            values["<marks>"] = [(mark.name, mark.args, mark.kwargs) for mark in callspec.marks]
    # A loop may have made the function, and named it `test_3`. Its values are then in its closure.
    function = getattr(getattr(item.parent, "obj", None), item.originalname, None) or item.obj
    written = function
    for _ in range(_MAX_DEPTH):
        if not hasattr(written, "__wrapped__"):
            break
        written = written.__wrapped__
    if getattr(getattr(written, "__code__", None), "co_name", None) != item.originalname:
        values["<function>"] = function
    return values


def _group_of(item: pytest.Item) -> object:
    """Return a key that is equal for the tests that could change places in another process."""
    if isinstance(item, pytest.Function) and hasattr(item, "callspec"):
        return item.parent, item.originalname
    return item.parent, _without_numbers(item.name)


def _without_numbers(name: str) -> str:
    return "".join(character for character in name if not character.isdigit())


def _digest(texts: list[str]) -> str:
    return blake2b(ascii(texts).encode(), digest_size=12).hexdigest()


class _ValueReader:
    """Turns one value, with all that it holds, into a text that is equal in every process."""

    def __init__(self, item: pytest.Item) -> None:
        self._item = item
        self._rootdir = str(item.config.rootpath)
        self._values_left = _MAX_VALUES
        self._depth = 0
        # Each object that was met has its text here, beside the object itself to keep it alive.
        self._seen: dict[int, tuple[str, object]] = {}
        self.is_complete = True

    def read(self, value: Any) -> str:
        self._values_left -= 1
        kind = type(value)
        if kind is str:
            return ascii(value.replace(self._rootdir, "<rootdir>"))
        if kind in _SCALARS:
            # Python refuses to write a very large int in decimal.
            return hex(value) if kind is int else repr(value)
        if kind is bytes:
            return blake2b(value).hexdigest()
        if id(value) not in self._seen:
            if self._values_left < 0 or self._depth > _MAX_DEPTH:
                self.is_complete = False
                return "..."
            self._seen[id(value)] = (f"<cycle to level {self._depth}>", value)
            self._depth += 1
            text = _digest([kind.__qualname__, *self._parts_of(value)])
            self._depth -= 1
            self._seen[id(value)] = (text, value)
        return self._seen[id(value)][0]

    def _read_each(self, values: Iterable[object]) -> list[str]:
        texts = [self.read(value) for value in islice(values, max(self._values_left, 0))]
        self.is_complete &= self._values_left > 0
        return texts

    def _parts_of(self, value: Any) -> list[str]:
        # `isinstance` would ask the value for its `__class__`, which wakes a lazy proxy.
        kind = type(value)
        if issubclass(kind, _PARTS_OF_THE_RUN):
            return []
        if issubclass(kind, ModuleType):
            return [object.__getattribute__(value, "__dict__").get("__name__", "")]
        if issubclass(kind, type):
            return self._parts_of_class(value)
        if issubclass(kind, Enum):
            return self._read_each([value.name or value.value])
        if issubclass(kind, PurePath):
            return [self.read(str(value)).replace("\\\\", "/")]
        if (contents := _contents_of_code(value)) is not None:
            return self._read_each(contents)
        native = next(base for base in kind.__mro__ if _is_native(base))
        attributes = _attributes_of(value)
        if native in (set, frozenset):
            parts = sorted(self._read_each(native.__iter__(value)))
        elif native in (list, tuple):
            parts = self._read_each(native.__iter__(value))
        elif native in (dict, MappingProxyType):
            parts = self._read_each(part for pair in native.items(value) for part in pair)
        elif native is not object or _is_pickled_by_python(kind):
            return self._parts_for_pickling(value, native)
        else:
            parts = [] if attributes else self._names_of_sentinel(value)
        return [kind.__module__, *parts, *self._read_each(attributes)]

    def _parts_of_class(self, cls: type) -> list[str]:
        """Return a class's name. A function may make many classes of one name, so read those."""
        parts = [str(cls.__module__), cls.__qualname__, cls.__name__]
        if "<locals>" in cls.__qualname__:
            self.is_complete = False
            parts += self._read_each(pair for pair in vars(cls).items() if pair[0][0] != "_")
        return parts

    def _parts_for_pickling(self, value: Any, native: type) -> list[str]:
        """Read a date, an array or the like through the values from which pickle rebuilds it."""
        try:
            if getattr(value, "nbytes", 0) <= _MAX_ARRAY_BYTES:
                with catch_warnings():
                    simplefilter("ignore")
                    reducer = dispatch_table.get(type(value))
                    recipe: Any = reducer(value) if reducer else value.__reduce_ex__(4)
                if isinstance(recipe, str):
                    # It is pickled by its name, which cached functions from one factory share.
                    return [recipe, self.read(getattr(value, "__dict__", None))]
                if isinstance(value, BaseException):
                    recipe = (recipe[:2], recipe[2:], value.__cause__)
                # The fourth and fifth values are iterators over the contents of a container.
                contents = (each for iterator in recipe[3:5] for each in iterator or ())
                return self._read_each(recipe[:3]) + self._read_each(contents)
        except Exception:  # Locks, open files and many other objects cannot be pickled.
            pass
        self.is_complete = False
        shown: Any = native.__repr__
        text = sub(r"0x[0-9a-fA-F]+", "", shown(value))
        return self._read_each([text, *_attributes_of(value)])

    def _names_of_sentinel(self, value: object) -> list[str]:
        """Return the names that the test's module has for an object without any state."""
        self.is_complete = False
        module = getattr(self._item, "module", None)
        variables = vars(module) if module else {}
        return sorted(name for name, other in variables.items() if other is value)


def _contents_of_code(value: Any) -> list[object] | None:
    """Return what identifies a function, a method or a generator. Return None for other values."""
    kind = type(value)
    if kind is FunctionType:
        # The body of a named function is left out, so that an edit does not make it another one.
        code = value.__code__
        body = code if "<" in value.__qualname__ else code.co_name
        state = [value.__defaults__, value.__kwdefaults__, value.__dict__]
        return [value.__module__, value.__qualname__, body, *state, *_closure_of(value)]
    if kind is CodeType:
        return [value.co_code, value.co_consts, value.co_names]
    if kind is MethodType:
        return [value.__func__, value.__self__]
    if kind is GeneratorType:
        return [value.gi_code, value.gi_frame and dict(value.gi_frame.f_locals)]
    return None


def _closure_of(function: FunctionType) -> Iterator[object]:
    for cell in function.__closure__ or ():
        try:
            yield cell.cell_contents
        except ValueError:  # The variable has no value yet.
            yield None


def _attributes_of(value: object) -> list[tuple[str, object]]:
    """Return an object's attributes and slots by name, without calling any code of its class."""
    found: dict[str, object] = {}
    for base in type(value).__mro__:
        if _is_native(base):
            continue
        for name, member in vars(base).items():
            if name == "__dict__" and type(member) is GetSetDescriptorType:
                found.update(member.__get__(value))
            elif type(member) is MemberDescriptorType:
                try:
                    found[name] = member.__get__(value)
                except AttributeError:  # The slot is empty.
                    continue
    return sorted(found.items(), key=lambda pair: str(pair[0]))


def _is_native(cls: type) -> bool:
    """Say whether a class is written in C, so that its objects keep state outside attributes."""
    has_native_new = type(vars(cls).get("__new__")) is BuiltinFunctionType
    return has_native_new or bool(cls.__flags__ & _IMMUTABLE_TYPE)


def _is_pickled_by_python(cls: type) -> bool:
    """Say whether the standard library says how to pickle a class, as it does for a `Logger`."""
    owner = next(base for base in cls.__mro__ if "__reduce__" in vars(base))
    return owner is cls is not object and cls.__module__.partition(".")[0] in stdlib_module_names
