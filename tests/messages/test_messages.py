# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""Messages behave as libfabric specifies, and as Open MPI needs, on both back ends."""

from harness.programs import (LIMITED, NIC_PER_ENDPOINT, THREAD_DOMAIN, assert_crossed_link,
                              cases_of, each_case, each_case_of, run_case)

SEND_TO_SELF = ("transfers", "endpoint_can_send_to_itself")
SHARED_DOMAIN = ("endpoints", "many_endpoints_share_a_domain")
BAD_NAME = ("endpoints", "bad_name_in_a_batch_fails_alone_and_the_rest_can_be_looked_up")

CLOSED_PEER = ("lost_peers", "send_to_a_closed_endpoint_fails_and_harms_no_other")
BUFFERED_SENDS = {"FI_BRAID_BUFFERED_SENDS": "1"}
LONG_PEER_TIMEOUT = {"FI_BRAID_TIMEOUT": "10min"}


def run_across_link(case, machine, **options):
    run_case(case, machine, **options)
    return assert_crossed_link(machine)


@NIC_PER_ENDPOINT
@each_case_of("matching")
def test_matching(backend, case):
    assert run_across_link(case, backend[0])["receives"] > 0


@NIC_PER_ENDPOINT
@each_case_of("transfers", without=[SEND_TO_SELF[1]])
def test_transfers(backend, case):
    assert run_across_link(case, backend[0])["receives"] > 0


@NIC_PER_ENDPOINT
@each_case_of("multi_receive")
def test_multi_receive(backend, case):
    assert run_across_link(case, backend[0])["receives"] > 0


@NIC_PER_ENDPOINT
@each_case_of("completions")
def test_completions(backend, case):
    assert run_across_link(case, backend[0])["receives"] > 0


@NIC_PER_ENDPOINT
@each_case_of("completion_levels")
def test_completion_levels(backend, case):
    run_across_link(case, backend[0])


@NIC_PER_ENDPOINT
@each_case_of("buffered_sends")
def test_buffered_sends(backend, case):
    run_case(case, backend[0], env=BUFFERED_SENDS)


@each_case(cases_of("matching") + cases_of("multi_receive"))
def test_matching_with_buffered_sends(hosts, case):
    run_across_link(case, hosts[0], env=BUFFERED_SENDS)


@NIC_PER_ENDPOINT
def test_endpoint_works_after_a_bad_name(backend):
    run_across_link(BAD_NAME, backend[0])


@each_case(cases_of("matching") + cases_of("completion_levels"))
def test_thread_domain(hosts, case):
    run_across_link(case, hosts[0], env=THREAD_DOMAIN)


@NIC_PER_ENDPOINT
def test_thread_domain_on_pci(cluster):
    run_across_link(("matching", "unexpected_messages_are_received_in_order"), cluster[0],
                    env=THREAD_DOMAIN)


@each_case_of("endpoints", without=[SHARED_DOMAIN[1], BAD_NAME[1]])
def test_endpoint_calls_that_send_nothing(backend, case):
    run_case(case, backend[0])
    assert backend[0].traffic()["sends"] == 0


@each_case([SEND_TO_SELF, SHARED_DOMAIN])
def test_loopback_within_one_nic(backend, case):
    run_case(case, backend[0])
    traffic = backend[0].traffic()
    assert traffic["receives"] > 0 and traffic["packets_looped"] > 0


def test_many_endpoints_share_8_mib_of_locked_memory(cluster):
    run_case(SHARED_DOMAIN, cluster[0], prefix=LIMITED)
    assert cluster[0].traffic()["receives"] > 0


@each_case_of("lost_peers", without=[CLOSED_PEER[1]])
def test_lost_peers(backend, case):
    """In a guest, the endpoint that must stay unharmed is on the sender's own NIC."""
    run_case(case, *backend, env=LONG_PEER_TIMEOUT)
    traffic = backend[0].traffic()
    assert traffic["operations_failed"] > 0 and traffic["packets_sent"] > 0


def test_closed_peer(backend):
    """The peer says goodbye, so the provider may fail the sends before the NIC sees them."""
    run_case(CLOSED_PEER, *backend, env=LONG_PEER_TIMEOUT)
    assert backend[1].traffic()["receives"] > 0


@each_case_of("growth")
def test_growth(hosts, case):
    run_case(case, hosts[0])
