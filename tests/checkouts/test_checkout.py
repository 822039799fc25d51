"""A child in the checkout runs the base's code, or else the checkout says that it cannot tell."""

import json
import os
import re
import shlex
import subprocess
import sys

import pytest

from pytest_quarantine.checkouts import CannotTell, borrowing

from support import posix_only
from support.repositories import Repository, snapshot, write

BASE = {
    ".gitignore": "build/\n*.so\n_version.py\nrates.*\n.venv/\n",
    "src/shop/__init__.py": "",
    "src/shop/cart.py": "print('base')",
    "src/shop/same.py": "VALUE = 1",
}
CHANGE = {"src/shop/cart.py": "print('change')"}
INSTALLED = {"shop/__init__.py": "", "shop/cart.py": "print('change')", "shop/same.py": "VALUE = 1"}
IMPORT = "import shop.cart"
FINDER = """
import importlib.util, sys
class Finder:
    @classmethod
    def find_spec(cls, name, path=None, target=None):
        if name == {name!r}:
            return importlib.util.spec_from_file_location(name, {origin!r})
sys.meta_path.append(Finder)
"""


@pytest.fixture
def repo(tmp_path):
    return Repository(tmp_path / "repo", BASE).change(CHANGE)


@pytest.fixture
def site(repo, tmp_path, monkeypatch):
    return repo.use_new_environment(tmp_path / "environment", monkeypatch)


def cannot_tell(reason):
    return pytest.raises(CannotTell, match=re.escape(reason))


def install_editable(repo, site):
    write(site, {"shop.pth": str(repo.root / "src")})


def install_finder(repo, site, name="shop"):
    finder = FINDER.format(name=name, origin=str(repo.root / "src" / name / "__init__.py"))
    write(site, {"shop.pth": "import shop_finder", "shop_finder.py": finder})


def install_copy(repo, site, files=INSTALLED):
    metadata = {
        "shop-1.dist-info/METADATA": "Name: shop\nVersion: 1\n",
        "shop-1.dist-info/RECORD": "".join(f"{name},,\n" for name in files),
        "shop-1.dist-info/direct_url.json": json.dumps({"url": repo.root.as_uri(), "dir_info": {}}),
    }
    write(site, files | metadata)


def install_stale_copy(repo, site):
    install_copy(repo, site, {"shop/__init__.py": "", "shop/cart.py": "print('earlier change')"})


def install_unlabelled_copy(repo, site):
    write(site, INSTALLED)


def install_link(repo, site):
    (site / "shop").symlink_to(repo.root / "src/shop")


def install_in_build_folder(repo, site):
    write(repo.root / "build/lib", INSTALLED)
    repo.environ["PYTHONPATH"] = str(repo.root / "build/lib")


def set_pythonpath(repo, site):
    repo.environ["PYTHONPATH"] = os.pathsep.join(["elsewhere", str(repo.root / "src")])


def set_pythonpath_through_link(repo, site):
    (site / "link").symlink_to(repo.root)
    repo.environ["PYTHONPATH"] = str(site / "link/src")


@pytest.mark.parametrize(
    "install",
    [
        install_editable,
        install_finder,
        install_copy,
        install_stale_copy,
        install_unlabelled_copy,
        install_in_build_folder,
        set_pythonpath,
        pytest.param(install_link, marks=posix_only),
        pytest.param(set_pythonpath_through_link, marks=posix_only),
    ],
)
def test_the_child_and_its_subprocesses_import_the_base(repo, site, install):
    install(repo, site)
    code = f"import subprocess, sys; subprocess.run([sys.executable, '-c', {IMPORT!r}]); {IMPORT}"
    assert repo.run_on_base(code).split() == ["base", "base"]


@posix_only
@pytest.mark.parametrize(
    "start",
    [
        "subprocess.run(['shop'])",
        "subprocess.run('shop', shell=True)",
        "subprocess.run([shutil.which('shop')], env={})",
        "os.environ['PYTHONPATH'] = 'elsewhere'; os.system('shop')",
        "os.execvp('shop', ['shop'])",
    ],
)
def test_a_console_script_runs_the_base_whatever_its_variables(repo, site, tmp_path, start):
    install_editable(repo, site)
    write(tmp_path, {"environment/bin/shop": f"#!{repo.python}\n{IMPORT}"})
    (tmp_path / "environment/bin/shop").chmod(0o755)
    assert repo.run_on_base(f"import os, shutil, subprocess; {start}") == "base"


