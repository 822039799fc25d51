"""Check how well the unit tests cover the code that matches rules and decides verdicts.

Run it as `python benchmarks/mutation.py [MODULE...]`. It makes one small change at a time to a
module of `core`, such as `==` to `!=`, and runs that module's tests on a copy of the checkout. Such
a changed module is called a mutant. It prints each change that the tests did not notice.
"""

import argparse
import ast
import concurrent.futures
import copy
import functools
import operator
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

CHECKOUT = Path(__file__).parents[1]
VERDICT_TESTS = ["test_verdicts.py", "test_attempts.py"]
MATCHING_TESTS = ["test_matching.py", "test_selectors.py", "test_rules.py", "test_rule_lists.py"]
# This maps each module of `core` that we change to its files in tests/core.
TESTS = {
    "verdicts": VERDICT_TESTS,
    "attempts": [*VERDICT_TESTS, "test_signatures.py"],
    "matching": MATCHING_TESTS,
    "selectors": MATCHING_TESTS,
    "rule_lists": MATCHING_TESTS,
}
# A change can cause an endless loop. Tests that take longer than this have noticed the change.
TIMEOUT_SECONDS = 60

# Each of these operators is replaced by its partner, in both directions.
OPERATOR_SWAPS = {
    ast.Eq: ast.NotEq,
    ast.Is: ast.IsNot,
    ast.In: ast.NotIn,
    ast.Lt: ast.LtE,
    ast.Gt: ast.GtE,
    ast.And: ast.Or,
    ast.Add: ast.Sub,
}
OPERATOR_SWAPS |= {after: before for before, after in OPERATOR_SWAPS.items()}
FUNCTION_SWAPS = {"any": "all", "all": "any", "min": "max", "max": "min"}


class Mutant(NamedTuple):
    """The source of a module with one change, and a line that describes the change."""

    module: str
    description: str
    source: str


def altered(node, **fields):
    """Return a copy of a syntax node in which these fields have new values."""
    changed = copy.copy(node)
    vars(changed).update(fields)
    return changed


def replacements(node):
    """Yield each slightly wrong version of a syntax node."""
    if isinstance(node, ast.Compare) and type(node.ops[0]) in OPERATOR_SWAPS:
        yield altered(node, ops=[OPERATOR_SWAPS[type(node.ops[0])](), *node.ops[1:]])
    if isinstance(node, ast.BoolOp | ast.BinOp) and type(node.op) in OPERATOR_SWAPS:
        yield altered(node, op=OPERATOR_SWAPS[type(node.op)]())
    if isinstance(node, ast.BoolOp):
        for dropped in node.values:
            rest = [each for each in node.values if each is not dropped]
            yield altered(node, values=rest) if rest[1:] else rest[0]
    if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Not):
        yield node.operand
    if isinstance(node, ast.If | ast.IfExp):
        yield from (altered(node, test=ast.Constant(value)) for value in (True, False))
    if isinstance(node, ast.comprehension) and node.ifs:
        yield altered(node, ifs=[])
    if isinstance(node, ast.Constant) and type(node.value) in (bool, int):
        yield ast.Constant(not node.value if type(node.value) is bool else node.value + 1)
    if isinstance(node, ast.Name) and node.id in FUNCTION_SWAPS:
        yield altered(node, id=FUNCTION_SWAPS[node.id])
    if isinstance(node, ast.Expr) and isinstance(node.value, ast.Call):
        yield ast.Pass()


def replaceable_nodes(node):
    """Yield each node below this one, with a function that puts another node in its place.

    Decorators are left out.
    """
    for name, value in ast.iter_fields(node):
        for index, child in enumerate(value if isinstance(value, list) else [value]):
            if isinstance(child, ast.AST) and name != "decorator_list":
                holder, key = (value, index) if isinstance(value, list) else (vars(node), name)
                yield child, functools.partial(operator.setitem, holder, key)
                yield from replaceable_nodes(child)


def path_of(module):
    return f"pytest_quarantine/core/{module}.py"


def unchanged(module):
    return Mutant(module, "no change", (CHECKOUT / path_of(module)).read_text("utf-8"))


def mutants(module):
    """Yield a mutant for every change that we can make to a module."""
    tree = ast.parse(unchanged(module).source)
    for node, replace in list(replaceable_nodes(tree)):
        for wrong in list(replacements(node)):
            # The `for` clause of a comprehension has no line number of its own.
            line = getattr(node, "lineno", None) or node.target.lineno
            before, after = (ast.unparse(each).strip().split("\n")[0] for each in (node, wrong))
            replace(wrong)
            yield Mutant(module, f"{module}.py:{line}: {before}  ->  {after}", ast.unparse(tree))
            replace(node)


def is_noticed(mutant):
    """Return whether the module's tests fail in a copy of the checkout that has this mutant."""
    with tempfile.TemporaryDirectory() as work:
        for name in ("pytest_quarantine", "tests/core", "tests/support"):
            shutil.copytree(CHECKOUT / name, Path(work, name))
        Path(work, path_of(mutant.module)).write_text(mutant.source, "utf-8")
        command = [sys.executable, "-m", "pytest", "-xq", "--tb=no", "--assert=plain"]
        command += ["-o", "pythonpath=tests"]
        command += [f"tests/core/{name}" for name in TESTS[mutant.module]]
        environ = {**os.environ, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
        try:
            done = subprocess.run(
                command, cwd=work, env=environ, capture_output=True, timeout=TIMEOUT_SECONDS
            )
        except subprocess.TimeoutExpired:
            return True
        return done.returncode != 0


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("modules", nargs="*", help=f"Change only these of {', '.join(TESTS)}.")
    modules = parser.parse_args().modules or list(TESTS)
    for module in modules:
        if module not in TESTS:
            parser.error(f'unknown module "{module}"; use one of {", ".join(TESTS)}')
        if is_noticed(unchanged(module)):
            sys.exit(f"the tests of {module} fail even without a change; fix them first")
    all_mutants = [mutant for module in modules for mutant in mutants(module)]
    missed = 0
    with concurrent.futures.ThreadPoolExecutor(os.cpu_count()) as pool:
        for mutant, noticed in zip(all_mutants, pool.map(is_noticed, all_mutants), strict=True):
            if not noticed:
                missed += 1
                print(mutant.description, flush=True)
    print(f"{len(all_mutants) - missed} of {len(all_mutants)} changes were noticed")


if __name__ == "__main__":
    main()
