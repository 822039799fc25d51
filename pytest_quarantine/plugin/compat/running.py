"""Access to the parts of pytest that set up, run and tear down a test.

pytest has no public way to run a test a second time, or to hold its reports back. Import this
module only after `private_names.RUNNING` has been checked.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from copy import copy
from importlib import import_module
from inspect import signature
from types import TracebackType
from typing import Any

import pytest
from _pytest import runner
from _pytest._code.code import ReprExceptionInfo, ReprTracebackNative

# pytest has had subtests built in since version 9.
_FAILED_SUBTESTS: Any = None
if pytest.version_tuple[0] != 8:
    _FAILED_SUBTESTS = import_module("_pytest.subtests").failed_subtests_key

Node = pytest.Item | pytest.Collector


class Gate:
    """Intercepts reports before any plugin's `pytest_runtest_logreport` sees them.

    Subtests and other plugins log reports of their own in the middle of a test. To hold those back
    too, we must stop the hook call itself, and pluggy has no public way to do that.
    """

    def __init__(self, config: pytest.Config, hook_name: str = "pytest_runtest_logreport") -> None:
        """With the name `pytest_collectreport`, the gate is for the reports of collectors."""
        # While this is set, it is offered each report, and returns True to keep it from the log.
        self.take: Callable[[Any], bool] | None = None
        hook: Any = getattr(config.hook, hook_name)
        log = hook._hookexec

        def log_unless_taken(name: str, hooks: Any, arguments: dict[str, Any], first: bool) -> Any:
            is_taken = self.take is not None and self.take(arguments["report"])
            return [] if is_taken else log(name, hooks, arguments, first)

        hook._hookexec = log_unless_taken


def hook_without(item: pytest.Item, ihook: Any, name: str, plugins: Sequence[object]) -> Any:
    """Return the hook `name` of `item.ihook`, without the implementations of these plugins."""
    other_conftests = ihook.__dict__.get("remove_mods", ())
    return item.config.pluginmanager.subset_hook_caller(name, [*other_conftests, *plugins])


def is_interactive(call: pytest.CallInfo[None], report: pytest.TestReport) -> bool:
    """Say whether pytest would offer this failure to the debugger."""
    return runner.check_interactive_exception(call, report)


def show_item(item: pytest.Item) -> None:
    """Print the test's line for `--setup-show`."""
    show: Any = runner.show_test_item
    show(item, **({"add_space": True} if "add_space" in signature(show).parameters else {}))


def open_request(item: Any) -> None:
    """Give the item a new fixture request, if an earlier attempt has closed the last one."""
    if not getattr(item, "_request", True):
        item._initrequest()


def close_request(item: Any) -> None:
    """Drop the item's references to its fixtures' values, as pytest does after each test."""
    if hasattr(item, "_request"):
        item._request = False
        item.funcargs = None


def unreported_errors(item: pytest.Item) -> list[pytest.ExceptionInfo[BaseException]]:
    """Return the queue of errors that a unittest `TestCase` has raised and pytest has not reported.

    pytest takes one error from this queue for each report, and drops whatever is left.
    """
    return getattr(item, "_excinfo", None) or []


def report_sections(item: pytest.Item) -> list[tuple[str, str, str]]:
    """Return the item's own list of captured output, from which pytest fills each report."""
    return item._report_sections


def cached_instance(item: pytest.Item) -> Any:
    """Return the instance of the test's class if pytest has made one, without making one."""
    return item.__dict__.get("_instance")


def cached_function(item: pytest.Item) -> Any:
    """Return the function or bound method that pytest will call, if it has looked that up."""
    return item.__dict__.get("_obj")


def drop_instance(item: Any) -> None:
    """Make pytest create a new instance of the test's class for the next attempt."""
    item.__dict__.pop("_instance", None)
    item._obj = None


