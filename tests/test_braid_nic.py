# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""braid-nic with no VM: Python plays QEMU and the guest's driver."""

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

STATUS_INVALID, STATUS_UNREACHABLE, STATUS_REMOTE_ACCESS = 1, 5, 11
EXPRESS_CAPABILITY, MSIX_CAPABILITY = 0x10, 0x11


class Server:
    """A braid-nic, which must end cleanly when the test does."""

    def __init__(self, stack, path, options, binary):
        self.path = path
        self._stack = stack
        self._ending = 0
        self._log = Path(f"{path}.log")
        with self._log.open("w") as log:
            self.process = subprocess.Popen([binary, "--socket", path, *options], text=True,
                                            stdin=subprocess.PIPE, stdout=subprocess.PIPE,
                                            stderr=log)
        stack.callback(self._end)
        assert select.select([self.process.stdout], [], [], vfio.PATIENCE)[0]
        self.greeting = self.process.stdout.readline()
        assert self.greeting, self.log()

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

    def kill(self):
        self._ending = -signal.SIGKILL
        self.process.kill()
        self.process.wait()

    def _end(self):
        self.process.terminate()
        try:
            assert self.process.wait(vfio.PATIENCE) == self._ending, self.log()
        finally:
            self.process.kill()
            self.process.communicate()


def program():
    return build.sanitized("bin/braid-nic")


def refusal(call, *arguments, **keywords):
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


@pytest.mark.parametrize("options, culprit, cure", [
    (["--faults", "dorp=1%"], '"dorp"', "drop, dup, corrupt, reorder, delay and seed"),
    (["--faults", "drop=5"], '"5"', "1%"),
    (["--faults"], "--faults", "needs a value"),
    (["--listen", "node0"], '"node0"', "10.0.0.1:4791"),
    (["--listen", "192.0.2.77"], "192.0.2.77", "--allow"),
    (["--ports", "9-8"], '"9-8"', "47000-47199"),
    (["--allow", "127.0.0.0/33"], "/33", "0 to 32"),
    (["--allow", "::1"], "127.0.0.1", "IPv4 subnet"),
    (["--allow", "127.0.0.1"] * 65, "--allow", "64"),
    (["--sokcet"], "--sokcet", "--help"),
    (["--socket", ""], "--socket", "required"),
    (["extra"], '"extra"', "--help"),
])
def test_bad_option_gives_2_and_its_cure(tmp_path, options, culprit, cure):
    result = build.run(program(), "--socket", "nic", *options, folder=tmp_path, timeout=30)
    assert (result.status, result.stdout) == (2, "")
    assert culprit in result.stderr and cure in result.stderr
    assert not (tmp_path / "nic").exists()


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_signal_gives_0_and_removes_the_socket(server, driver, number):
    server.process.send_signal(number)
    assert server.process.wait(vfio.PATIENCE) == 0
    assert not os.path.exists(server.path)
    assert server.log() == "" and server.process.stdout.read() == ""


def test_only_a_dead_servers_socket_is_replaced(serve, tmp_path):
    with socket.socket(socket.AF_UNIX) as dead:
        dead.bind("nic")
    live = serve().running_driver()
    Path("file").write_text("precious")
    for path in "nic", "file":
        result = build.run(program(), "--socket", path, folder=tmp_path, timeout=30)
        assert result.status == 1 and "choose another path" in result.stderr
    assert live.state() == RUNNING and Path("file").read_text() == "precious"


def test_handshake_answers_only_what_was_proposed(server):
    agreed = server.connect().negotiate(max_dma_maps=65535, write_multiple=True, migration={})
    assert agreed == {"max_dma_maps": 65535}


def test_nothing_is_served_before_a_good_handshake(server):
    client = server.connect()
    assert refusal(client.read, REGS, pci.VERSION) == errno.EINVAL
    assert refusal(client.call, vfio.VERSION, struct.pack("=HH", 1, 0)) == errno.ENOTSUP
    for text in b"{}", b"{\0", b"[" * 4000 + b"\0":
        assert refusal(client.call, vfio.VERSION, bytes(4) + text) == errno.EINVAL
    client.call(vfio.VERSION, bytes(4))
    assert client.read(REGS, pci.VERSION) == 1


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
    assert ip == bytes([127, 0, 0, 9]) and server.greeting.endswith(f" 127.0.0.9:{port}\n")


