# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""Tests braid-nic without a VM. Python plays both QEMU and the guest's driver."""

import contextlib
import errno
import functools
import os
import random
import re
import select
import signal
import socket
import struct
import subprocess
import time
from pathlib import Path

import pytest

from harness import build, pci_driver as pci, vfio_user as vfio
from harness.pci_driver import BASE, FAILED, MEMORY_SIZE, PAGE, REGS, RESET, RUNNING
from harness.vfio_user import CONFIG_REGION

STATUS_INVALID, STATUS_UNREACHABLE, STATUS_REMOTE_GONE, STATUS_REMOTE_ACCESS = 1, 5, 9, 11
EXPRESS_CAPABILITY, MSIX_CAPABILITY = 0x10, 0x11
EVENT_LAST_WQE_REACHED = 5


class Server:
    """A braid-nic process, which must exit cleanly at the end of the test."""

    def __init__(self, stack, path, options, binary):
        self.path = path
        self._stack = stack
        self._exit_status = 0
        self._log = Path(f"{path}.log")
        with self._log.open("w") as log:
            self.process = subprocess.Popen([binary, "--socket", path, *options], text=True,
                                            stdin=subprocess.PIPE, stdout=subprocess.PIPE,
                                            stderr=log)
        stack.callback(self._end)
        assert select.select([self.process.stdout], [], [], vfio.TIMEOUT)[0]
        self.banner = self.process.stdout.readline()
        assert self.banner, self.log()

    def log(self):
        return self._log.read_text()

    def command(self, line):
        print(line, file=self.process.stdin, flush=True)
        return self.process.stdout.readline().rstrip()

    def connect(self):
        return self._stack.enter_context(contextlib.closing(vfio.Client(self.path)))

    def driver(self):
        return self._stack.enter_context(contextlib.closing(pci.Driver(self.connect())))

    def running_driver(self):
        driver = self.driver()
        driver.share_memory()
        assert driver.start() == RUNNING
        return driver

    def proc(self, name):
        return Path("/proc", str(self.process.pid), name)

    @contextlib.contextmanager
    def stopped(self):
        self.process.send_signal(signal.SIGSTOP)
        os.waitid(os.P_PID, self.process.pid, os.WSTOPPED)
        try:
            yield
        finally:
            self.process.send_signal(signal.SIGCONT)

    def kill(self):
        self._exit_status = -signal.SIGKILL
        self.process.kill()
        self.process.wait()

    def _end(self):
        self.process.terminate()
        try:
            assert self.process.wait(vfio.TIMEOUT) == self._exit_status, self.log()
        finally:
            self.process.kill()
            self.process.communicate()


def program():
    return build.sanitized("bin/braid-nic")


def errno_of(call, *arguments, **keywords):
    with pytest.raises(OSError) as caught:
        call(*arguments, **keywords)
    return caught.value.errno


def capability(client, wanted):
    offset = client.read(CONFIG_REGION, 0x34, 1)
    while client.read(CONFIG_REGION, offset, 1) != wanted:
        offset = client.read(CONFIG_REGION, offset + 1, 1)
        assert offset
    return offset


