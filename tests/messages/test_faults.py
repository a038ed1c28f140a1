# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""Messages arrive whole, once and in order, though packets are lost, corrupted and reordered."""

from collections import Counter

import pytest

from harness.programs import HARSH, THREAD_DOMAIN, each_case_of, run_case

MIB = 1 << 20

NCCL_HINTS = ("nccl_needs", "getinfo_accepts_the_plugins_hints")

pytestmark = pytest.mark.fabric(faults=HARSH)


def stream(sender, receiver):
    run_case(("stream", "every_size_arrives_whole_once_and_in_order"), sender, receiver,
             timeout=240)
    sent, received = sender.traffic(), receiver.traffic()
    assert received["bytes_received"] > 256 * MIB
    # Sends alone could not hold so many bytes, so most moved by RDMA read.
    assert received["reads"] > 0 and sent["bytes_sent"] > 2 * 65536 * sent["sends"]
    assert sent["packets_resent"] > 0
    assert received["packets_corrupt"] > 0
    assert received["frames_duplicate"] > 0


def test_stream_survives_between_nodes(backend):
    stream(*backend)


def test_stream_survives_from_a_guest_to_the_host(cluster, hosts):
    stream(cluster[0], hosts[0])


def test_stream_survives_from_the_host_to_a_guest(cluster, hosts):
    stream(hosts[0], cluster[0])


def test_atomics_happen_exactly_once(backend):
    run_case(("remote_sums", "each_sum_happens_exactly_once"), *backend)
    initiator, target = (machine.traffic() for machine in backend)
    assert initiator["atomics"] == 2000
    assert initiator["packets_resent"] + target["packets_resent"] > 0


def test_sender_that_ends_at_once_still_delivers(backend):
    run_case(("closing", "sender_that_ends_at_once_still_delivers"), *backend)
    assert backend[1].traffic()["packets_resent"] > 0


def test_fence_holds_under_loss(hosts):
    run_case(("completion_levels", "fenced_write_replaces_what_a_send_of_any_level_stored"),
             hosts[0])
    assert hosts[0].traffic()["packets_resent"] > 0


@pytest.mark.parametrize("env", [{}, THREAD_DOMAIN], ids=["thread_safe", "thread_domain"])
def test_goodbye_and_the_injects_before_it_survive(hosts, env):
    run_case(("accepted_sends", "injects_outlive_a_sender_that_exits_with_its_endpoint_open"),
             *hosts, env=env)
    assert hosts[1].traffic()["packets_resent"] > 0


def test_nccl_hints_are_accepted(backend):
    run_case(NCCL_HINTS, *backend)
    assert all(machine.traffic()["bytes_received"] > 0 for machine in backend)


@each_case_of("nccl_needs", without=[NCCL_HINTS[1]])
def test_what_nccl_needs(backend, case):
    run_case(case, *backend)
    traffic = sum((machine.traffic() for machine in backend), start=Counter())
    assert traffic["bytes_received"] > 0
    assert traffic["packets_resent"] > 0 < traffic["frames_duplicate"] + traffic["packets_replayed"]
