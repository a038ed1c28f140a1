# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""Floods, full queues and sizes at the protocol's thresholds lose nothing, on both back ends."""

import pytest

from harness.programs import (LIMITED, NIC_PER_ENDPOINT, assert_crossed_link, each_case,
                              each_case_of, run_case)

HUGE = ("sizes", "huge_messages_are_exact")


def run_flood(name, *machines, **options):
    run_case(("floods", name), *machines, **options)
    assert machines[0].traffic()["receives"] > 3000


def test_late_receiver_gets_a_flood_in_order_within_bounded_memory(backend):
    run_flood("late_receiver_gets_a_flood_in_order_within_bounded_memory", *backend)


@pytest.mark.long
@pytest.mark.deadline(1800)
def test_late_receiver_gets_a_million_messages(backend):
    run_flood("late_receiver_gets_a_million_messages", *backend, timeout=1800)


def test_message_behind_thousands_of_unmatched_large_ones_is_received(backend):
    run_flood("message_behind_thousands_of_unmatched_large_ones_is_received", *backend)


def test_ranks_that_fill_their_queues_towards_each_other_finish(backend):
    run_flood("ranks_that_fill_their_queues_towards_each_other_finish", *backend, backend[0])


@NIC_PER_ENDPOINT
@each_case_of("sizes", without=[HUGE[1]])
def test_sizes(backend, case):
    run_case(case, backend[0])
    assert assert_crossed_link(backend[0])["bytes_received"] > 0


@pytest.mark.long
@NIC_PER_ENDPOINT
@each_case([("sizes", "edges_are_exact_or_truncated_early_late_and_without_credit"),
            ("sizes", "edges_are_written_and_read_exactly")])
def test_sizes_when_only_1_mib_is_registered_at_a_time(cluster, case):
    run_case(case, cluster[0], prefix=LIMITED, timeout=240)
    assert assert_crossed_link(cluster[0])["reads"] > 0


@pytest.mark.long
@pytest.mark.deadline(900)
def test_message_above_4_gib_is_exact(hosts):
    run_case(HUGE, hosts[0], timeout=900)
    assert hosts[0].traffic()["bytes_received"] > 6 << 30
