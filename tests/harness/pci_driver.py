# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""Stands in for a guest and its driver: the device interface of uapi/, over a vfio-user client."""

import mmap
import os
import re
import select
import struct

from . import vfio_user
from .build import ROOT

PAGE = 4096
REGS, DOORBELLS = 0, 2
VERSION, STATE, CONTROL, ADMIN_LOW, ADMIN_HIGH, ADMIN_DOORBELL = 0x00, 0x04, 0x08, 0x10, 0x14, 0x18
RESET, RUNNING, FAILED = 0, 1, 2
DO_RESET, DO_START = 1, 2
IDENTIFY, READ_COUNTERS, CREATE_CQ, CREATE_QP, CREATE_REGION = 1, 2, 3, 5, 7
ADMIN_VECTOR, COMPLETION_VECTOR = 0, 1
PCI_COMMAND, MEMORY_AND_MASTER = 4, 0x6
ADMIN_DEPTH = 64

# Where things are in the guest's memory, which starts at DMA address BASE.
BASE = 1 << 32
MEMORY_SIZE = 64 * PAGE
RESPONSES, CQ_EVENTS, CQ, QP, PAGE_TABLE = PAGE, 9 * PAGE, 16 * PAGE, 32 * PAGE, 40 * PAGE

_COUNTERS = re.findall(r"^\tX\((\w+)\)", (ROOT / "uapi/braid_admin.h").read_text(), re.MULTILINE)
_WRITE, _PROBE = 2, 5
_PHASE, _INLINE = 1, 2
_ALL_ACCESS = 0xf
_DEPTH = 16


class Driver:
    def __init__(self, client):
        self.client = client
        self.file = os.memfd_create("guest")
        os.ftruncate(self.file, MEMORY_SIZE)
        self.memory = mmap.mmap(self.file, MEMORY_SIZE)
        self.vectors = [os.eventfd(0), os.eventfd(0)]
        self.posted = 0
        client.negotiate()
        client.set_irqs(vfio_user.MSIX_IRQ, 0, 2, self.vectors)

    def close(self):
        self.memory.close()
        for fd in self.file, *self.vectors:
            os.close(fd)

    def share_memory(self):
        self.client.map(BASE, MEMORY_SIZE, self.file)

    def start(self, area=BASE, command=MEMORY_AND_MASTER):
        """Returns the state that results."""
        self.memory[:] = bytes(MEMORY_SIZE)
        self.posted = 0
        self.client.write(vfio_user.CONFIG_REGION, PCI_COMMAND, command, 2)
        self.client.write(REGS, ADMIN_LOW, area % 2**32)
        self.client.write(REGS, ADMIN_HIGH, area >> 32)
        self.client.write(REGS, CONTROL, DO_START)
        return self.state()

    def state(self):
        return self.client.read(REGS, STATE)

    def await_interrupt(self, vector):
        assert select.select([self.vectors[vector]], [], [], vfio_user.PATIENCE)[0]
        os.eventfd_read(self.vectors[vector])

    def post(self, opcode, body=b""):
        struct.pack_into("<I4x56s", self.memory, self.posted % ADMIN_DEPTH * 64, opcode, body)
        self.posted += 1

    def ring(self):
        self.client.write(REGS, ADMIN_DOORBELL, self.posted, posted=True)
        self.await_interrupt(ADMIN_VECTOR)

    def response(self, count):
        """The status and body of the response to that command, or None if there is none."""
        body, status, flags = struct.unpack_from("<504s6xBB", self.memory,
                                                 RESPONSES + count % ADMIN_DEPTH * 512)
        return (status, body) if flags == (not count & ADMIN_DEPTH) else None

    def execute(self, opcode, body=b""):
        self.post(opcode, body)
        self.ring()
        status, answer = self.response(self.posted - 1)
        assert status == 0
        return answer

    def counters(self):
        return dict(zip(_COUNTERS, struct.unpack("<63Q", self.execute(READ_COUNTERS))))

    def create_queues(self, doorbell_page=0):
        """Makes an armed completion queue and a queue pair on it, and returns its address."""
        self._cq, = struct.unpack_from(
            "<Q", self.execute(CREATE_CQ, struct.pack("<QI", BASE + CQ, _DEPTH)))
        address = self.execute(CREATE_QP, struct.pack(
            "<QQ6I", BASE + QP, 0, _DEPTH, _DEPTH, self._cq, 1, doorbell_page, 20000))[:32]
        self._qp, = struct.unpack_from("<H", address, 20)
        self._doorbell = doorbell_page * PAGE
        struct.pack_into("<I", self.memory, CQ + 4, 1)
        return address

    def create_region(self, page):
        """Registers the page with that DMA address as the bytes from zero, and returns its key."""
        struct.pack_into("<QQ", self.memory, PAGE_TABLE, BASE + PAGE_TABLE + 8, page + 1)
        return struct.unpack_from("<Q", self.execute(CREATE_REGION, struct.pack(
            "<QQQII", 0, PAGE, BASE + PAGE_TABLE, 1, _ALL_ACCESS)))[0]

    def write(self, address, key, data):
        """Writes to a region as the queue pair's first operation, and returns its status."""
        struct.pack_into("<xB6x32sQ24xQ16x160s", self.memory, QP + PAGE, _WRITE, address,
                         len(data), key, data)
        self._start(_INLINE)
        return self.finish_probe()

    def probe(self, address):
        """Probes an address as the queue pair's first operation, and returns its status."""
        self.start_probe(address)
        return self.finish_probe()

    def start_probe(self, address):
        struct.pack_into("<xB6x32s", self.memory, QP + PAGE, _PROBE, address)
        self._start()

    def _start(self, flags=0):
        self.memory[QP + PAGE] = _PHASE | flags
        self.client.write(DOORBELLS, self._doorbell, self._qp, posted=True)

    def finish_probe(self):
        self.await_interrupt(COMPLETION_VECTOR)
        assert self.memory[CQ_EVENTS + self._cq] == 1
        return self.memory[CQ + PAGE + 62]
