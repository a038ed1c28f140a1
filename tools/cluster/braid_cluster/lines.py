# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""Exchanging lines of text with a child process or a guest, within a time limit."""

import select
import socket
import time


class Lines:
    """A socket pair. The caller hands `theirs` to the other side."""

    def __init__(self) -> None:
        self._ours, self.theirs = socket.socketpair()
        self._unread = b""

    def send(self, line: str) -> None:
        """Ignores a closed peer, since the next receive() reports it."""
        try:
            self._ours.sendall(f"{line}\n".encode(errors="replace"))
        except ConnectionError:
            return

    def receive(self, seconds: float) -> str:
        """Raises TimeoutError, or EOFError if the other side has gone."""
        deadline = time.monotonic() + seconds
        while b"\n" not in self._unread:
            if not select.select([self._ours], [], [], max(0, deadline - time.monotonic()))[0]:
                raise TimeoutError(f"no answer came in {seconds:g} s")
            try:
                data = self._ours.recv(1 << 16)
            except ConnectionResetError:
                data = b""
            if not data:
                raise EOFError("it ended before it answered")
            self._unread += data
        line, self._unread = self._unread.split(b"\n", 1)
        return line.decode(errors="replace")
