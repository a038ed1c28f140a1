# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""The braid-switch of `braid-cluster run --switch`."""

import subprocess

from . import key_file, layout, settings
from .events import EventQueue
from .logs import Log
from .plan import Plan


class Switch:
    def __init__(self, plan: Plan, events: EventQueue) -> None:
        host = plan.machines.listen or "127.0.0.1"
        self._address = f"[{host}]:0" if ":" in host else f"{host}:0"
        self._timeout = settings.environment_with(plan.environment)["FI_BRAID_TIMEOUT"]
        self._events = events
        self._log = Log("cluster", "switch", plan.logs)
        self._process: subprocess.Popen[str] | None = None

    def start(self, faults: str | None) -> dict[str, str]:
        """Starts the switch, and returns the environment that makes MPI programs use it.

        A later start has the same address.
        """
        argv = [str(layout.SHARED_STACK / "bin/braid-switch"), "--listen", self._address,
                *key_file.options()]
        if self._timeout.strip():
            argv += ["--timeout", self._timeout]
        if faults is not None:
            argv += ["--faults", faults]
        with self._log.path.open("ab") as log:
            process = subprocess.Popen(argv, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE,
                                       stderr=log, text=True)
        self._process = process
        assert process.stdout
        greeting = process.stdout.readline()
        if not greeting:
            raise self._log.process_failure("braid-switch", process.wait())

        def wait_for_exit() -> None:
            status = process.wait()
            if process is self._process:
                raise self._log.process_failure("braid-switch", status)

        self._events.start_thread(wait_for_exit)
        self._address = greeting.split()[-1]
        return {"FI_BRAID_SWITCH": self._address,
                "LD_PRELOAD": str(layout.STACK / "lib/libbraid-mpi.so")}

    def terminate(self) -> None:
        process, self._process = self._process, None
        if process:
            process.kill()
            process.wait()
