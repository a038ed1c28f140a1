# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""Runs in each guest, and starts the commands that the host requests through a shared directory.

    python3 -m harness.agent MAILBOXES FIRST_REQUEST

A guest's mailbox is the directory MAILBOXES/HOSTNAME. The host (cluster.py) writes request N there
as a JSON file named N, and the agent writes N.reply. A request's "action" names a method of Agent.
`braid-cluster run` starts only node0's agent, which starts the others over ssh.
"""

import itertools
import json
import os
import resource
import socket
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path

from .process import Process, exits, publish

POLL_SECONDS = 0.03  # virtiofs cannot notify a guest that a file has appeared
_MAX_POLL_SECONDS = 0.5  # polling is expensive under emulation, so an idle agent backs off

_DEVICES = Path("/sys/class/infiniband")


class Agent:
    def __init__(self, mailbox):
        self._mailbox = mailbox
        self._running = {}  # processes, by the number of the request that started them
        self._others = {}  # on node0, the ssh process that runs each other node's agent

    def serve(self, first):
        """Serves requests until "stop", and returns whether another node's agent failed."""
        for number in itertools.count(first):
            request = self._next(self._mailbox / str(number))
            action = request.pop("action")
            if action == "stop":
                return any([other.wait() for other in self._others.values()])
            getattr(self, f"_{action}")(number, **request)

    def _next(self, path):
        """Waits for that request, and meanwhile replies with the status of commands that end."""
        active = time.monotonic()
        while True:
            for number, process in list(self._running.items()):
                if process.ended():
                    self._reply(number, self._running.pop(number).wait().status)
                    active = time.monotonic()
            if path.exists():
                return json.loads(path.read_text())
            pause = min(max((time.monotonic() - active) / 8, POLL_SECONDS), _MAX_POLL_SECONDS)
            if self._running:
                exits(next(iter(self._running.values())).pid, pause)
            else:
                time.sleep(pause)

    def _reply(self, number, value):
        publish(self._mailbox / f"{number}.reply", json.dumps(value))

    def _start(self, number, argv, env, directory, logs, timeout):
        env = {name: value for name, value in {**os.environ, **env}.items() if value is not None}
        try:
            self._running[number] = Process(argv, env, directory, logs, timeout)
        except OSError as error:
            Path(f"{logs}.err").write_text(str(error))
            self._reply(number, 127)

    def _kill(self, number, target):
        if target in self._running:
            self._running[target].kill()

    def _start_agent(self, number, node, first):
        self._others[node] = subprocess.Popen([
            "ssh", node, f"cd '{os.getcwd()}' &&", "python3", "-m", __spec__.name,
            f"'{self._mailbox.parent}'", str(first)])

    def _drop_agent(self, number, node):
        """Kills the ssh to a guest that was killed or rebooted, since ssh would never notice."""
        self._others[node].kill()
        self._others.pop(node).wait()
        self._reply(number, None)

    def _counters(self, number):
        totals = Counter()
        for path in _DEVICES.glob("braid*/ports/1/hw_counters/*"):
            if path.name != "lifespan":
                totals[path.name] += int(path.read_text())
        self._reply(number, totals)


if __name__ == "__main__":
    # Many tests crash a program on purpose, and saving its core would delay its death.
    resource.setrlimit(resource.RLIMIT_CORE, (0, resource.RLIM_INFINITY))
    sys.exit(Agent(Path(sys.argv[1], socket.gethostname())).serve(int(sys.argv[2])))
