# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""Messages arrive whole, once and in order over a network that does its worst."""

from collections import Counter

import pytest

from harness.promises import HARSH, each_promise_of, keep

MIB = 1 << 20

pytestmark = pytest.mark.fabric(faults=HARSH)


def stream(sender, receiver):
    keep(("stream", "every_size_arrives_whole_once_and_in_order"), sender, receiver, timeout=240)
    sent, received = sender.traffic(), receiver.traffic()
    assert received["bytes_received"] > 256 * MIB
    assert received["reads"] > 0 and sent["bytes_sent"] > 2 * 65536 * sent["sends"]  # zero-copy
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
    keep(("remote_sums", "each_sum_happens_exactly_once"), *backend)
    initiator, target = (machine.traffic() for machine in backend)
    assert initiator["atomics"] == 2000
    assert initiator["packets_resent"] + target["packets_resent"] > 0


def test_sender_that_ends_at_once_still_delivers(backend):
    keep(("closing", "sender_that_ends_at_once_still_delivers"), *backend)
    assert backend[1].traffic()["packets_resent"] > 0


@each_promise_of("nccl_needs")
def test_what_nccl_needs(backend, promise):
    keep(promise, *backend)
    moved = sum((machine.traffic() for machine in backend), start=Counter())
    assert moved["bytes_received"] > 0
    assert "hints" in promise[1] or moved["packets_resent"] > 0 and moved["frames_duplicate"] > 0
