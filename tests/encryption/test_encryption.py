# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""With a key file, the soft NIC, braid-nic and braid-switch encrypt all that they send."""

import json
import os
import select
import socket
import struct
import subprocess
import time
from pathlib import Path

import pytest

from harness import build
from harness.dissector import dissect
from harness.keys import keygen
from harness.process import descendants
from harness.programs import HARSH, DrivenCase, run_case

from . import framing

LOOPBACK = "127.0.0.1"
SWITCH_QP, SWITCH_NONCE = 1, 0x6863746977736272
KEEPALIVE, DEFINES_CONTEXT = 6, 1
RANKS = 3  # of switch_outages.c


@pytest.fixture
def key_file(tmp_path, monkeypatch):
    """The user's default key file, which is all that turns encryption on."""
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))
    keygen(path := tmp_path / "config/braid/key")
    return path


def newest_key(path):
    return bytes.fromhex(path.read_text().splitlines()[1])


def unseal_capture(key, capture):
    """Returns each distinct packet of the capture, with its key."""
    rows = dissect(capture, "ip.src", "ip.dst", "udp.dstport", "udp.payload", "braid.malformed")
    assert not any(malformed for *_, malformed in rows)
    distinct = {(source, (host, int(port)), data)
                for (source,), (host,), (port,), (data,), _ in rows}
    packets = [(framing.unseal(key, bytes.fromhex(data), source, to), source, to)
               for source, to, data in distinct]
    return [(packet, packet.derived_key(key, source, to)) for packet, source, to in packets]


def test_another_implementation_opens_every_packet_and_no_nonce_repeats(hosts, key_file, tmp_path):
    capture, key = tmp_path / "both.pcap", newest_key(key_file)
    result, = run_case(("rma", "remote_data_comes_once_after_all_the_bytes_and_takes_no_receive"),
                       hosts[0], env={"FI_BRAID_PCAP": str(capture), "FI_BRAID_MTU": "9000",
                                      "FI_LOG_LEVEL": "debug"})
    packets = unseal_capture(key, capture)
    assert {packet.type for packet, _ in packets} >= {framing.DATA, framing.ACK, framing.RETRY}
    assert len({(derived, packet.pkt_num) for packet, derived in packets}) == len(packets)
    # A flow's packet numbers cross 2^32, and so a change of key, after 101 packets.
    assert {packet.pkt_num >> 32 for packet, _ in packets if packet.type == framing.DATA} == {0, 1}
    assert sum(len(packet.payload) for packet, _ in packets) >= hosts[0].traffic()["bytes_sent"] > 0

    evidence = capture.read_bytes() + result.stderr.encode()
    largest = max((packet.payload for packet, _ in packets), key=len)
    for secret in key, largest[:32], *{derived for _, derived in packets}:
        assert secret not in evidence and secret.hex().encode() not in evidence


class Stranger:
    """A UDP socket that talks to a switch by framing.py."""

    def __init__(self, udp, key, switch):
        udp.bind((LOOPBACK, 0))
        udp.settimeout(30)
        self._udp, self._key = udp, key
        self._switch = (LOOPBACK, int(switch.address.rpartition(":")[2]))

    def keepalive(self, pkt_num, token):
        context = struct.pack("<QQQHHHHB", 7, SWITCH_NONCE, 0, 1, SWITCH_QP, 1232, 10, 1)
        body = struct.pack("<IHB", 100, 0, 0) + bytes([KEEPALIVE, DEFINES_CONTEXT, 0]) + context
        packet = framing.Packet(framing.ACK_REQ, self._udp.getsockname()[1], 0xf10, pkt_num, token,
                                body)
        return framing.seal(self._key, packet, LOOPBACK, self._switch)

    def drain(self):
        while select.select([self._udp], [], [], 0)[0]:
            self._udp.recv(2048)

    def ask(self, data):
        self._udp.sendto(data, self._switch)
        return framing.unseal(self._key, self._udp.recv(2048), LOOPBACK, self._udp.getsockname())


def test_another_implementation_is_answered_but_not_when_replayed_after_a_restart(
        key_file, start_switch):
    switch = start_switch()
    with socket.socket(type=socket.SOCK_DGRAM) as udp:
        stranger = Stranger(udp, newest_key(key_file), switch)
        retry = stranger.ask(stranger.keepalive(1, token=0))
        assert (retry.type, retry.body) == (framing.RETRY, struct.pack("<Q", 1))
        accepted = stranger.keepalive(2, retry.token)
        ack = stranger.ask(accepted)
        assert (ack.type, struct.unpack_from("<II", ack.body)) == (framing.ACK, (101, 2))

        # The new switch has the same address, QP number and nonce.
        switch.kill()
        start_switch(listen=switch.address)
        stranger.drain()
        answer = stranger.ask(accepted)
        assert answer.type == framing.RETRY and answer.token != retry.token


@pytest.mark.fabric(faults=HARSH)
def test_stream_survives_faults(hosts, key_file):
    run_case(("stream", "every_size_arrives_whole_once_and_in_order"), *hosts, timeout=240)
    received = hosts[1].traffic()
    assert received["bytes_received"] > 256 << 20
    assert all(received[name] for name in ("retries_sent", "packets_corrupt", "packets_replayed"))


