# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""A minimal driver that lets tests operate braid-nic with no guest.

It speaks the device interface of uapi/ through a vfio-user client. The constants and struct
formats here repeat those headers.
"""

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
FEATURES_OFFERED, FEATURES_ENABLED = 0x20, 0x28
FEATURE_VERBS = 0x1
RESET, RUNNING, FAILED = 0, 1, 2
DO_RESET, DO_START = 1, 2
IDENTIFY, READ_COUNTERS, CREATE_CQ, CREATE_QP, CREATE_REGION = 1, 2, 3, 5, 7
MODIFY_QP, CREATE_SRQ = 10, 11
ADMIN_VECTOR, COMPLETION_VECTOR = 0, 1
PCI_COMMAND, MEMORY_AND_MASTER = 4, 0x6
ADMIN_DEPTH = 64

# The layout of the emulated guest memory, as offsets from its DMA address BASE.
BASE = 1 << 32
MEMORY_SIZE = 64 * PAGE
RESPONSES, CQ_EVENTS, CQ, QP, PAGE_TABLE = 2 * PAGE, 10 * PAGE, 16 * PAGE, 32 * PAGE, 40 * PAGE
RUNNING_WORD, RUNNING_MASK = CQ_EVENTS + 1024, 0x3fffffff
ASYNC_PENDING, QP_EVENTS, SRQ = RUNNING_WORD + 64, RUNNING_WORD + 128, 24 * PAGE

_COUNTERS = re.findall(r"^\tX\((\w+)\)", (ROOT / "uapi/braid_admin.h").read_text(), re.MULTILINE)
_WRITE = 2
_PHASE, _INLINE = 1, 2
_ALL_ACCESS = 0xf
_DEPTH = 16
_RC, _ERR = 1, 6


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
        """Clears memory and starts the device with this admin area. Returns the new state."""
        self.memory[:] = bytes(MEMORY_SIZE)
        self.posted = 0
        self.client.write(vfio_user.CONFIG_REGION, PCI_COMMAND, command, 2)
        self.client.write(REGS, ADMIN_LOW, area % 2**32)
        self.client.write(REGS, ADMIN_HIGH, area >> 32)
        self.client.write(REGS, CONTROL, DO_START)
        return self.state()

    def state(self):
        return self.client.read(REGS, STATE)

    def sees_it_running(self):
        """Returns whether the device has marked itself as running, in the admin area."""
        return bool(struct.unpack_from("<I", self.memory, RUNNING_WORD)[0] & RUNNING_MASK)

    def await_interrupt(self, vector):
        assert select.select([self.vectors[vector]], [], [], vfio_user.TIMEOUT)[0]
        os.eventfd_read(self.vectors[vector])

    def post(self, opcode, body=b""):
        """Writes an admin command, without ringing the doorbell."""
        struct.pack_into("<I4x120s", self.memory, self.posted % ADMIN_DEPTH * 128, opcode, body)
        self.posted += 1

    def ring(self):
        """Rings the admin doorbell, and waits for the admin interrupt."""
        self.client.write(REGS, ADMIN_DOORBELL, self.posted, posted=True)
        self.await_interrupt(ADMIN_VECTOR)

    def response(self, count):
        """Returns the status and body of the response to admin command `count`, or None."""
        body, status, flags = struct.unpack_from("<504s6xBB", self.memory,
                                                 RESPONSES + count % ADMIN_DEPTH * 512)
        return (status, body) if flags == (not count & ADMIN_DEPTH) else None

    def execute(self, opcode, body=b""):
        self.post(opcode, body)
        self.ring()
        status, response_body = self.response(self.posted - 1)
        assert status == 0
        return response_body

    def counters(self):
        return dict(zip(_COUNTERS, struct.unpack("<63Q", self.execute(READ_COUNTERS))))

    def _create_ring(self, opcode, offset):
        response = self.execute(opcode, struct.pack("<QI", BASE + offset, _DEPTH))
        return struct.unpack_from("<Q", response)[0]

    def create_queues(self, doorbell_page=0):
        """Creates an armed CQ and a QP on it, and returns the QP's address."""
        self._cq = self._create_ring(CREATE_CQ, CQ)
        address = self.execute(CREATE_QP, struct.pack(
            "<QQ7I", BASE + QP, 0, _DEPTH, _DEPTH, self._cq, 1, doorbell_page, 20000,
            self._cq))[:32]
        self._qp, = struct.unpack_from("<H", address, 20)
        self._doorbell = doorbell_page * PAGE
        struct.pack_into("<I", self.memory, CQ + 4, 1)
        return address

    def fail_qp_on_srq(self):
        """Moves a new RC QP on a new SRQ to the error state, and returns its number."""
        cq, srq = self._create_ring(CREATE_CQ, CQ), self._create_ring(CREATE_SRQ, SRQ)
        qp, = struct.unpack_from("<20xH", self.execute(CREATE_QP, struct.pack(
            "<QQ8IQII", BASE + QP, 0, _DEPTH, 0, cq, 0, 0, 20000, cq, 0, 0, _RC, srq)))
        self.execute(MODIFY_QP, struct.pack("<I4x54xB", qp, _ERR))
        return qp

    def create_mr(self, page):
        """Registers the page at that DMA address as an MR at address zero. Returns the key."""
        struct.pack_into("<QQ", self.memory, PAGE_TABLE, BASE + PAGE_TABLE + 8, page + 1)
        return struct.unpack_from("<Q", self.execute(CREATE_REGION, struct.pack(
            "<QQQII", 0, PAGE, BASE + PAGE_TABLE, 1, _ALL_ACCESS)))[0]

    def write(self, address, key, data):
        """Runs an inline RDMA write as the QP's first WQE, and returns its status."""
        struct.pack_into("<xB6x32sQ24xQ16x160s", self.memory, QP + PAGE, _WRITE, address,
                         len(data), key, data)
        self._post_wqe(_INLINE)
        return self.finish_probe()

    def probe(self, address):
        """Runs a zero-length RDMA write as the QP's first WQE, and returns its status."""
        self.start_probe(address)
        return self.finish_probe()

    def start_probe(self, address):
        struct.pack_into("<xB6x32s", self.memory, QP + PAGE, _WRITE, address)
        self._post_wqe()

    def _post_wqe(self, flags=0):
        self.memory[QP + PAGE] = _PHASE | flags
        self.client.write(DOORBELLS, self._doorbell, self._qp, posted=True)

    def finish_probe(self):
        """Waits for the completion interrupt, and returns the status in the first CQE."""
        self.await_interrupt(COMPLETION_VECTOR)
        assert self.memory[CQ_EVENTS + self._cq] == 1
        return self.memory[CQ + PAGE + 62]
