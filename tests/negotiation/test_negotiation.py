# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""This release works with a later one that has one more optional feature.

The later release is a copy of the source with the edits below. It has the feature's bit in its
addresses, registers and requests, an option in each packet, and longer requests and replies.
"""

import shutil
import socket

import pytest

from harness import build
from harness.dissector import dissect
from harness.pingpong import pingpong
from harness.shell import shell

MIB = 1 << 20
SOURCE = ("LICENSE", "LICENSES", "Makefile", "collective", "kernel", "libbraid", "nic", "provider",
          "qemu-device", "tools", "uapi", "util")

OPTION = """
packet->header.flags |= WIRE_HAS_OPTIONS;
packet_put(packet, (uint8_t[]){ 5, 0, 0x21, 3, 'n', 'e', 'w' }, 7);
"""


def longer(struct, size):
    return ("uapi/braid_abi.h", f"}};\nstatic_assert(sizeof(struct {struct}) == {size}",
            f"\t__aligned_u64 later;\n}};\nstatic_assert(sizeof(struct {struct}) == {size + 8}")


EDITS = [
    ("uapi/braid_types.h", "BRAID_FEATURES_SUPPORTED BRAID_FEATURE_VERBS",
     "BRAID_FEATURES_SUPPORTED (BRAID_FEATURE_VERBS | 0x4U)"),
    ("nic/transport/transport.c", "return transport->cipher ? BRAID_ADDRESS_ENCRYPTED : 0;",
     "return (transport->cipher ? BRAID_ADDRESS_ENCRYPTED : 0) | 0x2;"),
    ("nic/transport/packet.c", "\tif (type != WIRE_PACKET_DATA)\n",
     f"{OPTION}\tif (type != WIRE_PACKET_DATA)\n"),
    ("nic/transport/flow.h", "+ sizeof(struct wire_data);", "+ sizeof(struct wire_data) + 7;"),
    longer("braid_abi_context_request", 16), longer("braid_abi_context_reply", 40),
    longer("braid_abi_cq_reply", 24), longer("braid_abi_qp_request", 32),
    longer("braid_abi_qp_reply", 48), longer("braid_abi_srq_reply", 24),
    longer("braid_abi_mr_request", 16),
]


def copy_source(source, edits):
    build.run("cp", "-R", *SOURCE, source).check()
    for name, old, new in edits:
        text = (source / name).read_text()
        assert text.count(old) == 1, f"{name} has changed, so update EDITS"
        (source / name).write_text(text.replace(old, new))
    return source


@pytest.fixture(scope="module")
def later(tmp_path_factory):
    return copy_source(tmp_path_factory.mktemp("later"), EDITS)


def test_on_the_wire_in_both_directions(later, hosts, tmp_path):
    provider = later / "build/lib/libfabric"
    build.make("-C", later, "CFLAGS=-O0", "build/lib/libfabric/libbraid-fi.so").check()
    capture = tmp_path / "both.pcap"
    pingpong(*hosts, "-I", 2, envs=[{"FI_PROVIDER_PATH": str(provider)},
                                    {"FI_BRAID_PCAP": str(capture)}])
    for host in hosts:
        traffic = host.traffic()
        assert traffic["bytes_received"] > 2 * MIB
        assert traffic["packets_corrupt"] == traffic["packets_rejected"] == 0
    seen = {(*option, *features) for option, features in
            dissect(capture, "braid.option.kind", "braid.features")}
    assert {("0x21", "0x02"), ("0x00",)} <= seen


# Prints the features that each driver negotiates, and runs a test case with each provider.
EACH_DRIVER_AND_PROVIDER = """
    cp -RL /usr/lib/braid "$0"
    for driver in this later; do
        rmmod braid; insmod $driver/braid.ko
        until [ -e /dev/infiniband/uverbs0 ]; do sleep 0.1; done
        cat /sys/class/infiniband/braid0/features
        for provider in this later; do
            FI_PROVIDER_PATH=$PWD/$provider/lib/libfabric FI_BRAID_SHM=0 "$1" "$2" >&2
        done
    done"""
CASE = ("rma", "remote_data_comes_once_after_all_the_bytes_and_takes_no_receive")


@pytest.mark.deadline(build.SET_UP_TIMEOUT)
def test_each_provider_driver_and_nic_with_each_other(later, cluster, tmp_path):
    guest = cluster[0]
    arguments = ["sh", "-ec", EACH_DRIVER_AND_PROVIDER]
    program = shutil.copy(guest.program(CASE[0]), tmp_path)
    shell(guest, "cp -RL /usr/lib/braid this")
    on_later_nic = build.run(later / "tools/braid-cluster", "run", "-n", "1", "--", *arguments,
                             "later", program, CASE[1], directory=tmp_path)
    try:
        on_this_nic = guest.run(*arguments, "again", program, CASE[1], timeout=300)
    finally:
        shell(guest, "rmmod braid || true; modprobe braid")
    assert on_later_nic.check().stdout.split() == ["0x1", "0x5"]
    assert on_this_nic.check().stdout.split() == ["0x1", "0x1"]


WITH_A_NIC_THAT_REQUIRES_MORE = """
    FI_PROVIDER_PATH=$PWD/this/lib/libfabric FI_BRAID_SHM=0 "$0" "$1" >&2 || echo provider refused
    rmmod braid; insmod this/braid.ko
    [ -e /sys/class/infiniband/braid0 ] || echo driver refused
    dmesg"""


@pytest.mark.long
@pytest.mark.deadline(build.SET_UP_TIMEOUT)
def test_required_feature_is_refused_by_name(cluster, tmp_path, tmp_path_factory):
    required = ("uapi/braid_types.h", "BRAID_FEATURES_REQUIRED 0U", "BRAID_FEATURES_REQUIRED 0x4U")
    source = copy_source(tmp_path_factory.mktemp("requires"), [*EDITS, required])
    program = shutil.copy(cluster[0].program(CASE[0]), tmp_path)
    shell(cluster[0], "cp -RL /usr/lib/braid this")
    output = build.run(source / "tools/braid-cluster", "run", "-n", "1", "--", "sh", "-ec",
                       WITH_A_NIC_THAT_REQUIRES_MORE, program, CASE[1],
                       directory=tmp_path).check().stdout
    assert output.startswith("provider refused\ndriver refused\n")
    assert "lacks the required features 0x4: upgrade its provider" in output
    assert "the required features 0x4 are missing: upgrade braid.ko" in output


WITH_A_NIC_THAT_LACKS_VERBS = """
    rmmod braid; insmod this/braid.ko
    until [ -e /dev/infiniband/uverbs0 ]; do sleep 0.1; done
    cat /sys/class/infiniband/braid0/features /sys/class/infiniband/braid0/node_type
    FI_PROVIDER_PATH=$PWD/this/lib/libfabric FI_BRAID_SHM=0 "$0" "$1" >&2
    "$2" freed_pd_is_refused 2>&1 || dmesg"""


@pytest.mark.long
@pytest.mark.deadline(build.SET_UP_TIMEOUT)
def test_nic_without_verbs_serves_libfabric_and_refuses_verbs(cluster, tmp_path, tmp_path_factory):
    source = copy_source(tmp_path_factory.mktemp("lacks"), [
        ("uapi/braid_types.h", "FEATURES_SUPPORTED BRAID_FEATURE_VERBS", "FEATURES_SUPPORTED 0U")])
    rma, verbs = (shutil.copy(cluster[0].program(name), tmp_path)
                  for name in (CASE[0], "device_verbs"))
    shell(cluster[0], "cp -RL /usr/lib/braid this")
    output = build.run(source / "tools/braid-cluster", "run", "-n", "1", "--", "sh", "-ec",
                       WITH_A_NIC_THAT_LACKS_VERBS, rma, CASE[1], verbs,
                       directory=tmp_path).check().stdout
    assert output.startswith("0x0\n7: unspecified\n")
    assert "braid0: cannot open a context for verbs: " in output
    assert "requires features 0x1 that are missing: upgrade braid.ko and braid-nic" in output


def test_switch_names_a_peer_of_version_1(start_switch):
    switch = start_switch()
    (data,), = dissect(build.ROOT / "tests/debugging/wire-version-1.pcap", "udp.payload")[0]
    with socket.socket(type=socket.SOCK_DGRAM) as udp:
        udp.sendto(bytes.fromhex(data), ("127.0.0.1", int(switch.address.rpartition(":")[2])))
    switch.await_error("a peer that speaks version 1 of the wire protocol")