def test_stopped_process_learns_that_its_peer_has_closed(hosts, key_file):
    case = "receive_stays_posted_after_its_peer_closes_while_this_process_is_stopped"
    run_case(("ended_peers", case), *hosts, env={"FI_BRAID_TIMEOUT": None})
    assert hosts[0].traffic()["retries_sent"] > 0


@pytest.mark.parametrize("ours, theirs, reason", [
    ("a", "b", "the peer's key file has a different key"),
    ("a", "none", "this end encrypts, and the peer has no key"),
    ("none", "b", "the peer encrypts, and this end has no key")])
def test_keys_that_do_not_match_give_an_error_that_says_so(hosts, tmp_path, ours, theirs, reason):
    for name in "ab":
        keygen(tmp_path / name)
    driven = DrivenCase(("refused", "send_fails_and_nothing_arrives"), tmp_path)
    sender, receiver = (driven.start(rank, hosts[rank], env={"FI_BRAID_KEY_FILE": name})
                        for rank, name in enumerate([ours, theirs]))
    assert reason in sender.wait().check().stdout and receiver.wait().check()
    assert hosts[1].traffic()["packets_rejected"] > 0 == hosts[1].traffic()["bytes_received"]


def test_switch_with_another_key_is_named(hosts, key_file, start_switch, tmp_path):
    keygen(tmp_path / "other")
    switch = start_switch("--key-file", tmp_path / "other")
    driven = DrivenCase(("groups", "join_that_cannot_succeed_fails_in_time"), tmp_path)
    env = {"FI_BRAID_SWITCH": switch.address, "FI_BRAID_TIMEOUT": "2s"}
    ranks = [driven.start(rank, hosts[0], env=env) for rank in range(RANKS)]
    errors = [rank.wait().check().stderr for rank in ranks]
    assert "the switch has a different key" in errors[0]


def start_job(machine, switch):
    driven = DrivenCase(("switch_outages", "busy_job_continues"), machine.directory, timeout=280)
    ranks = [driven.start(rank, machine, env={"FI_BRAID_SWITCH": switch.address})
             for rank in range(RANKS)]
    for rank in range(RANKS):
        driven.expect(rank, "ready")
    return driven, ranks


def test_jobs_and_switches_from_before_and_after_a_new_key_work_together(hosts, key_file,
                                                                         start_switch):
    switch = start_switch()
    jobs = [start_job(hosts[0], switch)]
    keygen(key_file)
    jobs.append(start_job(hosts[1], switch))
    listing = hosts[0].run(build.sanitized("bin/braidctl"), "list", "--pid", jobs[0][1][0].pid)
    assert ", encrypted" in listing.check().stdout

    switch.close()
    switch = start_switch(listen=switch.address)
    key_file.unlink()
    for driven, ranks in jobs:
        driven.announce("resume")
        for rank in ranks:
            rank.wait().check()
    assert switch.await_empty()["calls"] > 0
    assert all(host.traffic()["retries_sent"] > 0 for host in hosts)


def memory_of_guests(pid):
    for child, name in descendants(pid):
        for fd in Path(f"/proc/{child}/fd").iterdir() if name == "qemu-system-x86" else ():
            if os.readlink(fd).startswith("/memfd:memory-backend"):
                yield fd


def contains(memory, texts):
    """Reads the file in overlapping pieces, since mapping it would allocate every page."""
    found = set()
    with memory.open("rb", buffering=0) as file:
        for offset in range(0, memory.stat().st_size, 1 << 22):
            piece = os.pread(file.fileno(), (1 << 22) + 64, offset)
            found.update(text for text in texts if text in piece)
    return [text in found for text in texts]


_IN_GUEST = """
    mpirun -np 2 python3 -c 'from mpi4py import MPI; MPI.COMM_WORLD.Barrier()'
    braidctl doctor; braidctl list; braidctl report; grep -r . config > found || true
    echo "evidence-$((6 * 7))" > /dev/shm/marker
    touch finished; until [ -e searched ]; do sleep 0.1; done"""


def test_guests_traffic_is_encrypted_and_they_never_see_the_key(guest_root, key_file, tmp_path):
    """The directory that the guests share holds the key file, as a user's home does."""
    key = newest_key(key_file)
    with subprocess.Popen([build.BRAID_CLUSTER, "run", "--switch", "--pcap", "--timeout=600", "--",
                           "sh", "-ec", _IN_GUEST], cwd=tmp_path, text=True,
                          stdout=subprocess.PIPE, stderr=subprocess.PIPE) as run:
        while not (tmp_path / "finished").exists():
            assert run.poll() is None, run.communicate()
            time.sleep(0.1)
        found = [contains(ram, (b"evidence-42", key, key.hex().encode()))
                 for ram in memory_of_guests(run.pid)]
        (tmp_path / "searched").touch()
        stdout, stderr = run.communicate()
    assert run.returncode == 0, stderr
    assert sorted(found) == [[False] * 3, [True, False, False]]
    assert (tmp_path / "found").read_text() == ""
    assert "Traffic is encrypted" in stdout and " encrypted\n" in stdout
    report = (tmp_path / "braid-report.json").read_text()
    assert json.loads(report)["devices"][0]["encrypted"] and key.hex() not in report + stderr
    logs = Path(stderr.split("logs in ")[1].splitlines()[0])
    assert len(unseal_capture(key, logs / "node0-nic.pcap")) > 10
