# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""Jobs, users and contexts are kept apart. unit/isolation_test.c has the NIC's part."""

import pytest

from harness.promises import each_promise_of, keep

CGROUPS = "/sys/fs/cgroup"


@each_promise_of("jobs")
def test_jobs(backend, promise):
    keep(promise, backend[0])


@each_promise_of("device_tenants")
@pytest.mark.parametrize([], [
    pytest.param(id="stock"),
    pytest.param(id="debug", marks=[pytest.mark.long, pytest.mark.fabric(nodes=1, kernel="debug")]),
])
def test_tenants(cluster, promise):
    guest = cluster[0]
    # Shares depend on what others hold, and the driver frees a process's objects after its exit.
    while promise[1].startswith("one_user") and guest.counters()["live_cqs"]:
        pass
    if "cgroup" not in promise[1]:
        keep(promise, guest)
        return
    limited = f"{CGROUPS}/limited"
    guest.run("sh", "-ec", f"""
        echo +rdma > {CGROUPS}/cgroup.subtree_control; mkdir {limited}
        echo braid0 hca_handle=1 hca_object=4 > {limited}/rdma.max""").check()
    try:
        keep(promise, guest,
             prefix=["sh", "-ec", f'echo 0 > {limited}/cgroup.procs; exec "$@"', "sh"])
    finally:
        # Linux uses a cgroup after freeing it, if it is removed with limits in force.
        guest.run("sh", "-ec", f"""
            echo braid0 hca_handle=max hca_object=max > {limited}/rdma.max
            rmdir {limited}; echo -rdma > {CGROUPS}/cgroup.subtree_control""").check()
