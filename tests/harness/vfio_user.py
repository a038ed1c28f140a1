# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""A vfio-user client, with which tests take QEMU's place towards braid-nic."""

import json
import os
import socket
import struct

TIMEOUT = 30  # seconds

VERSION, DMA_MAP, DMA_UNMAP, DEVICE_INFO, REGION_INFO = 1, 2, 3, 4, 5
IRQ_INFO, SET_IRQS, REGION_READ, REGION_WRITE, DEVICE_RESET = 7, 8, 9, 10, 13
REPLY, NO_REPLY, ERROR = 0x01, 0x10, 0x20
READABLE, WRITABLE = 1, 2
CONFIG_REGION = 7
MSIX_IRQ = 2
TRIGGER_EVENTFD = 0x24

HEADER = struct.Struct("=HHIII")
ACCESS = struct.Struct("=QII")


def message(command, payload=b"", flags=0, identifier=0):
    return HEADER.pack(identifier, command, HEADER.size + len(payload), flags, 0) + payload


class Client:
    """An error reply raises OSError, and a closed connection raises EOFError."""

    def __init__(self, path):
        self.socket = socket.socket(socket.AF_UNIX)
        self.socket.settimeout(TIMEOUT)
        self.socket.connect(str(path))
        self._identifier = 0

    def close(self):
        self.socket.close()

    def call(self, command, payload=b"", fds=()):
        self._identifier = (self._identifier + 1) % 65536
        try:
            socket.send_fds(self.socket, [message(command, payload, 0, self._identifier)], fds)
        except BrokenPipeError:
            raise EOFError from None
        return self.reply(command, self._identifier)

    def reply(self, command, identifier=0):
        *echo, size, flags, error = HEADER.unpack(self._receive(HEADER.size))
        assert echo == [identifier, command] and flags & ~ERROR == REPLY
        payload = self._receive(size - HEADER.size)
        if flags & ERROR:
            assert not payload
            raise OSError(error, os.strerror(error))
        return payload

    def negotiate(self, **capabilities):
        proposal = json.dumps({"capabilities": capabilities}).encode() + b"\0"
        reply = self.call(VERSION, struct.pack("=HH", 0, 1) + proposal)
        assert reply[:4] == bytes(4) and reply[-1] == 0
        return json.loads(reply[4:-1])["capabilities"]

    def map(self, address, size, fd=None, offset=0, flags=READABLE | WRITABLE):
        self.call(DMA_MAP, struct.pack("=IIQQQ", 32, flags, offset, address, size),
                  [] if fd is None else [fd])

    def unmap(self, address, size):
        self.call(DMA_UNMAP, struct.pack("=IIQQ", 24, 0, address, size))

    def region_info(self, index):
        """Returns the region's flags and size."""
        reply = self.call(REGION_INFO, struct.pack("=IIIIQQ", 32, 0, index, 0, 0, 0))
        return struct.unpack("=4xI8xQ8x", reply)

    def irq_count(self, index):
        return struct.unpack("=12xI", self.call(IRQ_INFO, struct.pack("=4I", 16, 0, index, 0)))[0]

    def set_irqs(self, index, start, count, fds):
        self.call(SET_IRQS, struct.pack("=5I", 20, TRIGGER_EVENTFD, index, start, count), fds)

    def read(self, region, offset, size=4):
        reply = self.call(REGION_READ, ACCESS.pack(offset, region, size))
        assert len(reply) == ACCESS.size + size
        return int.from_bytes(reply[ACCESS.size:], "little")

    def write(self, region, offset, value, size=4, posted=False):
        payload = ACCESS.pack(offset, region, size) + value.to_bytes(size, "little")
        if posted:
            self.socket.sendall(message(REGION_WRITE, payload, NO_REPLY))
        else:
            self.call(REGION_WRITE, payload)

    def _receive(self, size):
        data = b""
        while len(data) < size:
            try:
                more = self.socket.recv(size - len(data))
            except ConnectionResetError:
                more = b""
            if not more:
                raise EOFError
            data += more
        return data
