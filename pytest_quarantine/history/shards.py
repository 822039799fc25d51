"""Notice when the shards of one run did not have the same rules."""

from __future__ import annotations

import itertools
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence

from pytest_quarantine.history import packing
from pytest_quarantine.history.database import Database

# Outside a known CI, runs this close together may be shards of one.
_CLOSE_SECONDS = 3600


def disagreements(database: Database, since: float) -> Iterator[str]:
    """Yield a warning for each such run that started at `since` or later."""
    groups = defaultdict(list)
    for pipeline, url, commit, job, tags, *shard in database.run(
        "SELECT pipeline, ci_url, commit_id, job, tags, started, list_digest, ran "
        "FROM quarantine_runs WHERE started >= ? AND list_digest <> '' ORDER BY started",
        int(since) - _CLOSE_SECONDS,
    ).fetchall():
        # Other platforms and jobs may rightly have other sources.
        groups[pipeline or url, commit, tags].append((*shard, job, url))
    for (build, commit, _), shards in groups.items():
        lists = {digest for _, digest, *_ in shards}
        if len(lists) > 1 and shards[-1][0] >= since and (build or _split(database, shards)):
            when = time.strftime("%Y-%m-%d %H:%M", time.gmtime(shards[0][0]))
            about = ", ".join(filter(None, (when, commit[:10], shards[0][-1])))
            yield (
                f"the shards of one run ({about}) used {len(lists)} different lists; "
                "let one job run `export`, and hand its file to every shard"
            )


def _split(database: Database, runs: Sequence[tuple[int, str, int, str, str]]) -> bool:
    """Say whether two runs with different lists look like shards: close, and of other tests."""

    def tests(digest: int) -> int:
        row = database.run("SELECT body FROM quarantine_blobs WHERE digest = ?", digest).fetchone()
        return int.from_bytes(packing.unpack_set(row[0]), "little")

    for one, other in itertools.pairwise(runs):
        if one[1] != other[1] and other[0] - one[0] < _CLOSE_SECONDS:
            first, second = tests(one[2]), tests(other[2])
            if first and second and not first & second:
                return True
    return False
