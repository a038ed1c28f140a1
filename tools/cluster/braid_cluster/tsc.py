# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""Measures the frequency of the host's time-stamp counter, which an emulated guest also reads.

If the guest's kernel calibrates the TSC itself on a busy host, the result can be wrong by a large
factor, and then so is every timeout.
"""

import ctypes
import functools
import mmap
import time

# rdtsc; shl $32, %rdx; or %rdx, %rax; ret
_RDTSC_CODE = bytes.fromhex("0f31 48c1e220 4809d0 c3")
_SECONDS = 0.02
_SAMPLES = 20


@functools.cache
def khz() -> int | None:
    """Returns the frequency, or None if the host forbids executable anonymous memory."""
    try:
        page = mmap.mmap(-1, mmap.PAGESIZE, prot=mmap.PROT_READ | mmap.PROT_WRITE | mmap.PROT_EXEC)
    except PermissionError:
        return None
    page.write(_RDTSC_CODE)
    read = ctypes.CFUNCTYPE(ctypes.c_uint64)(ctypes.addressof(ctypes.c_char.from_buffer(page)))

    def sample_clocks() -> tuple[int, int]:
        """Returns the clock and the TSC, from the sample that took the least time."""
        samples = [(time.monotonic_ns(), int(read()), time.monotonic_ns()) for _ in range(_SAMPLES)]
        before, ticks, after = min(samples, key=lambda sample: sample[2] - sample[0])
        return (before + after) // 2, ticks

    start, first = sample_clocks()
    time.sleep(_SECONDS)
    end, last = sample_clocks()
    return (last - first) * 1_000_000 // (end - start)
