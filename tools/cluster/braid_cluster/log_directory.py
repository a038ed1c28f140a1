# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""Prepares a run's two directories on the host.

The log directory holds only plain files, so that CI can upload it. The private directory holds the
sockets and the plan, which has the values of --env. It is named after the log directory.
"""

import json
import re
import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from . import cache, layout, summary
from .messages import STATUS_USAGE, Failure

_LOGS_KEPT = 20
_OUR_FILES = re.compile(r"node\d+-(console|nic\d*|qemu|virtiofsd)\.(log|pcap)|cluster-switch\.log"
                        r"|node\d+-(pending|backtraces)\.txt|cores/node\d+-.*-\d+\.(core|txt|part)")


def in_cache() -> Path:
    area = cache.area("logs")
    with cache.locked(area, "removing old logs"):
        logs = cache.hold(Path(tempfile.mkdtemp(prefix=time.strftime("%Y%m%d-%H%M%S-"), dir=area)))
        cache.prune(area, _LOGS_KEPT)
    return logs


def private(logs: Path) -> Path:
    return cache.area("runs") / cache.digest(str(logs.resolve()))


def logs_of(private_name: str) -> Path:
    return (cache.area("runs") / private_name / "logs").resolve()


@contextmanager
def claimed(logs: Path) -> Iterator[Path]:
    """Takes the log directory for this run, and gives the private directory."""
    try:
        logs.mkdir(parents=True, exist_ok=True)
        ours = _new_private(logs)
    except OSError as error:
        raise Failure(f"cannot keep logs in {logs}: {error.strerror}", STATUS_USAGE) from None
    cores = logs / layout.CORES.name
    try:
        _remove_earlier_run(logs, cores)
        cores.mkdir(exist_ok=True)
        yield ours
    finally:
        shutil.rmtree(ours)
        if cores.is_dir() and not any(cores.iterdir()):
            cores.rmdir()


def _new_private(logs: Path) -> Path:
    ours = private(logs)
    with cache.locked(ours.parent, "starting a run"):
        cache.prune(ours.parent, keep=0)
        if ours.exists():
            raise Failure(f"another run is writing its logs to {logs} (give each its own --logs)",
                          STATUS_USAGE)
        ours.mkdir(mode=0o700)
        cache.hold(ours)
    (ours / "logs").symlink_to(logs)
    return ours


def _remove_earlier_run(logs: Path, cores: Path) -> None:
    earlier = logs / summary.NAME
    if earlier.exists():
        try:
            is_ours = summary.FORMAT_KEY in json.loads(earlier.read_bytes())
        except (ValueError, TypeError):
            is_ours = False
        if not is_ours:
            raise Failure(f"{earlier} is not braid-cluster's, and would be replaced (choose "
                          "another --logs)", STATUS_USAGE)
        earlier.unlink()
    for path in *logs.iterdir(), *cores.glob("*"):
        if _OUR_FILES.fullmatch(str(path.relative_to(logs))):
            path.unlink()
