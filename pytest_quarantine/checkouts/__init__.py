"""Check out another commit beside the working tree, and prove that a child ran that commit's code.

The plugin uses this package to try a failed test on the merge base. Everything happens in a
temporary folder, and the user's repository is only read. Whenever a result might come from the
working tree's code and not from the commit's, `CannotTell` is raised with the reason.

    with check_out_base(ref, rootdir, environ) as checkout:
        with ChildProcess(checkout.command(command), ChildMode.QUIET) as child:
            child.start(RUN_PYTEST, [checkout.translate(each) for each in arguments])
            child.wait()
        checkout.verify()

- `refs` finds the branch to compare with, from a setting or from the CI's variables.
- `checkout` puts the other modules together. Start reading there.
- `repository` finds the merge base, lists the change and writes the commit's files.
- `changes` says which changed files may have shaped the environment, or a file that git ignores.
- `borrowing` gives the checkout the ignored files and installed copies that the tests need.
- `redirection` points paths into the working tree at the checkout.
- `watcher` runs in each Python that the child starts. It redirects imports and logs what is read.
- `evidence` reads that log, and decides whether the child touched the change.
- `servers` finds a local server that runs the working tree's code.
- `programs` runs git and the set-up command, so that they cannot outlive this process.
- `errors` has the exceptions.
"""

from pytest_quarantine.checkouts.checkout import CommitCheckout, check_out_base
from pytest_quarantine.checkouts.errors import CannotTell, NoChange
from pytest_quarantine.checkouts.refs import BaseRef, find_base_ref

__all__ = ["BaseRef", "CannotTell", "CommitCheckout", "NoChange", "check_out_base", "find_base_ref"]
