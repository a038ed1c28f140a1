# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""The negative control for tests/memory/replaced_pages.c.

Those test cases pass if a message uses the pages that a buffer maps now, and not the ones that a
cached MR pinned earlier. To show that they can fail, this test runs them under a braid.ko whose MMU
notifier ignores every event, and expects each of them to find stale pages.
"""

import re
import shutil

import pytest

from harness import build
from harness.programs import cases_of
from harness.shell import shell

# The start of the notifier's callback, and the edit that makes it return at once.
EARLY_RETURN = "if (is_protection_change(range->event))"
ALWAYS_RETURN = "if (true || is_protection_change(range->event))"

# With these settings jemalloc unmaps freed pages at once, and then reuses their address.
JEMALLOC = {"LD_PRELOAD": "libjemalloc.so.2", "MALLOC_CONF": "dirty_decay_ms:0,muzzy_decay_ms:0"}

# Linux breaks copy-on-write before it grants a long-term pin, so no driver can make this one fail.
NEVER_STALE = "copy_on_write"


@pytest.fixture
def broken_module(guest_root, fabric, tmp_path):
    """The path of a braid.ko that never invalidates an MR, built from an edited copy of kernel/."""
    source = tmp_path / "source"
    for name in "kernel", "uapi":
        shutil.copytree(build.ROOT / name, source / name)
    notifier = source / "kernel/mr_notifier.c"
    text = notifier.read_text()
    assert text.count(EARLY_RETURN) == 1, "the notifier has changed, so update EARLY_RETURN"
    notifier.write_text(text.replace(EARLY_RETURN, ALWAYS_RETURN))
    kernel = [f"--kernel={fabric.kernel}"] if fabric.kernel else []
    build.run(build.BRAID_CLUSTER, "exec", *kernel, "--", "sh", "-c",
              'make -C kernel -j "$(nproc)"', directory=source).check()
    (module,) = source.glob("build/kernel/*/braid.ko")
    return module


def both_sides_used_stale_pages(result):
    sides = re.findall(r"the (\w+) used stale", result.stderr)
    return result.status != 0 and sides == ["sender", "receiver"]


@pytest.mark.parametrize([], [
    pytest.param(id="direct"),
    pytest.param(id="iommu", marks=[pytest.mark.long, pytest.mark.fabric(iommu=True)]),
    pytest.param(id="debug", marks=[pytest.mark.long, pytest.mark.fabric(kernel="debug")]),
])
def test_replaced_pages_go_stale_under_a_driver_that_never_invalidates(broken_module, cluster):
    guest = cluster[0]
    program = guest.program("replaced_pages")
    try:
        shell(guest, f"rmmod braid; insmod {broken_module}")
        results = [guest.run(program, name) for _, name in cases_of("replaced_pages")
                   if name != NEVER_STALE]
        results.append(guest.run(program, "free_of_a_large_block", env=JEMALLOC))
    finally:
        shell(guest, "rmmod braid || true; modprobe braid")
    assert [str(result) for result in results if not both_sides_used_stale_pages(result)] == []
