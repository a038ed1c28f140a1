# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""Runs in each guest, and starts the commands that the host asks for through the shared folder.

A guest's mailbox is MAILBOXES/HOSTNAME. The host puts numbered requests there, each a file of
JSON, and the agent puts its answer to request N in N.answer.
"""

import itertools
import json
import os
import socket
import subprocess
import sys
import time
from pathlib import Path

from .process import Process, exits, publish

POLL_SECONDS = 0.03  # virtiofs has no way to tell a guest that a file has appeared
_LONGEST_POLL_SECONDS = 0.5  # looking is dear under emulation, so a quiet agent looks less

_COUNTERS = Path("/sys/class/infiniband/braid0/ports/1/hw_counters")


class Agent:
    def __init__(self, mailbox):
        self._mailbox = mailbox
        self._running = {}
        self._others = {}  # node0's ssh to each other agent

    def serve(self, first):
        """Returns whether any other agent failed."""
        for number in itertools.count(first):
            request = self._next(self._mailbox / str(number))
            action = request.pop("action")
            if action == "stop":
                return any([other.wait() for other in self._others.values()])
            getattr(self, f"_{action}")(number, **request)

    def _next(self, path):
        active = time.monotonic()
        while True:
            for number, process in list(self._running.items()):
                if process.ended():
                    self._answer(number, self._running.pop(number).wait().status)
                    active = time.monotonic()
            if path.exists():
                return json.loads(path.read_text())
            pause = min(max((time.monotonic() - active) / 8, POLL_SECONDS), _LONGEST_POLL_SECONDS)
            if self._running:
                exits(next(iter(self._running.values())).pid, pause)
            else:
                time.sleep(pause)

    def _answer(self, number, value):
        publish(self._mailbox / f"{number}.answer", json.dumps(value))

    def _start(self, number, argv, env, folder, logs, timeout):
        env = {name: value for name, value in {**os.environ, **env}.items() if value is not None}
        try:
            self._running[number] = Process(argv, env, folder, logs, timeout)
        except OSError as error:
            Path(f"{logs}.err").write_text(str(error))
            self._answer(number, 127)

    def _kill(self, number, target):
        if target in self._running:
            self._running[target].kill()

    def _summon(self, number, node, first):
        self._others[node] = subprocess.Popen([
            "ssh", node, f"cd '{os.getcwd()}' &&", "python3", "-m", __spec__.name,
            f"'{self._mailbox.parent}'", str(first)])

    def _forget(self, number, node):
        """Its ssh would wait for ever for a guest that is no more."""
        self._others[node].kill()
        self._others.pop(node).wait()
        self._answer(number, None)

    def _counters(self, number):
        self._answer(number, {path.name: int(path.read_text()) for path in _COUNTERS.glob("*")
                              if path.name != "lifespan"})


if __name__ == "__main__":
    sys.exit(Agent(Path(sys.argv[1], socket.gethostname())).serve(int(sys.argv[2])))
