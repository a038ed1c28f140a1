# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""The rate of the host's time-stamp counter, which an emulated guest reads as its own.

Left to measure it on a busy host, Linux can be wrong many times over, and then so is every timeout.
"""

import ctypes
import functools
import mmap
import time

# rdtsc; shl $32, %rdx; or %rdx, %rax; ret
_READ = bytes.fromhex("0f31 48c1e220 4809d0 c3")
_SECONDS = 0.02
_SAMPLES = 20


@functools.cache
def khz() -> int | None:
    """None if the host forbids running code from memory."""
    try:
        page = mmap.mmap(-1, mmap.PAGESIZE, prot=mmap.PROT_READ | mmap.PROT_WRITE | mmap.PROT_EXEC)
    except PermissionError:
        return None
    page.write(_READ)
    read = ctypes.CFUNCTYPE(ctypes.c_uint64)(ctypes.addressof(ctypes.c_char.from_buffer(page)))

    def instant() -> tuple[int, int]:
        """Nanoseconds and ticks, from the sample that was least disturbed."""
        samples = [(time.monotonic_ns(), int(read()), time.monotonic_ns()) for _ in range(_SAMPLES)]
        before, ticks, after = min(samples, key=lambda sample: sample[2] - sample[0])
        return (before + after) // 2, ticks

    began, first = instant()
    time.sleep(_SECONDS)
    ended, last = instant()
    return (last - first) * 1_000_000 // (ended - began)