def test_nics_listen_on_the_lower_half_of_their_range(serve):
    servers = [serve("--listen", "127.0.0.9", "--ports", "61000-61019", path=name) for name in "ab"]
    ports = {int(server.greeting.rpartition(":")[2]) for server in servers}
    assert len(ports) == 2 and ports <= set(range(61000, 61010))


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


def test_stopping_waits_for_its_last_acknowledgement_to_be_seen(serve):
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


@pytest.mark.parametrize("size, flags, status", [
    (PAGE, vfio.READABLE | vfio.WRITABLE, 0),
    (PAGE, vfio.READABLE, STATUS_REMOTE_ACCESS),
    (4, vfio.READABLE | vfio.WRITABLE, STATUS_REMOTE_ACCESS),
    (0, 0, STATUS_REMOTE_ACCESS),
], ids=["mapped", "read-only", "overhanging", "unmapped"])
def test_page_table_reaches_only_what_is_mapped(server, size, flags, status):
    """The page is in the guest's file either way, and so in braid-nic's address space."""
    driver, last = server.driver(), MEMORY_SIZE - PAGE
    driver.client.map(BASE, last, driver.file)
    if size:
        driver.client.map(BASE + last, size, driver.file, last, flags=flags)
    assert driver.start() == RUNNING
    address = driver.create_queues()
    assert driver.write(address, driver.create_region(BASE + last), b"trespass") == status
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
    (lambda driver: driver.start(BASE + MEMORY_SIZE - PAGE), "not in memory"),
    (lambda driver: driver.start(2**64 - PAGE), "not in memory"),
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


def test_unshared_memory_is_named_with_its_cure_once_it_matters(server):
    driver = server.driver()
    driver.client.map(BASE, MEMORY_SIZE)
    assert server.log() == "", "ROMs come this way too"
    assert driver.start() == FAILED
    assert re.search("not shared.*memory-backend-memfd.*share=on", server.log())


def test_real_qemu_without_shared_memory_is_told_the_cure(server, guest_root, tmp_path):
    # QEMU's test protocol plays the driver: place BAR 0, allow DMA, and start the NIC.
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
                       folder=tmp_path)
    assert int(result.check().stdout.split()[-1], 16) == FAILED
    assert "memory-backend-memfd" in server.log() and "share=on" in server.log()


def test_privately_mapped_memory_is_named_with_its_cure(server, driver):
    driver.client.write(REGS, pci.ADMIN_DOORBELL, 1)  # for a command that only the guest can see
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
    assert refusal(client.map, BASE + PAGE, PAGE, file) == errno.EEXIST
    assert refusal(client.map, 0, 0, file) == errno.EINVAL
    assert refusal(client.map, 2**64 - PAGE, 2 * PAGE, file) == errno.EINVAL
    assert refusal(client.map, 0, 2 * PAGE, file, MEMORY_SIZE - PAGE) == errno.EINVAL
    assert refusal(client.map, 0, PAGE, file, 1) == errno.EINVAL
    assert refusal(client.map, 0, PAGE, driver.vectors[0]) == errno.EINVAL
    assert refusal(client.unmap, BASE, PAGE) == errno.EINVAL
    driver.execute(pci.IDENTIFY)


def test_an_iommus_page_maps_outnumber_a_processs_mappings(server):
    driver = server.driver()
    for page in range(70000):
        request = struct.pack("=IIQQQ", 32, 3, page * PAGE % MEMORY_SIZE, page * PAGE, PAGE)
        socket.send_fds(driver.client.socket, [vfio.message(vfio.DMA_MAP, request, vfio.NO_REPLY)],
                        [driver.file])
        if page % 100 == 0:
            driver.state()  # descriptors in flight count against our limit
    assert driver.start(area=1090 * MEMORY_SIZE) == RUNNING
    driver.execute(pci.IDENTIFY)
    assert server.log() == "" and server.proc("maps").read_text().count("memfd:guest") == 1
    driver.client.unmap(0, 2**40)
    assert "memfd:guest" not in server.proc("maps").read_text()


def test_memory_that_shrinks_costs_only_the_connection(server, driver):
    os.ftruncate(driver.file, 0)
    driver.client.write(REGS, pci.ADMIN_DOORBELL, 1, posted=True)
    assert driver.client.socket.recv(1) == b"" and "shrunk" in server.log()
    server.running_driver().execute(pci.IDENTIFY)


