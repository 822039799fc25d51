"""Make a throwaway checkout of a commit, and prepare child processes to run in it."""

from __future__ import annotations

import contextlib
import json
import math
import os
import sys
import sysconfig
from collections.abc import Iterator, Mapping
from importlib.metadata import distributions
from pathlib import Path
from shutil import which
from tempfile import gettempdir

from pytest_quarantine.checkouts import watcher
from pytest_quarantine.checkouts.borrowing import BorrowedFiles, origin_of
from pytest_quarantine.checkouts.changes import is_cache, is_installers_output
from pytest_quarantine.checkouts.errors import CannotTell, NoChange, file_errors_as_cannot_tell
from pytest_quarantine.checkouts.evidence import Evidence
from pytest_quarantine.checkouts.programs import Workspace, without_repository
from pytest_quarantine.checkouts.redirection import Redirection, relative_to, replace_folder
from pytest_quarantine.checkouts.refs import BaseRef
from pytest_quarantine.checkouts.repository import (
    ScratchRepository,
    copy_unchanged_files,
    top_folder,
)
from pytest_quarantine.process.launcher import ChildCommand
from pytest_quarantine.system.environment import is_ci

# The set-up command finds the user's working tree in this variable, to copy ignored files from it.
WORKING_TREE_VARIABLE = "QUARANTINE_WORKING_TREE"
_DESCRIBE_PYTHON = "import json, sys; print(); print(json.dumps([sys.prefix, sys.path[1:]]))"


@contextlib.contextmanager
def check_out_base(
    ref: BaseRef,
    folder: Path,
    environ: Mapping[str, str],
    setup: str = "",
    python: str = "",
    seconds: float = math.inf,
) -> Iterator[CommitCheckout]:
    """Check out the merge base of `ref` and HEAD for the project in `folder`, ready to run.

    Raises NoChange if the working tree is the base itself, and CannotTell if the base cannot be
    run apart from the change. See `CommitCheckout.prepare` for `setup` and `python`.
    """
    with contextlib.closing(CommitCheckout(folder, environ, seconds)) as checkout:
        checkout.select(checkout.merge_base(ref), ref.found_at)
        if not checkout.has_change(ref):
            raise NoChange(f"nothing has changed since {ref.name}")
        checkout.prepare(setup, python)
        yield checkout


