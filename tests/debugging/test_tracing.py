# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""Packet captures can be dissected with tshark, and the driver has tracepoints."""

import re
import stat
from collections import Counter

import pytest

from harness import build
from harness.dissector import dissect, values_of
from harness.pingpong import pingpong
from harness.programs import run_case

WRITES = ("rma", "remote_data_comes_once_after_all_the_bytes_and_takes_no_receive")
WRITE, WRITE_WITH_IMMEDIATE = "2", "3"


@pytest.mark.parametrize("device", ["soft:lo", "soft:::1"], ids=["ipv4", "ipv6"])
def test_every_captured_packet_is_decoded_and_they_add_up(hosts, tmp_path, device):
    capture = tmp_path / "both.pcap"
    run_case(WRITES, hosts[0], env={"FI_BRAID_PCAP": str(capture), "FI_BRAID_DEVICE": device})
    traffic = hosts[0].traffic()
    packets = dissect(capture, "braid.version", "braid.malformed", "braid.frame.type",
                      "braid.frame.length", "braid.ack.cumulative")
    # The counters are printed before the last ACKs pass, so the capture may have more packets.
    assert len(packets) >= traffic["packets_sent"] + traffic["packets_received"] > 0
    assert all(version == ["2"] and not malformed for version, malformed, *_ in packets)
    written = Counter()
    for _, _, kinds, lengths, _ in packets:
        for kind, length in zip(kinds, lengths, strict=True):
            written[kind] += int(length)
    assert written[WRITE] and written[WRITE_WITH_IMMEDIATE] and any(ack for *_, ack in packets)
    assert sum(written.values()) >= 2 * traffic["bytes_sent"]  # captured at both ends
    assert stat.S_IMODE(capture.stat().st_mode) == 0o600


def test_capture_of_wire_version_1_is_decoded_as_it_was_then():
    """Braid 0.1.0 captured these packets of fi_pingpong, and its dissector made the table."""
    names, *rows = (build.ROOT / "tests/debugging/wire-version-1.tsv").read_text().splitlines()
    packets = dissect(build.ROOT / "tests/debugging/wire-version-1.pcap", *names.split())
    assert len(rows) > 10 and packets == [values_of(row) for row in rows]


def test_tagged_message_of_8_bytes_and_its_ack_are_small(hosts, tmp_path):
    capture = tmp_path / "small.pcap"
    pingpong(*hosts, "-S", 8, "-I", 20, envs=[{"FI_BRAID_PCAP": str(capture)}, {}])
    packets = dissect(capture, "braid.length", "braid.type", "braid.frame.length",
                      "braid.features", "braid.ack.cumulative")
    # The message protocol has 40 bytes of header. A packet with an ACK serves as two.
    messages = [int(length) - (48 if ack else 0) for (length,), _, frames, defines, ack in packets
                if frames == ["48"] and not defines]
    acks = [int(length) for (length,), kind, *_ in packets if kind == ["2"]]
    assert len(messages) > 20 and max(messages) <= 96
    assert acks and min(acks) <= 48
    # A frame that leaves its QPs to the context must still match a filter by QP.
    assert all(len(kinds) == len(qps) for kinds, qps in
               dissect(capture, "braid.frame.type", "braid.frame.target_qp"))


@pytest.mark.parametrize("text, error", [("mine\n", "is not a capture of Braid's"),
                                         ("", "yours alone")], ids=["other", "readable"])
def test_capture_does_not_overwrite_a_foreign_or_readable_file(hosts, tmp_path, text, error):
    (tmp_path / "notes").write_text(text)
    (tmp_path / "notes").chmod(0o644)
    result = hosts[0].run(hosts[0].program(WRITES[0]), WRITES[1], env={"FI_BRAID_PCAP": "notes"})
    assert result.status != 0 and error in result.stderr
    assert (tmp_path / "notes").read_text() == text


def test_braid_cluster_captures_the_pci_nics_packets(guest_root, tmp_path):
    result = build.run(build.BRAID_CLUSTER, "run", "--pcap", "--", "sh", "-c",
                       "ssh node1 braidctl ping --listen | { read -r _; braidctl ping node1; }",
                       directory=tmp_path).check()
    logs = re.search(r"logs in (.*)", result.stderr)[1]
    # The captures are large, so keep only the whole packets in the first 4 KiB.
    build.run("sh", "-c", 'head -c 4096 "$0/node0-nic.pcap" > start.pcap; rm "$0"/*.pcap; '
              "editcap start.pcap whole.pcap || true", logs, directory=tmp_path).check()
    assert [["2"]] in dissect(tmp_path / "whole.pcap", "braid.frame.type")  # a write


def test_driver_has_tracepoints(cluster):
    guest = cluster[0]
    script = """
        mount -t tracefs trace /sys/kernel/tracing
        cd /sys/kernel/tracing
        echo > trace
        echo 1 > events/braid/enable
        "$@" || true
        echo 0 > events/braid/enable
        cat trace"""
    trace = guest.run("unshare", "--mount", "sh", "-ec", script, "sh",
                      guest.program("pinned_regions"),
                      "unmapped_page_refuses_remote_access_while_the_rest_works").check().stdout
    assert re.search(r"braid_admin_command: nic=\S+ (serial=\d+ opcode=7)\n(?s:.*)"
                     r"braid_admin_response: nic=\S+ \1 status=0", trace)
    region, start = re.search(r"braid_register: region=(\d+) start=(\w+) length=12288",
                              trace).groups()
    middle = int(start, 16) + 4096
    changed = f"{middle:#x}-{middle + 4095:#x}"
    assert f"braid_invalidate: start={start} changed={changed} revokes=1" in trace
    assert f"braid_deregister: region={region} start={start}" in trace