def test_bad_requests_get_an_error_and_change_nothing(driver):
    client = driver.client
    assert refusal(client.call, 999) == errno.ENOTSUP
    assert refusal(client.call, vfio.DMA_MAP, bytes(8)) == errno.EINVAL
    assert refusal(client.negotiate) == errno.EINVAL
    assert refusal(client.region_info, 9) == errno.EINVAL
    assert refusal(client.set_irqs, vfio.MSIX_IRQ, 1, 2, driver.vectors) == errno.EINVAL
    assert refusal(client.set_irqs, vfio.MSIX_IRQ, 0, 2, driver.vectors[:1]) == errno.EINVAL
    assert refusal(client.call, vfio.REGION_WRITE, vfio.ACCESS.pack(8, REGS, 4)) == errno.EINVAL
    for access in (REGS, 0x4000), (REGS, 2**64 - 2), (1, 0), (REGS, 0, 8192), (CONFIG_REGION, 4094):
        assert refusal(client.read, *access) == errno.EINVAL
    client.write(REGS, pci.CONTROL, pci.DO_RESET, size=1)
    driver.execute(pci.IDENTIFY)


@pytest.mark.parametrize("size, flags, fds", [(15, 0, 0), (2**31, 0, 0), (16, vfio.REPLY, 0),
                                              (16, 0, 9)])
def test_broken_framing_costs_only_the_connection(server, client, size, flags, fds):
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


def test_request_may_come_in_pieces_and_replies_may_pile_up(client):
    request = vfio.message(vfio.REGION_READ, vfio.ACCESS.pack(0, CONFIG_REGION, PAGE))
    for byte in request:
        client.socket.send(bytes([byte]))
    first = client.reply(vfio.REGION_READ)
    client.socket.sendall(request * 1000)
    assert all(client.reply(vfio.REGION_READ) == first for _ in range(1000))


def test_next_client_finds_nothing_of_the_last(server):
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
    """QEMU aborts on a reset, which is what closing a socket with unread bytes gives."""
    server.process.send_signal(signal.SIGSTOP)
    os.waitid(os.P_PID, server.process.pid, os.WSTOPPED)
    driver.client.write(REGS, pci.ADMIN_DOORBELL, 0, posted=True)
    server.kill()
    assert driver.client.socket.recv(1) == b""


@pytest.mark.parametrize("cut, mend, receives", [
    ("link-down", " Link-Up ", False), ("drop=100%", "none", True), ("drop=100%", "dup=1%", True),
])
def test_command_cuts_the_link_until_the_next(serve, cut, mend, receives):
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
    assert server.command(mend) == "ok"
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


def test_second_client_is_turned_away(server, driver):
    with pytest.raises(EOFError):
        server.connect().negotiate()
    assert "second client" in server.log()
    driver.execute(pci.IDENTIFY)


@functools.cache
def confined():
    """Not sanitized, so that it has the filter that ships."""
    folder = build.OUTPUT / "plain"
    path = folder / "tests/programs/confined"
    build.make(f"O={folder}", "CFLAGS=-O2 -g -Werror", path).check()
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


@pytest.mark.parametrize("deed, status", [("path", 0), ("abort", -signal.SIGABRT)])
def test_seccomp_filter_allows(deed, status):
    assert build.run(confined(), deed, timeout=30).status == status


def test_seccomp_filter_lets_the_shipped_build_lead_a_whole_life(serve):
    """Sanitized builds are allowed more, so the other tests could miss a call."""
    server = serve("--faults", "dup=50%,delay=1ms", binary=build.installed() / "bin/braid-nic")
    for life in range(2):
        driver, peer = server.running_driver(), serve(path=f"peer{life}").running_driver()
        driver.create_queues()
        assert driver.probe(peer.create_queues()) == 0
        test_second_client_is_turned_away(server, driver)
        os.ftruncate(driver.file, 0)
        driver.client.write(REGS, pci.ADMIN_DOORBELL, driver.posted + 1, posted=True)
        assert driver.client.socket.recv(1) == b""


def test_idle_device_sleeps(server, driver):
    def ticks():
        return sum(map(int, server.proc("stat").read_text().split()[13:15]))

    assert driver.probe(driver.create_queues()) == 0
    before = ticks()
    time.sleep(1)
    assert ticks() - before <= 2
