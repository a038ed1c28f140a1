# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""The supervisor's side of `braid-cluster fault`.

A request is one line: a tag, then the command's arguments, each ended by a NUL. The reply is lines
of `TAG out TEXT` and `TAG err TEXT`, then `TAG exit STATUS`. All the callers in a guest share one
serial port, and the tag lets each skip the reply to an earlier caller that was killed.
"""

import argparse
import contextlib
import socket
import threading
from collections.abc import Iterator, Sequence
from functools import partial
from typing import NoReturn

from . import fault_options, fault_socket, faults
from .events import EventQueue
from .messages import STATUS_USAGE, Failure
from .node import Node


class _Parser(argparse.ArgumentParser):
    """Raises errors instead of printing them, so that they can be sent to the caller."""

    def error(self, message: str) -> NoReturn:
        raise Failure(f"{message} (see braid-cluster fault --help)", STATUS_USAGE)


class FaultServer:
    def __init__(self, address: str, nodes: Sequence[Node], events: EventQueue) -> None:
        self._nodes = nodes
        self._events = events
        self._node_locks = [threading.Lock() for _ in nodes]
        self._closed = False
        self.caused: list[str] = []  # without the commands that end a fault
        self._listener = fault_socket.listen(address)

    def open(self) -> None:
        """Starts to serve requests. Callers that came earlier have been waiting."""
        self._events.start_thread(self._accept)
        for node in self._nodes:
            self._events.start_thread(partial(self._serve, node.fault_requests))

    def close(self) -> None:
        """Refuses further faults, and waits for those in progress."""
        self._closed = True
        with self.paused():
            pass

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        """Waits for the faults in progress, and delays further ones."""
        with contextlib.ExitStack() as stack:
            for lock in self._node_locks:
                stack.enter_context(lock)
            yield

    def _accept(self) -> None:
        while True:
            caller, _ = self._listener.accept()
            if fault_socket.is_same_user(caller):
                self._events.start_thread(partial(self._serve, caller))
            else:
                caller.close()

    def _serve(self, caller: socket.socket) -> None:
        with caller, contextlib.suppress(ConnectionError):
            for request in caller.makefile(errors="replace", newline="\n"):
                tag, *arguments = request.split("\0")[:-1] or [""]
                status, text = self._handle(arguments)
                lines = [f"{'err' if status else 'out'} {line}" for line in text.splitlines()]
                caller.sendall("".join(f"{tag} {line}\n"
                                       for line in [*lines, f"exit {status}"]).encode())

    def _handle(self, arguments: Sequence[str]) -> tuple[int, str]:
        parser = _Parser(prog="braid-cluster fault", add_help=False)
        fault_options.add_arguments(parser)
        if {"-h", "--help"} & set(arguments):
            return 0, parser.format_help()
        try:
            options = parser.parse_args(arguments)
            self._apply(options.node, options.nic, options.fault)
        except Failure as failure:
            return failure.status, f"braid-cluster: {failure}"
        return 0, ""

    def _apply(self, index: int, nic: int | None, fault: str) -> None:
        if index >= len(self._nodes):
            raise Failure(f"there is no node{index}: the last is {self._nodes[-1].name}",
                          STATUS_USAGE)
        node = self._nodes[index]
        if nic is not None and nic >= len(node.nics):
            raise Failure(f"{node.name} has no braid{nic}: its last is braid{len(node.nics) - 1}",
                          STATUS_USAGE)
        with self._node_locks[index]:
            if self._closed:
                raise Failure("the run is over")
            try:
                faults.apply(node, node.nics if nic is None else [node.nics[nic]], fault)
            except (OSError, EOFError) as error:
                raise Failure(f"{node.name}: {fault} failed: {error}") from None
            if fault in fault_options.DISRUPTIONS:
                self.caused.append(fault)
