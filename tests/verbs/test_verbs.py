# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""Verbs behave as the man pages and InfiniBand say. Each case is one process with several NICs."""

import re

import pytest

from harness.cluster import MULTI_NIC_FABRIC
from harness.kernels import need_udmabuf
from harness.programs import NIC_PER_ENDPOINT, assert_crossed_link, cases_of, each_case, run_case
from verbs.launch import FAULTS, LONG_ON_PCI, sanitized_verbs

WITH_FAULTS = pytest.mark.fabric(**{**vars(MULTI_NIC_FABRIC), "faults": FAULTS})

QUIET = [*cases_of("verbs_objects"), *cases_of("qp_attributes")]
TRAFFIC = [case for program in ("rc_transfers", "rc_errors", "rc_retries", "qp_states",
                                "ud_datagrams", "shared_receives", "completion_events",
                                "extended_verbs", "srd_datagrams", "verbs_threads")
           for case in cases_of(program)]

# These send so much that some packets are certain to be lost, and others to arrive early.
ORDERED = ("sends_arrive_in_order", "later_writes_reads_and_sends_see_earlier_writes")


def run(case, machine, prefix=(), **env):
    """Guests set FI_BRAID_TIMEOUT, which would lengthen the QPs' own timeouts."""
    return run_case(case, machine, prefix=[*sanitized_verbs(machine), *prefix],
                    env={"FI_BRAID_TIMEOUT": None, **env})[0]


@NIC_PER_ENDPOINT
@each_case(QUIET)
def test_objects(backend, case):
    run(case, backend[0])


@NIC_PER_ENDPOINT
@each_case(TRAFFIC)
def test_clean(backend, case):
    run(case, backend[0])
    assert_crossed_link(backend[0])


@NIC_PER_ENDPOINT
def test_dmabuf_mr_on_pci(cluster, fabric):
    need_udmabuf(fabric)
    run(("verbs_pci", "dmabuf_mr_is_addressed_by_its_iova"), cluster[0])
    assert_crossed_link(cluster[0])


def calls_on_the_data_path(machine):
    trace = machine.directory / "trace"
    run(("verbs_pci", "marked_data_path"), machine, ["strace", "--follow-forks", "--output", trace],
        LSAN_OPTIONS="detect_leaks=0")  # LeakSanitizer needs ptrace
    assert assert_crossed_link(machine)["receives"] >= 200
    _, marked, _ = re.split(r"^.*getppid\(.*\n", trace.read_text(), flags=re.MULTILINE)
    return marked.splitlines()


@NIC_PER_ENDPOINT
def test_data_path_on_pci_makes_no_system_call(cluster):
    assert calls_on_the_data_path(cluster[0]) == []


def test_negative_control_sees_the_soft_nics_system_calls(hosts):
    assert len(calls_on_the_data_path(hosts[0])) >= 200


@WITH_FAULTS
@each_case([("rc_transfers", name) for name in ORDERED])
def test_order_survives_loss_and_reordering(backend, case):
    run(case, backend[0])
    traffic = assert_crossed_link(backend[0])
    assert traffic["packets_resent"] > 0 and traffic["frames_buffered"] > 0, traffic


@WITH_FAULTS
@each_case([case for case in TRAFFIC if case[1] not in ORDERED])
@LONG_ON_PCI
def test_with_faults(backend, case):
    run(case, backend[0])
    assert_crossed_link(backend[0])