def reuse_instance(item: Any, instance: Any) -> None:
    """Make the next attempt use `instance` again, with the attributes of a new instance."""
    fresh = item._getinstance()
    if hasattr(instance, "__dict__"):
        instance.__dict__.clear()
        instance.__dict__.update(fresh.__dict__)
    # After a `TestCase` has been torn down, a plugin that looks at the item makes pytest create
    # another instance and bind the test to that one.
    if cached_instance(item) is not instance:
        item._obj = None
    item._instance = instance


def swap_failed_subtests(item: pytest.Item, count: int) -> int:
    """Set pytest's count of this test's failed subtests, and return the count that it had.

    pytest 9 fails a test whose count is above zero, so the count must not outlive its attempt.
    """
    if _FAILED_SUBTESTS is None:
        return 0
    counts: Any = item.config.stash.get(_FAILED_SUBTESTS, {})
    key = getattr(item, "id", item.nodeid)
    before: int = counts.pop(key, 0)
    if count:
        counts[key] = count
    return before


def plain_traceback(
    excinfo: pytest.ExceptionInfo[BaseException], text: str, start: TracebackType | None
) -> object:
    """Return a `longrepr` for a report, which shows `text` as the traceback.

    `start` is the first frame that belongs to the test.
    """
    own: Any = copy(excinfo)
    own._excinfo, own._traceback = (excinfo.type, excinfo.value, start), None
    crash = own._getreprcrash() or excinfo._getreprcrash()
    return ReprExceptionInfo(ReprTracebackNative([text]), crash)


@contextmanager
def replaced_traceback(item: pytest.Item, longrepr: object) -> Iterator[None]:
    """Make pytest put `longrepr` in the item's reports, and not build a traceback of its own."""
    item.__dict__["_repr_failure_py"] = lambda excinfo, style=None: longrepr
    try:
        yield
    finally:
        del item.__dict__["_repr_failure_py"]


def full_traceback(item: pytest.Item, call: pytest.CallInfo[None]) -> Any:
    """Return the `longrepr` that pytest would have built for this failed call."""
    assert call.excinfo is not None
    if call.when == "call":
        return item.repr_failure(call.excinfo)
    return item._repr_failure_py(call.excinfo, style=item.config.getoption("tbstyle", "auto"))


def tear_down_to(item: pytest.Item, keep: Node | None) -> None:
    """Tear down everything that the test or collector `keep` does not need."""
    state: Any = item.session._setupstate
    # The method is taken from the class, because `replaced_teardown` shadows it on the instance.
    state.__class__.teardown_exact(state, keep)


def is_torn_down_to(item: pytest.Item, keep: Node | None) -> bool:
    """Say whether `tear_down_to` would have nothing to do."""
    stack = list(item.session._setupstate.stack)
    return stack == (keep.listchain() if keep else [])[: len(stack)]


@contextmanager
def replaced_teardown(item: pytest.Item, tear_down: Callable[[], None]) -> Iterator[None]:
    """Make pytest's teardown hook call `tear_down` in place of its own teardown.

    This lets us tear down in two steps. Calling the hook twice would break other plugins.
    """
    state: Any = item.session._setupstate
    state.teardown_exact = lambda nextitem: tear_down()
    try:
        yield
    finally:
        del state.teardown_exact


@contextmanager
def capturing_teardown(item: pytest.Item) -> Iterator[None]:
    """Capture output as pytest does during the item's teardown."""
    manager: Any = item.config.pluginmanager.get_plugin("capturemanager")
    with manager.item_capture("teardown", item) if manager else nullcontext():
        yield


def broken_collector(item: pytest.Item) -> Any:
    """Return the outermost class, module or package whose setup has failed, or None.

    pytest does not run that setup again, but raises the same error for every test inside.
    """
    stack = item.session._setupstate.stack
    return next((node for node, (_, error) in stack.items() if error and node is not item), None)


def cached_error(fixturedef: pytest.FixtureDef[Any]) -> BaseException | None:
    """Return the error that pytest would raise in place of running this fixture again."""
    if not fixturedef.cached_result:
        return None
    cached: Any = fixturedef.cached_result[2]
    # Newer releases of pytest keep the traceback beside the exception.
    error: BaseException | None = cached[0] if isinstance(cached, tuple) else cached
    return error
