# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""What libraries other than MPI ask of endpoints, on both back ends and through shared memory."""

import pytest

from harness.programs import (HARSH, NIC_PER_ENDPOINT, THREAD_DOMAIN, assert_crossed_link, cases_of,
                              each_case, run_case, run_under_thread_sanitizer)
from harness.shm import SHM, counters_of

CLIENT_DIES = ("connections", "server_learns_that_a_client_has_died")
ADDRESS_SPACE = ("mr_modes", "whole_address_space_serves_what_is_mapped_at_the_time")
STRANGER = ("connections", "passive_endpoint_keeps_no_other_messages")
# These reach only a passive endpoint, or one that is not enabled, and neither shares memory.
NEVER_LOCAL = ["every_way_of_not_accepting_refuses_the_client",
               "message_that_comes_before_the_endpoint_is_enabled_is_shared_too"]

WORKERS = cases_of("workers")
ON_BOTH = [*cases_of("well_known"), *cases_of("connections", without=[CLIENT_DIES[1]]),
           *cases_of("contexts"), *cases_of("triggers"), *cases_of("ordering"),
           *cases_of("mr_modes", without=[ADDRESS_SPACE[1]]), *WORKERS]
ON_THE_HOST = [*ON_BOTH, ADDRESS_SPACE]


@each_case(ON_THE_HOST)
def test_on_the_soft_nic(hosts, case):
    run_case(case, hosts[0])
    assert_crossed_link(hosts[0])


@NIC_PER_ENDPOINT
@each_case(ON_BOTH)
def test_on_the_pci_nic(cluster, case):
    run_case(case, cluster[0])
    assert cluster[0].traffic()["packets_received"] > 0


@pytest.mark.fabric(faults=HARSH)
@each_case(ON_THE_HOST)
def test_under_faults(hosts, case):
    run_case(case, hosts[0])
    assert hosts[0].traffic()["packets_resent"] > 0


@each_case([case for case in ON_THE_HOST if case[1] not in NEVER_LOCAL])
def test_through_shared_memory(hosts, case):
    assert counters_of(*run_case(case, hosts[0], env=SHM))["shm_peers"] > 0


@NIC_PER_ENDPOINT
@each_case(cases_of("ordering"))
def test_order_holds_when_messages_share_memory_and_rma_takes_the_pci_nic(cluster, case):
    run_case(case, cluster[0], env=SHM)
    assert cluster[0].traffic()["packets_received"] > 0


@each_case([case for case in ON_THE_HOST if case not in WORKERS[1:]])
def test_under_thread_domain(hosts, case):
    run_case(case, hosts[0], env=THREAD_DOMAIN)
    assert_crossed_link(hosts[0])


def test_passive_endpoint_drops_a_message_that_is_no_request(hosts):
    (result,) = run_case(STRANGER, hosts[0])
    assert "dropped a packet from" in result.stderr


def test_server_learns_that_a_client_has_died(backend):
    run_case(CLIENT_DIES, *backend)
    assert backend[0].traffic()["packets_received"] > 0


@each_case([*WORKERS, *cases_of("connections", without=[CLIENT_DIES[1]]), *cases_of("triggers"),
            *cases_of("contexts")])
def test_thread_sanitizer_finds_no_race(hosts, case):
    run_under_thread_sanitizer(hosts[0], case).check()
