# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""Jobs, users and ucontexts are kept apart. tests/nic/isolation_test.c covers the NIC's part."""

import pytest

from harness.programs import each_case_of, run_case

CGROUPS = "/sys/fs/cgroup"


@each_case_of("jobs")
def test_jobs(backend, case):
    run_case(case, backend[0])


@each_case_of("device_tenants")
@pytest.mark.parametrize([], [
    pytest.param(id="stock"),
    pytest.param(id="debug", marks=[pytest.mark.long, pytest.mark.fabric(nodes=1, kernel="debug")]),
])
def test_tenants(cluster, case):
    guest = cluster[0]
    # A quota depends on what other users have, so wait until the driver has freed the objects of
    # the previous test, which it does after that process has exited.
    while case[1].startswith("one_user") and guest.counters()["live_cqs"]:
        pass
    if "cgroup" not in case[1]:
        run_case(case, guest)
        return
    limited = f"{CGROUPS}/limited"
    guest.run("sh", "-ec", f"""
        echo +rdma > {CGROUPS}/cgroup.subtree_control; mkdir {limited}
        echo braid0 hca_handle=1 hca_object=4 > {limited}/rdma.max""").check()
    try:
        run_case(case, guest,
                 prefix=["sh", "-ec", f'echo 0 > {limited}/cgroup.procs; exec "$@"', "sh"])
    finally:
        # Linux has a use-after-free if an rdma cgroup is removed with its limits in force.
        guest.run("sh", "-ec", f"""
            echo braid0 hca_handle=max hca_object=max > {limited}/rdma.max
            rmdir {limited}; echo -rdma > {CGROUPS}/cgroup.subtree_control""").check()
