# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""rdma-core's own tests pass: those of Debian 12 on the soft NIC, and of Debian 13 in a guest."""

import re
import shutil
from pathlib import Path

import pytest

from harness import skips
from verbs.launch import FAULTS, device_of, installed_verbs

PYTHON = "/usr/bin/python3"
SHIPPED = "/usr/share/doc/rdma-core/tests"
SUITE_SECONDS = 600

# Python's cycle collector may have pyverbs close a context before its objects, whose destructors
# then use freed memory. The tests therefore run without it, also while Python exits.
WITHOUT_COLLECTOR = """
import atexit, gc, runpy, sys
gc.disable()
atexit.register(gc.freeze)
sys.path.insert(0, "tests")
runpy.run_path("tests/run_tests.py", run_name="__main__")
"""

# Verbs has no capability bit for these. verbs_objects.c holds that they give EOPNOTSUPP.
UNFLAGGED = "a verb that is not offered"
# These tests need another vendor's NIC, or a GPU.
OTHER_HARDWARE = "other hardware"

# Each skip must match one of these, as "TEST: REASON", and the device must lack the feature.
SKIPS = {
    r"test_(mlx5|efa|cuda)": OTHER_HARDWARE,
    r"test_mr\.DmaBuf.*/dev/dri/": OTHER_HARDWARE,
    r"test_odp\.": "on-demand paging",
    r".*: Create XRCD is not supported": "XRC",
    r".*: Device memory is not supported": "device memory",
    r"test_mr\.MWTest\.|test_qpex\.\S+_bind_mw:": "memory windows",
    r"test_srq\.\S+_resize_srq:": "SRQ resizing",
    r"test_rdmacm\.": "the connection manager",
    r"test_flow\.": "flow steering",
    r"test_rss_traffic\.|.*: Create Raw Packet QP": "raw packets",
    r"test_tag_matching\.": "tag matching",
    r"test_device\.\S+_bad_flow: All gid indices populated": "more GIDs",
    r"test_parent_domain\.|test_shared_pd\..*: Importing a device": UNFLAGGED,
    r".*: (Create UC QP|Resize CQ|Rereg MR)": UNFLAGGED,
    r"test_qpex\.\S+_(atomic_write|flush\w*):": UNFLAGGED,
}


def skips_in(output):
    _, *parts = re.split(r"^test_\w+ \(tests\.([\w.]+)\)", output, flags=re.MULTILINE)
    return [f"{test}: {skip[2]}" for test, text in zip(parts[::2], parts[1::2])
            if (skip := re.search(r"skipped (['\"])(.*)\1$", text, re.MULTILINE))]


def run_suite(machine):
    if machine.run("test", "-d", SHIPPED).status != 0:
        skips.missing(f"{SHIPPED} is missing (install python3-pyverbs with its documentation)")
    machine.run("sh", "-ec", f"cp -r {SHIPPED} tests; gunzip tests/*.gz").check()
    python = [*installed_verbs(machine), PYTHON, "-B"]
    script = shutil.copy(Path(__file__).with_name("advertised.py"), machine.directory)
    advertised = machine.run(*python, script, device_of(machine)).check().stdout.splitlines()
    assert "atomics" in advertised

    result = machine.run(*python, "-c", WITHOUT_COLLECTOR, "--dev", device_of(machine), "--verbose",
                         timeout=SUITE_SECONDS).check()
    summary = re.search(r"^Ran (\d+) tests.*\n+OK \(skipped=(\d+)\)", result.stderr, re.MULTILINE)
    skipped = skips_in(result.stderr)
    print(summary[0])
    assert len(skipped) == int(summary[2]) < int(summary[1])
    assert [skip for skip in skipped
            if not any(re.match(pattern, skip) and feature not in advertised
                       for pattern, feature in SKIPS.items())] == []
    traffic = machine.traffic()
    assert min(traffic[name] for name in ("sends", "writes", "reads", "atomics")) > 0, traffic


@pytest.mark.deadline(SUITE_SECONDS)
def test_none_fails_and_each_skip_is_for_a_missing_feature(backend):
    run_suite(backend[0])


@pytest.mark.long
@pytest.mark.deadline(SUITE_SECONDS)
@pytest.mark.fabric(faults=FAULTS)
def test_with_faults(backend):
    run_suite(backend[0])
