# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""Floods, full queues and the edges of sizes lose nothing, on both back ends."""

import pytest

from harness.promises import LIMITED, keep, promises_of

HUGE = ("sizes", "huge_messages_are_exact")


def keep_among(name, *machines, **options):
    keep(("floods", name), *machines, **options)
    assert machines[0].traffic()["receives"] > 3000


def test_late_receiver_gets_a_flood_in_order_within_bounded_memory(backend):
    keep_among("late_receiver_gets_a_flood_in_order_within_bounded_memory", *backend)


@pytest.mark.long
@pytest.mark.deadline(1800)
def test_late_receiver_gets_a_million_messages(backend):
    keep_among("late_receiver_gets_a_million_messages", *backend, timeout=1800)


def test_message_behind_thousands_of_unmatched_large_ones_is_received(backend):
    keep_among("message_behind_thousands_of_unmatched_large_ones_is_received", *backend)


def test_ranks_that_fill_their_queues_towards_each_other_finish(backend):
    keep_among("ranks_that_fill_their_queues_towards_each_other_finish", *backend, backend[0])


@pytest.mark.parametrize("promise", [each for each in promises_of("sizes") if each != HUGE],
                         ids=lambda each: each[1])
def test_sizes(backend, promise):
    keep(promise, backend[0])
    assert backend[0].traffic()["bytes_received"] > 0


@pytest.mark.long
@pytest.mark.parametrize("promise", [each for each in promises_of("sizes") if "edges" in each[1]],
                         ids=lambda each: each[1])
def test_sizes_where_a_window_is_1_mib(cluster, promise):
    keep(promise, cluster[0], prefix=LIMITED, timeout=240)
    assert cluster[0].traffic()["reads"] > 0


@pytest.mark.long
@pytest.mark.deadline(900)
def test_message_above_4_gib_is_exact(hosts):
    keep(HUGE, hosts[0], timeout=900)
    assert hosts[0].traffic()["bytes_received"] > 6 << 30