@pytest.mark.parametrize(
    "command",
    [
        "run([sys.executable, '-I', '-c', 'import shop'])",
        "run([sys.executable, '-B', '-X', 'dev', '-sE', '-c', 'import shop'])",
        pytest.param("run(['env', '-i', sys.executable, '-V'])", marks=posix_only),
        pytest.param("run(['sh', 'start.sh'])", marks=posix_only),
        pytest.param("os.execve(sys.executable, ['python', '-V'], {})", marks=posix_only),
    ],
)
def test_a_python_that_escapes_the_watcher_cannot_be_told(tmp_path, command):
    repo = Repository(tmp_path / "repo", BASE | {"start.sh": "PYTHONPATH=. true"}).change(CHANGE)
    with cannot_tell("hides whether it runs the base's code"):
        repo.run_on_base(f"import os, sys; from subprocess import run; {command}")


def test_a_child_that_ignores_pythonpath_cannot_be_told(repo):
    with repo.base() as checkout, cannot_tell("did not load the code that watches"):
        subprocess.run([sys.executable, "-E", "-c", ""], cwd=checkout.root, check=True)
        checkout.verify()


def test_a_path_that_a_test_adds_is_redirected_too(repo):
    code = f"import sys; sys.path.insert(0, {str(repo.root / 'src')!r}); {IMPORT}"
    assert repo.run_on_base(code) == "base"


def test_the_repositorys_folder_may_be_the_package(tmp_path):
    repo = Repository(tmp_path / "shop", {"cart.py": "print('base')"}).change({"cart.py": ""})
    repo.environ["PYTHONPATH"] = str(tmp_path)
    assert repo.run_on_base(IMPORT) == "base"


def test_the_projects_own_sitecustomize_still_runs(repo, site):
    write(site.parent / "extra", {"sitecustomize.py": "print('customized')"})
    repo.environ["PYTHONPATH"] = str(site.parent / "extra")
    assert repo.run_on_base("") == "customized"


def test_an_environment_in_the_working_tree_is_shared(repo, monkeypatch):
    site = repo.use_new_environment(repo.root / ".venv", monkeypatch)
    write(site, {"library.py": "print('library')"})
    install_copy(repo, site)
    assert repo.run_on_base(f"import library; {IMPORT}").split() == ["library", "base"]


def test_variables_and_messages_are_translated(repo):
    repo.environ["CART"] = str(repo.root / "src/shop/cart.py")
    with repo.base() as checkout:
        output = repo.run_in(
            checkout, "import os; p = os.environ['CART']; print(open(p).read(), p)"
        )
        checkout.verify()
        assert checkout.translate_back(output) == f"print('base') {repo.environ['CART']}"


@pytest.mark.parametrize(
    "code",
    [
        "open(CART).read()",
        "import runpy; runpy.run_path(CART)",
        "import shutil; shutil.copyfile(CART, 'copy')",
        "import subprocess; subprocess.run(['git', 'hash-object', CART])",
    ],
)
def test_reading_a_changed_file_of_the_working_tree_cannot_be_told(repo, code):
    with repo.base() as checkout:
        repo.run_in(checkout, f"open({str(repo.root / 'src/shop/same.py')!r}).read()")
        checkout.verify()
        repo.run_in(checkout, f"CART = {str(repo.root / 'src/shop/cart.py')!r}; {code}")
        for _ in range(2):
            with cannot_tell("the change's src/shop/cart.py in the working tree"):
                checkout.verify()


@pytest.mark.parametrize("name", ["src/shop/same.py", "plugins"])
def test_asking_whether_the_working_tree_has_a_changed_path_cannot_be_told(repo, name):
    repo.commit({"src/shop/same.py": None, "plugins/new.py": ""})
    start = "import os, pathlib; os.environ['PYTEST_CURRENT_TEST'] = 'test_a.py::test_b (call)'"
    with cannot_tell(f"in test_a.py::test_b, the base looked for the change's {name}"):
        repo.run_on_base(f"{start}; pathlib.Path({str(repo.root / name)!r}).exists()")


def test_asking_for_the_product_of_a_deleted_file_cannot_be_told(tmp_path):
    repo = Repository(tmp_path / "repo", BASE | {"logo.svg": ""}).change({"logo.svg": None})
    assert repo.run_on_base("import os; print(os.path.exists('build/other'))") == "False"
    with cannot_tell("the base looked for build/logo.png"):
        repo.run_on_base("import os; os.path.exists('build/logo.png')")