@pytest.fixture
def serve(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # a socket's path must be short
    with contextlib.ExitStack() as stack:
        yield lambda *options, path="nic", binary=None: Server(stack, path, options,
                                                               binary or program())


@pytest.fixture
def server(serve):
    return serve()


@pytest.fixture
def client(server):
    connected = server.connect()
    connected.negotiate()
    return connected


@pytest.fixture
def driver(server):
    return server.running_driver()


def test_manual_has_every_option_in_the_help():
    options = set(re.findall(r"--\w+", build.run(program(), "--help").check().stdout))
    manual = (build.ROOT / "qemu-device/braid-nic.1").read_text().replace("\\-", "-")
    assert options == set(re.findall(r"--\w+", manual)) and "--socket" in options
    assert re.fullmatch(r"braid-nic [\d.]+\n", build.run(program(), "--version").check().stdout)


@pytest.mark.parametrize("options, culprit, hint", [
    (["--faults", "dorp=1%"], '"dorp"', "drop, dup, corrupt, reorder, delay and seed"),
    (["--faults", "drop=5"], '"5"', "1%"),
    (["--faults", "drop=1"], "1% for one in a hundred", "100% for all"),
    (["--pcap", "yes"], '"yes"', "./yes"),
    (["--faults"], "--faults", "needs a value"),
    (["--listen", "node0"], '"node0"', "10.0.0.1:4791"),
    (["--listen", "192.0.2.77"], "192.0.2.77", "--allow"),
    (["--ports", "9-8"], '"9-8"', "47000-47199"),
    (["--allow", "127.0.0.0/33"], "/33", "0 to 32"),
    (["--allow", "::1"], "127.0.0.1", "IPv4 subnet"),
    (["--allow", "127.0.0.1"] * 65, "subnets", "64"),
    (["--mtu", "1279"], '"1279"', "1280"),
    (["--paths", "0"], '"0"', "1 to 64"),
    (["--sokcet"], "--sokcet", "--help"),
    (["--socket", ""], "--socket", "required"),
    (["extra"], '"extra"', "--help"),
])
def test_bad_option_gives_2_and_its_hint(tmp_path, options, culprit, hint):
    result = build.run(program(), "--socket", "nic", *options, directory=tmp_path, timeout=30)
    assert (result.status, result.stdout) == (2, "")
    assert culprit in result.stderr and hint in result.stderr
    assert not (tmp_path / "nic").exists()


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_signal_gives_0_and_removes_the_socket(server, driver, number):
    server.process.send_signal(number)
    assert server.process.wait(vfio.TIMEOUT) == 0
    assert not os.path.exists(server.path)
    assert server.log() == "" and server.process.stdout.read() == ""


def test_only_a_dead_servers_socket_is_replaced(serve, tmp_path):
    with socket.socket(socket.AF_UNIX) as dead:
        dead.bind("nic")
    live = serve().running_driver()
    Path("file").write_text("precious")
    for path in "nic", "file":
        result = build.run(program(), "--socket", path, directory=tmp_path, timeout=30)
        assert result.status == 1 and "choose another path" in result.stderr
    assert live.state() == RUNNING and Path("file").read_text() == "precious"


def test_handshake_answers_only_what_was_proposed(server):
    agreed = server.connect().negotiate(max_dma_maps=65535, write_multiple=True, migration={})
    assert agreed == {"max_dma_maps": 65535}


def test_nothing_is_served_before_a_good_handshake(server):
    client = server.connect()
    assert errno_of(client.read, REGS, pci.VERSION) == errno.EINVAL
    assert errno_of(client.call, vfio.VERSION, struct.pack("=HH", 1, 0)) == errno.ENOTSUP
    for text in b"{}", b"{\0", b"[" * 4000 + b"\0":
        assert errno_of(client.call, vfio.VERSION, bytes(4) + text) == errno.EINVAL
    client.call(vfio.VERSION, bytes(4))
    assert client.read(REGS, pci.VERSION) == 2


def test_config_space_shows_a_network_controller_with_msix_and_flr(client):
    client.write(CONFIG_REGION, 0, 0)
    assert client.read(CONFIG_REGION, 0) == 0x10f8_1af4
    assert client.read(CONFIG_REGION, 0x0a, 2) == 0x0280
    assert client.read(CONFIG_REGION, capability(client, EXPRESS_CAPABILITY) + 4) & 1 << 28
    msix = client.read(CONFIG_REGION, capability(client, MSIX_CAPABILITY), 12)
    assert struct.unpack("<2xHII", msix.to_bytes(12, "little")) == (1, 0x2000, 0x3000)
    assert [client.irq_count(index) for index in range(5)] == [0, 0, 2, 1, 0]


@pytest.mark.parametrize("bar, size", [(REGS, 0x4000), (pci.DOORBELLS, 256 * PAGE)])
def test_bar_has_its_size_and_cannot_be_mapped(client, bar, size):
    client.write(CONFIG_REGION, 0x10 + 4 * bar, 2**64 - 1, 8)
    assert client.read(CONFIG_REGION, 0x10 + 4 * bar, 8) == 2**64 - size | 0x4
    assert client.region_info(bar) == (vfio.READABLE | vfio.WRITABLE, size)


def test_identify_gives_the_address_that_was_printed(serve):
    server = serve("--listen", "127.0.0.9")
    ip, port = struct.unpack_from("<12x4sH", server.running_driver().execute(pci.IDENTIFY))
    assert ip == bytes([127, 0, 0, 9]) and server.banner.endswith(f" 127.0.0.9:{port}\n")


def test_nics_listen_on_the_lower_half_of_their_range(serve):
    servers = [serve("--listen", "127.0.0.9", "--ports", "61000-61019", path=name) for name in "ab"]
    ports = {int(server.banner.rpartition(":")[2]) for server in servers}
    assert len(ports) == 2 and ports <= set(range(61000, 61010))


def test_default_port_leaves_the_verbs_gid_a_plain_ip_address(serve):
    servers = [serve(path=name) for name in "abcdefgh"]
    assert min(int(server.banner.rpartition(":")[2]) for server in servers) >= 0xc000


def test_plain_words_ask_for_the_defaults(serve):
    driver = serve("--faults", "none", "--ports", "any", "--mtu", "auto", "--pcap", "none",
                   "--allow", "any", "--paths", "all").running_driver()
    assert driver.probe(driver.create_queues()) == 0 and not Path("none").exists()


def test_admin_queue_takes_full_batches_and_wraps(driver):
    for _ in range(3):
        batch = range(driver.posted, driver.posted + pci.ADMIN_DEPTH)
        for count in batch:
            driver.post(99 if count % 3 else pci.IDENTIFY)
        assert not any(driver.response(count) for count in batch)
        driver.ring()
        assert [driver.response(count)[0] for count in batch] == [
            STATUS_INVALID if count % 3 else 0 for count in batch]


def test_doorbell_sends_to_another_nic_and_interrupts(serve):
    near = serve("--faults", "drop=30%,seed=1", path="near").running_driver()
    far = serve(path="far").running_driver()
    near.create_queues(doorbell_page=7)
    assert near.probe(far.create_queues()) == 0
    assert near.counters()["packets_sent"] > 0 and far.counters()["packets_received"] > 0


def test_stopping_lingers_until_the_last_ack_is_delivered(serve):
    slow = serve("--faults", "delay=400ms", path="slow")
    sender, target = serve().running_driver(), slow.running_driver()
    sender.create_queues()
    sender.start_probe(target.create_queues())
    while not target.counters()["packets_received"]:
        pass
    slow.process.terminate()
    assert sender.finish_probe() == 0


def test_guest_cannot_send_outside_the_subnets(serve):
    near = serve("--allow", "127.0.0.0/24", path="near").running_driver()
    far = serve("--listen", "127.0.1.1", path="far").running_driver()
    near.create_queues()
    assert near.probe(far.create_queues()) == STATUS_UNREACHABLE
    assert near.counters()["packets_sent"] == 0


def test_peer_outside_the_subnets_is_neither_heard_nor_answered(serve):
    near = serve("--allow", "127.0.0.0/24", path="near").running_driver()
    far = serve("--listen", "127.0.1.1", path="far").running_driver()
    far.create_queues()
    far.start_probe(near.create_queues())
    while far.counters()["packets_sent"] < 3:
        pass
    assert near.counters()["packets_received"] == near.counters()["packets_sent"] == 0


@contextlib.contextmanager
def udp_service(port=0):
    with socket.socket(type=socket.SOCK_DGRAM) as service:
        service.bind(("127.0.0.1", port))
        service.settimeout(vfio.TIMEOUT)
        yield service


def port_of(address):
    return struct.unpack_from("<16xH", address)[0]


def at_port_of(service, address):
    return address[:16] + struct.pack("<H", service.getsockname()[1]) + address[18:]


def has_packet(service):
    return bool(select.select([service], [], [], 0)[0])


@pytest.mark.parametrize("options", [[], ["--allow", "any"], ["--allow", "64.0.0.0/2"]])
def test_hosts_other_services_are_closed_ports_to_the_guest(serve, options):
    driver = serve(*options).running_driver()
    with udp_service() as service:
        assert driver.probe(at_port_of(service, driver.create_queues())) == STATUS_REMOTE_GONE
        assert not has_packet(service)


@pytest.mark.parametrize("options, is_open", [
    ([], False), (["--allow", "127.0.0.0/8"], True), (["--allow", "127.0.0.1"], True)])
def test_reply_port_of_another_service_is_answered_only_if_allowed(serve, options, is_open):
    """A real packet is delayed until another service has bound the port that it names for ACKs."""
    target = serve(*options, path="target").running_driver()
    address, former = target.create_queues(), serve("--allow", "127.0.0.1", path="former")
    sender = former.running_driver()
    reply_port = port_of(sender.create_queues())
    with udp_service() as relay:
        sender.start_probe(at_port_of(relay, address))
        packet = relay.recv(2**16)
        former.kill()
        with udp_service(reply_port) as service:
            relay.sendto(packet, ("127.0.0.1", port_of(address)))
            while not target.counters()["packets_sent"]:
                pass
            target.counters()  # after one more round trip, the link has been flushed
            assert bool(service.recv(2**16)) if is_open else not has_packet(service)


@pytest.mark.parametrize("options", [[], ["--allow", "127.0.0.0/8"]], ids=["guard", "icmp"])
def test_killed_peer_is_reported_as_gone(serve, options):
    near = serve(*options, binary=build.installed() / "bin/braid-nic").running_driver()
    far = serve(path="far")
    address = far.running_driver().create_queues()
    near.create_queues()
    with far.stopped():
        near.start_probe(address)
        while not near.counters()["packets_sent"]:
            pass
        far.kill()
    assert near.finish_probe() == STATUS_REMOTE_GONE


def test_cut_link_hides_a_closed_port_until_it_is_restored(serve):
    server = serve("--commands")
    driver = server.running_driver()
    assert server.command("link-down") == "ok"
    with udp_service() as service:
        driver.start_probe(at_port_of(service, driver.create_queues()))
        while driver.counters()["packets_sent"] < 3:
            time.sleep(0.01)
        assert not select.select([driver.vectors[pci.COMPLETION_VECTOR]], [], [], 0)[0]
        assert server.command("link-up") == "ok"
        assert driver.finish_probe() == STATUS_REMOTE_GONE


@pytest.mark.parametrize("size, flags, status", [
    (PAGE, vfio.READABLE | vfio.WRITABLE, 0),
    (PAGE, vfio.READABLE, STATUS_REMOTE_ACCESS),
    (4, vfio.READABLE | vfio.WRITABLE, STATUS_REMOTE_ACCESS),
    (0, 0, STATUS_REMOTE_ACCESS),
], ids=["mapped", "read-only", "overhanging", "unmapped"])
def test_page_table_reaches_only_what_is_mapped(server, size, flags, status):
    """braid-nic maps the guest's whole file, so only its own checks protect the page."""
    driver, last = server.driver(), MEMORY_SIZE - PAGE
    driver.client.map(BASE, last, driver.file)
    if size:
        driver.client.map(BASE + last, size, driver.file, last, flags=flags)
    assert driver.start() == RUNNING
    address = driver.create_queues()
    assert driver.write(address, driver.create_mr(BASE + last), b"trespass") == status
    assert driver.memory[last:last + 8] == (bytes(8) if status else b"trespass")


@pytest.mark.parametrize("reset", [
    lambda client: client.write(REGS, pci.CONTROL, pci.DO_RESET),
    lambda client: client.write(CONFIG_REGION, capability(client, EXPRESS_CAPABILITY) + 8,
                                0x8000, 2),
    lambda client: client.call(vfio.DEVICE_RESET),
], ids=["register", "flr", "vfio"])
def test_reset_destroys_everything_and_allows_a_new_start(driver, reset):
    driver.create_queues()
    assert driver.counters()["live_qps"] == 1
    reset(driver.client)
    driver.post(pci.IDENTIFY)
    driver.client.write(REGS, pci.ADMIN_DOORBELL, driver.posted)
    assert driver.state() == RESET and driver.response(driver.posted - 1) is None
    assert driver.start() == RUNNING
    assert driver.counters()["live_qps"] == driver.counters()["live_cqs"] == 0


@pytest.mark.parametrize("misuse, cause", [
    (lambda driver: driver.start(BASE + 8), "not page aligned"),
    (lambda driver: driver.start(BASE + MEMORY_SIZE - PAGE), "not in DMA-mapped"),
    (lambda driver: driver.start(2**64 - PAGE), "not in DMA-mapped"),
    (lambda driver: driver.start(command=0x2), "bus mastering"),
    (lambda driver: (driver.start(), driver.start()), "twice"),
    (lambda driver: (driver.start(), driver.client.write(REGS, pci.ADMIN_DOORBELL, 65)),
     "more admin commands"),
], ids=["unaligned", "overhanging", "unmapped", "no master", "twice", "overrun"])
def test_misused_admin_queue_fails_the_device_until_a_reset(server, misuse, cause):
    driver = server.driver()
    driver.share_memory()
    misuse(driver)
    assert driver.state() == FAILED and cause in server.log()
    driver.await_interrupt(pci.ADMIN_VECTOR)
    driver.client.write(REGS, pci.ADMIN_DOORBELL, 0)
    driver.await_interrupt(pci.ADMIN_VECTOR)
    driver.client.write(REGS, pci.CONTROL, pci.DO_RESET)
    assert driver.start() == RUNNING
    driver.execute(pci.IDENTIFY)


def test_unshared_memory_is_named_with_its_hint_once_it_matters(server):
    driver = server.driver()
    driver.client.map(BASE, MEMORY_SIZE)
    assert server.log() == "", "QEMU also maps ROMs without a file, which is no error"
    assert driver.start() == FAILED
    assert re.search("not shared.*memory-backend-memfd.*share=on", server.log())


def test_real_qemu_without_shared_memory_gets_the_hint(server, guest_root, tmp_path):
    # QEMU's qtest protocol plays the driver: assign BAR 0, enable DMA, and start the NIC.
    steps = ["outl 0xcf8 0x80000810", "outl 0xcfc 0xe0000000", "outl 0xcf8 0x80000804",
             "outw 0xcfc 6", "writel 0xe0000010 0x100000", "writel 0xe0000008 2",
             "readl 0xe0000004"]
    nic = '{"driver": "vfio-user-pci", "addr": "1", "socket": {"type": "unix", "path": "nic"}}'
    script = f"""
        mkfifo /tmp/answers
        printf '%s\\n' "$@" | qemu-system-x86_64 -M q35 -nodefaults -display none -S \
            -qtest stdio -qtest-log none -device '{nic}' > /tmp/answers &
        head -n {len(steps)} /tmp/answers"""
    result = build.run(build.BRAID_CLUSTER, "exec", "--", "sh", "-c", script, "sh", *steps,
                       directory=tmp_path)
    assert int(result.check().stdout.split()[-1], 16) == FAILED
    assert "memory-backend-memfd" in server.log() and "share=on" in server.log()


def test_privately_mapped_memory_is_named_with_its_hint(server, driver):
    driver.client.write(REGS, pci.ADMIN_DOORBELL, 1)  # braid-nic sees a blank command
    assert driver.state() == FAILED
    assert re.search("not shared.*memory-backend-memfd.*share=on", server.log())


def test_memory_is_untouched_once_unmapped_or_read_only(driver):
    driver.execute(pci.IDENTIFY)
    driver.client.unmap(BASE, MEMORY_SIZE)
    driver.client.map(BASE, MEMORY_SIZE, driver.file, flags=vfio.READABLE)
    driver.post(pci.IDENTIFY)
    driver.ring()
    assert driver.state() == FAILED and driver.response(1) is None


def test_bad_maps_are_refused_and_change_nothing(driver):
    client, file = driver.client, driver.file
    assert errno_of(client.map, BASE + PAGE, PAGE, file) == errno.EEXIST
    assert errno_of(client.map, 0, 0, file) == errno.EINVAL
    assert errno_of(client.map, 2**64 - PAGE, 2 * PAGE, file) == errno.EINVAL
    assert errno_of(client.map, 0, 2 * PAGE, file, MEMORY_SIZE - PAGE) == errno.EINVAL
    assert errno_of(client.map, 0, PAGE, file, 1) == errno.EINVAL
    assert errno_of(client.map, 0, PAGE, driver.vectors[0]) == errno.EINVAL
    assert errno_of(client.unmap, BASE, PAGE) == errno.EINVAL
    driver.execute(pci.IDENTIFY)


def test_iommu_page_maps_may_exceed_max_map_count(server):
    driver = server.driver()
    for page in range(70000):
        request = struct.pack("=IIQQQ", 32, 3, page * PAGE % MEMORY_SIZE, page * PAGE, PAGE)
        socket.send_fds(driver.client.socket, [vfio.message(vfio.DMA_MAP, request, vfio.NO_REPLY)],
                        [driver.file])
        if page % 100 == 0:
            driver.state()  # wait, since descriptors in flight count against RLIMIT_NOFILE
    assert driver.start(area=1090 * MEMORY_SIZE) == RUNNING
    driver.execute(pci.IDENTIFY)
    assert server.log() == "" and server.proc("maps").read_text().count("memfd:guest") == 1
    driver.client.unmap(0, 2**40)
    assert "memfd:guest" not in server.proc("maps").read_text()


def test_shrinking_memory_closes_only_the_connection(server, driver):
    os.ftruncate(driver.file, 0)
    driver.client.write(REGS, pci.ADMIN_DOORBELL, 1, posted=True)
    assert driver.client.socket.recv(1) == b"" and "shrunk" in server.log()
    server.running_driver().execute(pci.IDENTIFY)


def test_bad_requests_get_an_error_and_change_nothing(driver):
    client = driver.client
    assert errno_of(client.call, 999) == errno.ENOTSUP
    assert errno_of(client.call, vfio.DMA_MAP, bytes(8)) == errno.EINVAL
    assert errno_of(client.negotiate) == errno.EINVAL
    assert errno_of(client.region_info, 9) == errno.EINVAL
    assert errno_of(client.set_irqs, vfio.MSIX_IRQ, 1, 2, driver.vectors) == errno.EINVAL
    assert errno_of(client.set_irqs, vfio.MSIX_IRQ, 0, 2, driver.vectors[:1]) == errno.EINVAL
    assert errno_of(client.call, vfio.REGION_WRITE, vfio.ACCESS.pack(8, REGS, 4)) == errno.EINVAL
    for access in (REGS, 0x4000), (REGS, 2**64 - 2), (1, 0), (REGS, 0, 8192), (CONFIG_REGION, 4094):
        assert errno_of(client.read, *access) == errno.EINVAL
    client.write(REGS, pci.CONTROL, pci.DO_RESET, size=1)
    driver.execute(pci.IDENTIFY)


@pytest.mark.parametrize("size, flags, fds", [(15, 0, 0), (2**31, 0, 0), (16, vfio.REPLY, 0),
                                              (16, 0, 9)])
def test_broken_framing_closes_only_the_connection(server, client, size, flags, fds):
    header = vfio.HEADER.pack(0, vfio.DEVICE_RESET, size, flags, 0)
    with open(os.devnull) as file:
        socket.send_fds(client.socket, [header], [file.fileno()] * fds)
    with pytest.raises(EOFError):
        client.reply(vfio.DEVICE_RESET)
    assert "malformed" in server.log()
    server.running_driver().execute(pci.IDENTIFY)


def test_random_requests_leave_it_serving_and_its_log_short(server, driver):
    rng = random.Random(1)
    words = [0, 0, 0, 0, 1, 2, 3, 4, 7, 8, 0x18, 0x24, 32, PAGE, 2**31, 2**32 - PAGE, 2**32 - 1]
    for _ in range(5000):
        payload = b"".join(struct.pack("=I", rng.choice(words)) for _ in range(rng.randrange(10)))
        with contextlib.suppress(OSError):
            driver.client.call(rng.randrange(15), payload, [driver.file] * rng.randrange(3))
    driver.client.close()
    server.running_driver().execute(pci.IDENTIFY)
    assert 0 < len(server.log().splitlines()) < 100


def test_request_may_be_fragmented_and_replies_may_queue(client):
    request = vfio.message(vfio.REGION_READ, vfio.ACCESS.pack(0, CONFIG_REGION, PAGE))
    for byte in request:
        client.socket.send(bytes([byte]))
    first = client.reply(vfio.REGION_READ)
    client.socket.sendall(request * 1000)
    assert all(client.reply(vfio.REGION_READ) == first for _ in range(1000))


def test_next_client_sees_no_state_of_the_previous_one(server):
    descriptors = set()
    for _ in range(5):
        driver = server.running_driver()
        assert driver.counters()["live_qps"] == 0
        driver.create_queues()
        descriptors.add(len(os.listdir(server.proc("fd"))))
        driver.client.close()
    assert len(descriptors) == 1 and server.driver().state() == RESET
    assert "memfd:guest" not in server.proc("maps").read_text() and server.log() == ""


def test_killed_server_hangs_up_without_a_reset(server, driver):
    """Closing a socket with unread bytes gives the peer ECONNRESET, on which QEMU aborts."""
    with server.stopped():
        driver.client.write(REGS, pci.ADMIN_DOORBELL, 0, posted=True)
        server.kill()
    assert driver.client.socket.recv(1) == b""


def test_guest_memory_tells_a_killed_server_from_a_stopped_one(server, driver):
    server.process.send_signal(signal.SIGSTOP)
    os.waitid(os.P_PID, server.process.pid, os.WSTOPPED)
    assert driver.sees_it_running()
    server.kill()
    assert not driver.sees_it_running()


def test_guest_memory_shows_that_the_server_has_exited(server, driver):
    server.process.terminate()
    server.process.wait(vfio.TIMEOUT)
    assert not driver.sees_it_running()


def test_killed_server_leaves_the_memory_of_a_device_that_was_reset_alone(server, driver):
    running = driver.memory[:]
    driver.client.write(REGS, pci.CONTROL, pci.DO_RESET)
    assert not driver.sees_it_running()
    driver.memory[:] = running
    server.kill()
    assert driver.memory[:] == running


@pytest.mark.parametrize("cut, restore, receives", [
    ("link-down", " Link-Up ", False), ("drop=100%", "none", True), ("drop=100%", "dup=1%", True),
])
def test_command_cuts_the_link_until_the_next(serve, cut, restore, receives):
    server = serve("--commands", path="far")
    near, far = serve(path="near").running_driver(), server.running_driver()
    near.create_queues()
    assert server.command(cut) == "ok"
    assert server.command("dorp=1%").startswith('error: unknown fault "dorp"')
    near.start_probe(far.create_queues())
    while near.counters()["packets_sent"] < 3:
        time.sleep(0.01)
    while receives and not far.counters()["packets_received"]:
        time.sleep(0.01)
    assert receives or far.counters()["packets_received"] == 0
    assert near.counters()["packets_received"] == 0
    assert server.command(restore) == "ok"
    assert near.finish_probe() == 0


def test_unplugged_device_is_an_empty_slot_until_it_is_plugged_in(serve):
    server = serve("--commands")
    driver = server.running_driver()
    driver.create_queues()
    assert server.command("unplug") == "ok"
    driver.client.call(vfio.DEVICE_RESET)
    assert driver.start() == driver.client.read(CONFIG_REGION, 0) == 2**32 - 1
    assert server.command("plug") == "ok"
    assert (driver.state(), driver.start()) == (RESET, RUNNING)
    assert driver.counters()["live_qps"] == 0


def test_second_client_is_refused(server, driver):
    with pytest.raises(EOFError):
        server.connect().negotiate()
    assert "second client" in server.log()
    driver.execute(pci.IDENTIFY)


@functools.cache
def confined():
    """Builds confined.c without sanitizers, so that it has the filter that ships."""
    directory = build.OUTPUT / "plain"
    path = directory / "tests/programs/confined"
    build.make(f"O={directory}", "CFLAGS=-O2 -g -Werror", path).check()
    return path


def seccomp_filters(status):
    return int(re.search(r"Seccomp_filters:\s*(\d+)", status.read_text())[1])


def test_seccomp_filter_is_on_unless_declined(serve):
    inherited = seccomp_filters(Path("/proc/self/status"))
    assert seccomp_filters(serve().proc("status")) == inherited + 1
    assert seccomp_filters(serve("--no-seccomp", path="open").proc("status")) == inherited


@pytest.mark.parametrize("call", [
    "open", "exec", "clone", "listen", "tcp-socket", "unix-socket", "map-code", "make-code",
    "signal-another", "set-owner", "set-limit"])
def test_seccomp_filter_stops_and_names_a_call(call):
    result = build.run(confined(), call, timeout=30)
    assert result.status == -signal.SIGSYS
    assert re.fullmatch(r"trying (\d+)\nbraid-nic: .* forbids system call \1 .*\n", result.stderr)


@pytest.mark.parametrize("action, status", [("path", 0), ("abort", -signal.SIGABRT)])
def test_seccomp_filter_allows(action, status):
    assert build.run(confined(), action, timeout=30).status == status


def test_seccomp_filter_allows_every_call_of_the_shipped_build(serve):
    """The other tests use sanitized builds, whose filter allows more system calls."""
    server = serve("--faults", "dup=50%,delay=1ms", binary=build.installed() / "bin/braid-nic")
    for guest in range(2):
        driver, peer = server.running_driver(), serve(path=f"peer{guest}").running_driver()
        driver.create_queues()
        assert driver.probe(peer.create_queues()) == 0
        test_second_client_is_refused(server, driver)
        # A running server could find the memory gone, and hang up, before the write is sent.
        with server.stopped():
            os.ftruncate(driver.file, 0)
            driver.client.write(REGS, pci.ADMIN_DOORBELL, driver.posted + 1, posted=True)
        assert driver.client.socket.recv(1) == b""


def test_idle_device_sleeps(server, driver):
    """Load can delay the sleep, but cannot make a polling process look asleep."""
    def state_and_wake_ups():
        return re.findall(r"(?:State|ctxt_switches):\s*(\w+)", server.proc("status").read_text())

    assert driver.probe(driver.create_queues()) == 0
    deadline, before = time.monotonic() + vfio.TIMEOUT, None
    while (now := state_and_wake_ups()) != before or now[0] != "S":
        assert time.monotonic() < deadline, "it never slept for half a second"
        before = now
        time.sleep(0.5)


def test_driver_that_enables_a_feature_that_is_not_offered_is_refused(server):
    driver = server.driver()
    driver.share_memory()
    assert driver.client.read(REGS, pci.FEATURES_OFFERED) & 0x8000 == 0
    driver.client.write(REGS, pci.FEATURES_ENABLED, 0x8000)
    assert driver.start() == FAILED
    assert "unknown features 0x8000 (upgrade braid-nic)" in server.log()


def test_event_is_flagged_in_the_admin_area_and_interrupts(server):
    driver = server.driver()
    driver.share_memory()
    driver.client.write(REGS, pci.FEATURES_ENABLED, pci.FEATURE_VERBS)
    assert driver.start() == RUNNING
    qp = driver.fail_qp_on_srq()
    driver.await_interrupt(pci.COMPLETION_VECTOR)
    assert [at for at in range(pci.ASYNC_PENDING, pci.CQ) if driver.memory[at]] == [
        pci.ASYNC_PENDING, pci.QP_EVENTS + 8 * qp + EVENT_LAST_WQE_REACHED]


def test_no_event_is_written_past_the_admin_area_of_a_driver_without_verbs(driver):
    driver.fail_qp_on_srq()
    assert not any(driver.memory[pci.ASYNC_PENDING:pci.CQ])


@pytest.mark.parametrize("features, state", [(0, RUNNING), (pci.FEATURE_VERBS, FAILED)])
def test_only_verbs_need_the_longer_admin_area(server, features, state):
    driver = server.driver()
    driver.client.map(BASE, 11 * PAGE, driver.file)
    driver.client.write(REGS, pci.FEATURES_ENABLED, features)
    assert driver.start() == state
