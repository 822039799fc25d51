"""Commit this folder as a broken main branch, edit it on another branch, and run the tests there.

The edit is harmless, unless you give --with-bug. Any other arguments are passed on to pytest.
"""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

options = [argument for argument in sys.argv[1:] if argument != "--with-bug"]
new_code = "sum(prices[1:])" if "--with-bug" in sys.argv else "sum(prices, start=0)"
git = ["git", "-c", "user.name=example", "-c", "user.email=example@example.invalid"]

with tempfile.TemporaryDirectory() as folder:
    for name in ("pytest.ini", "shop.py", "test_shop.py"):
        shutil.copy(Path(__file__).with_name(name), folder)
    for words in ("init -q -b main", "add .", "commit -q -m Start", "checkout -q -b my-change"):
        subprocess.run([*git, *words.split()], cwd=folder, check=True)
    shop = Path(folder, "shop.py")
    shop.write_text(shop.read_text().replace("sum(prices)", new_code))
    command = [sys.executable, "-m", "pytest", "--quarantine-baseline=main", *options]
    sys.exit(subprocess.call(command, cwd=folder))