class CommitCheckout:
    """One commit of the user's repository in a temporary folder. Closing this removes the folder.

    Call `select` and then `prepare`, once each. After that, start children with `command`, and call
    `verify` before you believe a result. Any method may raise CannotTell.
    """

    def __init__(self, folder: Path, environ: Mapping[str, str], seconds: float = math.inf) -> None:
        """`folder` is the project's root. Fetching and building may take `seconds` in all."""
        self._folder, self._environ = folder.resolve(), environ
        # This is the base's own Python, if it has one.
        self._python: Path | None = None
        self._is_built = False
        self._doubt: CannotTell | None = None
        with file_errors_as_cannot_tell(), contextlib.ExitStack() as on_error:
            self._workspace = Workspace(seconds)
            on_error.callback(self._workspace.close)
            self.working_tree = top_folder(folder, self._workspace, environ)
            # The folder keeps its name, which a test or an import may depend on.
            self.root = self._workspace.path / "base" / (self.working_tree.name or "root")
            self._repository = ScratchRepository(
                self.working_tree, self.root, self._workspace, environ
            )
            on_error.pop_all()
        self._watcher_folder = self._workspace.path / "watcher"
        self._log = self._workspace.path / "log"

    def close(self) -> None:
        self._workspace.close()

    @file_errors_as_cannot_tell()
    def merge_base(self, ref: BaseRef) -> str:
        """Return the hash of the merge base of `ref` and HEAD."""
        return self._repository.merge_base(ref)

    @file_errors_as_cannot_tell()
    def select(self, commit: str, tests_started_at: float = math.inf) -> None:
        """Choose the commit by its full hash, and find how the working tree differs from it.

        If tests have run in the working tree, give the time at which they began.
        """
        self.commit = commit
        self.change = change = self._repository.write_changed_files(commit)
        change.tests_started_at = tests_started_at
        self._redirection = Redirection(self.working_tree, self.root, self._shared_folders())
        # A project that lacks a .gitignore still did not write these by hand.
        by_products = {
            path
            for path in change.untracked
            if is_cache(path)
            or is_installers_output(path)
            or self._redirection.in_working_tree(self.working_tree / path) is None
        }
        change.paths -= by_products
        change.untracked -= by_products
        change.ignored |= by_products
        change.ignored = {
            path
            for path in change.ignored
            if not is_cache(path) and self._redirection.in_working_tree(self.working_tree / path)
        }

    @file_errors_as_cannot_tell()
    def has_change(self, ref: BaseRef) -> bool:
        """Say whether someone has changed the code since the selected commit.

        A report or a stamped version must not pass for a change, or trunk would excuse its own
        failures. So on trunk, untracked files never count, and in CI no uncommitted file does.
        """
        paths = self.change.paths
        if self._repository.head() != self.commit:
            return bool(paths - self.change.untracked)
        branch = self._repository.branch()
        if not branch or f"/{ref.name}".endswith(f"/{branch}"):
            paths = set() if is_ci(self._environ) else paths - self.change.untracked
        return not all(map(self.change.is_fresh, paths))

    @file_errors_as_cannot_tell()
    def prepare(self, setup: str = "", python: str = "", is_among_commits: bool = False) -> None:
        """Complete the checkout, unless the change may have shaped the environment.

        `setup` is a shell command that builds the commit. `python` is the interpreter of an
        environment for the commit, which `setup` may create. Both start from the checkout's copy
        of the project's folder.

        `is_among_commits` says that commits are compared with each other, as `bisect` does, and not
        with a run of the working tree. The commit may then run with the installed packages although
        it asks for others, but it may never run an outdated copy of the project.
        """
        has_packages = bool(python) or is_among_commits
        self._check_environment(has_python=has_packages, is_built=bool(setup or python))
        copy_unchanged_files(self.change, self._workspace)
        project = Path(self.translate(str(self._folder)))
        if not project.is_dir():
            raise CannotTell(f"the base has no folder {relative_to(project, self.root)}")
        self._borrowed = borrowed = BorrowedFiles(
            self.change, self._redirection, self._workspace, renews_copies=is_among_commits
        )
        self._evidence = Evidence(
            self._log, self.change, self._redirection, borrowed, self._repository.ignored_among
        )
        if is_among_commits and not python:
            self._evidence.refuse_other_copies()
        borrowed.link_neighbours()
        self._log.touch()
        own_import_path = self._describe(Path(sys.executable))[1]
        borrowed.replace_installed_copies([*own_import_path, *sys.path], is_shared=True)
        self._write_watcher()
        if setup:
            self._run_set_up(setup, project, own_import_path)
        borrowed.borrow_ignored_files()
        borrowed.add_empty_folders(self._repository.untracked_folders())
        if python:
            self._use_python(python, project)
            has_packages = bool(self._python) or is_among_commits
            self._check_environment(has_python=has_packages, is_built=self._is_built)
            self._write_watcher()

    def translate(self, text: str) -> str:
        """Point the paths in an argument or a variable at the checkout."""
        return self._redirection.translate(text)

    def translate_back(self, text: str) -> str:
        """Spell the paths in a child's output as they would be in a run of the working tree."""
        for original, stand_in in self._borrowed.stand_ins.items():
            text = replace_folder(text, Path(stand_in), Path(original))
        return replace_folder(text, self.root, self.working_tree)

    def command(self, command: ChildCommand) -> ChildCommand:
        """Turn the command for a child in the working tree into one for a child in the checkout."""
        folder = Path(self.translate(str((command.cwd or Path.cwd()).resolve())))
        if not folder.is_dir():
            raise CannotTell(f"the base has no folder {relative_to(folder, self.root)}")
        sys_path = None
        if command.sys_path is not None and self._python is None:
            entries = [self.translate(entry) for entry in command.sys_path]
            sys_path = watcher.with_stand_ins(entries, self._borrowed.stand_ins)
        return command._replace(
            cwd=folder,
            environ=self._redirected(command.environ),
            sys_path=sys_path,
            python=str(self._python or command.python),
        )

    def with_stand_ins(self, command: ChildCommand) -> ChildCommand:
        """Adapt a command from `command` whose Python has links to the user's installed packages.

        The watcher does not know that Python's folder, so it would not put the commit's version of
        an installed copy of the project before it.
        """
        folders = [command.environ["PYTHONPATH"], *self._borrowed.stand_ins.values()]
        return command._replace(environ={**command.environ, "PYTHONPATH": os.pathsep.join(folders)})

    def verify(self) -> None:
        """Raise CannotTell if any child so far has touched the change, or a copy or build of it."""
        if self._doubt is None:
            try:
                with file_errors_as_cannot_tell():
                    self._evidence.check(self._is_built)
            except CannotTell as doubt:
                self._doubt = doubt
        if self._doubt:
            raise self._doubt

    def _shared_folders(self) -> Iterator[Path]:
        """Yield the environments and temporary folders, which may lie in the working tree."""
        places = (sys.prefix, sys.base_prefix, gettempdir(), str(self._workspace.path))
        installed = (sysconfig.get_path(name) for name in ("purelib", "platlib"))
        yield from (Path(place).resolve() for place in (*places, *installed))
        for path in self.change.ignored | self.change.untracked:
            place = self.working_tree / path
            if place.name == "pyvenv.cfg":
                yield place.parent
            elif any(os.path.lexists(place / name) for name in ("pyvenv.cfg", "conda-meta")):
                yield place

    def _check_environment(self, has_python: bool, is_built: bool) -> None:
        if not has_python and (path := self.change.dependency_file()):
            raise CannotTell(
                f"the change edits {path}, so the environment may be the change; set "
                "baseline_setup and baseline_python to give the base an environment of its own"
            )
        if not is_built and (path := self.change.build_file()):
            raise CannotTell(
                f"the change edits {path}, which goes into a build; "
                "set baseline_setup to build the base too"
            )

    def _run_set_up(self, setup: str, project: Path, own_import_path: list[str]) -> None:
        environ = self._redirected(self._environ) | {WORKING_TREE_VARIABLE: str(self.working_tree)}
        result = self._workspace.run(setup, project, environ)
        for distribution in distributions(path=own_import_path):
            origin, _ = origin_of(distribution.read_text("direct_url.json"))
            if origin and relative_to(origin, self.root) is not None:
                raise CannotTell(
                    "baseline_setup has installed the base into the environment of the change; "
                    "install your project again, and let the command make a new environment"
                )
        if result.exit_code:
            raise CannotTell(f"baseline_setup failed: {result.last_words()}")
        self._evidence.check_set_up()
        self._is_built = True

    def _use_python(self, python: str, project: Path) -> None:
        python = os.path.expanduser(python)  # noqa: PTH111
        is_path = Path(python).name != python
        found = which(str(project / python) if is_path else python, path=self._environ.get("PATH"))
        if found is None:
            raise CannotTell(f"baseline_python: there is no program {python}")
        prefix, import_path = self._describe(Path(found))
        if Path(prefix).resolve() != Path(sys.prefix).resolve():
            self._python, self._is_built = Path(found), True
            self._borrowed.replace_installed_copies(import_path, is_shared=False)

    def _describe(self, python: Path) -> tuple[str, list[str]]:
        """Return the folder of a Python's environment, and the `sys.path` that it starts with."""
        command = [str(python), "-B", "-c", _DESCRIBE_PYTHON]
        result = self._workspace.run(command, self._workspace.path, self._environ)
        try:
            prefix, import_path = json.loads(result.output.splitlines()[-1])
        except (ValueError, IndexError, TypeError):
            raise CannotTell(f"{python} does not run as Python: {result.last_words()}") from None
        return prefix, import_path

    def _write_watcher(self) -> None:
        kept = [str(folder) for folder in self._redirection.kept]
        places = (str(self._log), str(self.working_tree), str(self.root))
        call = f"\ninstall(*{(*places, kept, self._borrowed.stand_ins)!a})\n"
        self._watcher_folder.mkdir(exist_ok=True)
        source = Path(watcher.__file__).read_bytes() + call.encode()
        (self._watcher_folder / "sitecustomize.py").write_bytes(source)

    def _redirected(self, environ: Mapping[str, str]) -> dict[str, str]:
        """Return the variables for a process in the checkout."""
        result = {name: self.translate(text) for name, text in without_repository(environ).items()}
        _prepend(result, "PYTHONPATH", self._watcher_folder)
        # The log could not tell which source a bytecode file in such a folder belongs to.
        result.pop("PYTHONPYCACHEPREFIX", None)
        # The log names the running test, and must not name one of a pytest that has started us.
        result.pop("PYTEST_CURRENT_TEST", None)
        if self._python:
            _prepend(result, "PATH", self._python.parent)
            result.pop("VIRTUAL_ENV", None)
        return result


def _prepend(environ: dict[str, str], name: str, folder: Path) -> None:
    environ[name] = os.pathsep.join(filter(None, [str(folder), environ.get(name)]))
