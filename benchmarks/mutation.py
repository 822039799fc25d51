"""Break the code that decides verdicts and matches, one small change at a time, and list the
changes that no unit test notices: `python benchmarks/mutation.py [MODULE...]`.
"""

import ast
import concurrent.futures
import copy
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

CHECKOUT = Path(__file__).parents[1]
VERDICTS = ["test_verdicts.py", "test_attempts.py"]
MATCHING = ["test_matching.py", "test_selectors.py", "test_rules.py", "test_shelves.py"]
TESTS = {
    **dict.fromkeys(("verdicts", "attempts"), VERDICTS),
    **dict.fromkeys(("matching", "selectors", "ids", "wildcards", "shelves"), MATCHING),
}
SWAPS = {
    ast.Eq: ast.NotEq,
    ast.Is: ast.IsNot,
    ast.In: ast.NotIn,
    ast.Lt: ast.LtE,
    ast.Gt: ast.GtE,
    ast.And: ast.Or,
    ast.Add: ast.Sub,
}
SWAPS |= {after: before for before, after in SWAPS.items()}
TWINS = {"any": "all", "all": "any", "min": "max", "max": "min"}


def altered(node, **fields):
    changed = copy.copy(node)
    vars(changed).update(fields)
    return changed


def replacements(node):
    """Yield what may stand in place of a node."""
    if isinstance(node, ast.Compare) and type(node.ops[0]) in SWAPS:
        yield altered(node, ops=[SWAPS[type(node.ops[0])](), *node.ops[1:]])
    if isinstance(node, ast.BoolOp | ast.BinOp) and type(node.op) in SWAPS:
        yield altered(node, op=SWAPS[type(node.op)]())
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
    if isinstance(node, ast.Name) and node.id in TWINS:
        yield altered(node, id=TWINS[node.id])
    if isinstance(node, ast.Expr) and isinstance(node.value, ast.Call):
        yield ast.Pass()


def places(node):
    """Yield each node, with a function that puts another in its place. Decorators are left out."""
    for name, value in ast.iter_fields(node):
        for number, child in enumerate(value if isinstance(value, list) else [value]):
            if isinstance(child, ast.AST) and name != "decorator_list":
                holder, key = (value, number) if isinstance(value, list) else (vars(node), name)
                yield child, lambda new, holder=holder, key=key: holder.__setitem__(key, new)
                yield from places(child)


def mutants(module):
    tree = ast.parse((CHECKOUT / f"pytest_quarantine/core/{module}.py").read_text("utf-8"))
    for node, put in list(places(tree)):
        for other in list(replacements(node)):
            line = getattr(node, "lineno", None) or node.target.lineno
            before, after = (ast.unparse(each).strip().split("\n")[0] for each in (node, other))
            put(other)
            yield module, f"{module}.py:{line}: {before}  ->  {after}", ast.unparse(tree)
            put(node)


def is_noticed(module, source):
    with tempfile.TemporaryDirectory() as work:
        for name in ("pytest_quarantine/core", "tests/core"):
            shutil.copytree(CHECKOUT / name, Path(work, name))
        Path(work, "pytest_quarantine/__init__.py").write_bytes(
            (CHECKOUT / "pytest_quarantine/__init__.py").read_bytes()
        )
        if source is not None:
            Path(work, f"pytest_quarantine/core/{module}.py").write_text(source, "utf-8")
        command = [sys.executable, "-m", "pytest", "-xq", "--tb=no", "--assert=plain"]
        command += [f"tests/core/{name}" for name in TESTS[module]]
        environ = {**os.environ, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
        try:
            done = subprocess.run(command, cwd=work, env=environ, capture_output=True, timeout=40)
        except subprocess.TimeoutExpired:
            return True
        return done.returncode != 0


def main():
    modules = sys.argv[1:] or list(TESTS)
    if any(is_noticed(module, None) for module in modules):
        sys.exit("the tests fail on the code as it is")
    made = [each for module in modules for each in mutants(module)]
    with concurrent.futures.ThreadPoolExecutor(os.cpu_count()) as pool:
        noticed = pool.map(lambda each: is_noticed(each[0], each[2]), made)
        missed = 0
        for (_, change, _), was_noticed in zip(made, noticed, strict=True):
            if not was_noticed:
                missed += 1
                print(change, flush=True)
    print(f"{len(made) - missed} of {len(made)} changes were noticed")


if __name__ == "__main__":
    main()