def test_the_base_has_the_users_git_settings_and_empty_folders(repo):
    repo.git("remote", "add", "origin", "somewhere")
    repo.git("config", "my.key", "value")
    repo.git("config", "core.worktree", str(repo.root))
    for folder in ("out/logs", "build/empty"):
        (repo.root / folder).mkdir(parents=True)
    with repo.write({"added/file": ""}).base() as checkout:
        git = Repository(checkout.root).git
        assert git("remote", "get-url", "origin") == "somewhere"
        assert git("config", "--local", "my.key") == "value"
        assert git("symbolic-ref", "--short", "HEAD") == "change"
        assert (git("rev-parse", "HEAD"), git("status", "--porcelain")) == (checkout.commit, "")
        folders = ("out/logs", "build/empty", "added")
        assert [(checkout.root / each).is_dir() for each in folders] == [True, True, False]


def test_listing_a_folder_that_the_change_adds_to_cannot_be_told(repo):
    repo.commit({"src/shop/plugin.py": ""})
    with cannot_tell("src/shop/plugin.py is added or removed"):
        repo.run_on_base(f"import os; os.listdir({str(repo.root / 'src/shop')!r})")


@posix_only
def test_a_wrapper_script_that_names_the_working_tree_cannot_be_told(repo, tmp_path):
    write(tmp_path, {"wrapper.sh": f"cat '{repo.root}/src/shop/cart.py'"})
    with cannot_tell("the base read the change's src/shop/cart.py"):
        repo.run_on_base(f"import os; os.system('sh {tmp_path}/wrapper.sh')")


def test_reading_a_copy_of_a_changed_file_cannot_be_told(repo, tmp_path):
    write(tmp_path, {"deployed/basket.py": "print('change')"})
    with cannot_tell("a copy of the change's src/shop/cart.py"):
        repo.run_on_base(f"open({str(tmp_path / 'deployed/basket.py')!r})")


def test_a_copy_gets_back_what_the_change_deleted_and_loses_what_it_added(repo, site):
    repo.commit({"src/shop/same.py": None, "src/shop/new.py": "NEW = 1"})
    files = {"shop/__init__.py": "", "shop/cart.py": "print('change')", "shop/new.py": "NEW = 1"}
    install_copy(repo, site, files | {"shop/_version.py": "version = '1.dev2'"})
    code = "import os, shop; print(*sorted(os.listdir(shop.__path__[0])))"
    assert repo.run_on_base(code) == "__init__.py _version.py cart.py same.py"


def test_a_copy_gets_back_what_the_change_kept_the_installer_from_copying(repo, site):
    install_copy(repo, site, {"shop/__init__.py": "", "shop/cart.py": "print('change')"})
    code = "from shop.same import VALUE; print(VALUE)"
    assert "No module named 'shop.same'" in repo.run_on_base(code)
    repo.commit({".gitignore": "same.py"})
    assert repo.run_on_base(code) == "1"


def test_a_package_that_the_install_lost_cannot_be_told(repo, site):
    repo.git("mv", "src/shop", "src/store")
    install_finder(repo, site, "store")
    with cannot_tell("could not import src/shop/__init__.py"):
        repo.run_on_base(IMPORT)


def test_a_copy_under_another_name_cannot_be_told(repo, site):
    install_copy(repo, site, {"store/__init__.py": "", "store/basket.py": "print('change')"})
    with cannot_tell("which is not in git and may be made from the change's src/shop/cart.py"):
        repo.run_on_base("import store.basket")


def test_ignored_files_are_borrowed_and_harmless_until_read(repo):
    repo.write({"_version.py": "print(1)", "fast.so": "2", "rates.py": "print(3)"})
    code = "import os, _version; print(open('fast.so').read(), os.path.exists('rates.py'))"
    assert repo.run_on_base(code).split() == ["1", "2", "True"]
    assert repo.run_on_base("print('print(4)', file=open('rates.py', 'w')); import rates") == "4"
    with cannot_tell("the base read rates.py, which is not in git"):
        repo.run_on_base("import rates")


@posix_only
def test_a_large_ignored_folder_is_linked_and_still_watched(repo, monkeypatch):
    monkeypatch.setattr(borrowing, "_MAX_FILES", 1)
    repo.write({"build/one": "1", "build/two": "2"})
    assert repo.run_on_base("import os; print(os.path.islink('build'))") == "True"
    with cannot_tell("the base read build/one"):
        repo.run_on_base("open('build/one')")
    before = snapshot(repo.root)
    for edit in (
        "open('build/one', 'a').write('x')",
        "os.remove('build/two')",
        "os.mkdir('build/a')",
    ):
        with cannot_tell("the base tried to write to"):
            repo.run_on_base(f"import os; {edit}")
    assert snapshot(repo.root) == before


