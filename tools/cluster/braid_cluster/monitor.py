# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""A minimal client for QMP, the QEMU Machine Protocol."""

import json
from collections.abc import Mapping
from typing import Any

from .lines import Lines
from .messages import Failure

_TIMEOUT_SECONDS = 120


class Monitor:
    def __init__(self) -> None:
        self._lines = Lines()
        self.theirs = self._lines.theirs
        self._command_id = 0

    def execute(self, command: str, arguments: Mapping[str, object], event: str = "") -> None:
        """Returns once QEMU has answered, and has announced the event if one is named."""
        if not self._command_id:
            self._lines.receive(_TIMEOUT_SECONDS)  # QEMU's greeting
            self._exchange("qmp_capabilities", {}, "")
        self._exchange(command, arguments, event)

    def _exchange(self, command: str, arguments: Mapping[str, object], event: str) -> None:
        self._command_id += 1
        self._lines.send(json.dumps({"execute": command, "arguments": arguments,
                                     "id": self._command_id}))
        answered, announced = False, not event
        while not (answered and announced):
            message: dict[str, Any] = json.loads(self._lines.receive(_TIMEOUT_SECONDS))
            if message.get("id") == self._command_id:
                if "error" in message:
                    raise Failure(f"QEMU refused {command}: {message['error']['desc']}")
                answered = True
            elif message.get("event") == event:
                announced = True