@posix_only
def test_an_ignored_file_that_another_program_reads_cannot_be_told(repo):
    probe = repo.write({"rates.csv": "2"}).root / "rates.csv"
    os.utime(probe, (0, 1))
    if probe.read_text() and not probe.stat().st_atime:
        pytest.skip("this file system keeps no access times")
    with cannot_tell("the base read rates.csv"):
        repo.run_on_base("import os; os.system('cat rat*')")


def test_a_file_that_the_change_may_no_longer_generate_cannot_be_told(repo):
    assert "No module named 'rates'" in repo.run_on_base("import rates")
    repo.commit({"outputs.json": "[]"})
    with cannot_tell("rates.py, which git ignores and which outputs.json may no longer generate"):
        repo.run_on_base("import rates")


def test_an_uncommitted_file_that_the_base_needs_cannot_be_told(repo):
    with cannot_tell("the base looked for downloaded.json"):
        repo.write({"downloaded.json": "{}"}).run_on_base("open('downloaded.json')")


@posix_only
def test_a_folder_beside_the_repository_is_found(repo, tmp_path):
    write(tmp_path, {"shared/data": "beside"})
    assert repo.run_on_base("print(open('../shared/data').read())") == "beside"
    assert (tmp_path / "shared/data").exists()


@pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")
def test_a_server_that_runs_in_the_working_tree_cannot_be_told(repo, tmp_path):
    serve = (
        "import socket; server = socket.create_server(('127.0.0.1', 0)); "
        "print(server.getsockname()[1], flush=True); input()"
    )

    def connect_to_server_in(folder):
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        with subprocess.Popen([sys.executable, "-c", serve], cwd=folder, **pipes) as server:
            address = ("127.0.0.1", int(server.stdout.readline()))
            return repo.run_on_base(f"import socket; socket.create_connection({address}); print(1)")

    assert connect_to_server_in(tmp_path) == "1"
    with cannot_tell("a server that was started in the working tree"):
        connect_to_server_in(repo.root)


def python_command(code):
    join = subprocess.list2cmdline if os.name == "nt" else shlex.join
    return join([sys.executable, "-c", code])


def test_the_set_up_builds_from_the_bases_code(repo, site):
    install_editable(repo, site)
    repo.write({"rates.txt": "change", "fast.c": ""})
    with cannot_tell("the change edits fast.c, which goes into a build"):
        repo.run_on_base("")
    setup = f"{python_command(IMPORT)} > rates.txt"
    assert repo.run_on_base("print(open('rates.txt').read())", setup=setup) == "base"
    with cannot_tell("the base read rates.txt"):
        repo.run_on_base("open('rates.txt')", setup="echo builds something else")


def test_a_set_up_that_fails_or_takes_too_long_cannot_be_told(repo):
    with cannot_tell("baseline_setup failed: no compiler"):
        repo.run_on_base("", setup=python_command("raise SystemExit('no compiler')"))
    with cannot_tell("the time ran out"):
        repo.run_on_base("", setup=python_command("import time; time.sleep(600)"), seconds=1)


def test_a_set_up_that_installs_over_the_change_is_reported(repo, site):
    install_copy(repo, site)
    code = (
        "import json, pathlib; url = pathlib.Path.cwd().as_uri(); "
        f"json.dump(dict(url=url), open({str(site / 'shop-1.dist-info/direct_url.json')!r}, 'w'))"
    )
    with cannot_tell("installed the base into the environment of the change"):
        repo.run_on_base("", setup=python_command(code))


def test_changed_dependencies_need_an_environment_of_the_bases_own(repo):
    repo.commit({"requirements.txt": "ranking==2"})
    for options in ({}, {"setup": "echo"}, {"python": sys.executable}):
        with cannot_tell("the change edits requirements.txt, so the environment may be the change"):
            repo.run_on_base("", **options)
    with cannot_tell("baseline_python: there is no program missing/python"):
        repo.run_on_base("", python="missing/python")
    output = repo.run_on_base(
        "import os, sys; print(os.path.relpath(sys.prefix))",
        setup=python_command("import venv; venv.main(['--without-pip', 'own'])"),
        python="own/Scripts/python.exe" if os.name == "nt" else "own/bin/python",
    )
    assert output == "own"
