# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""fi_info, lspci and rdma find the NIC, and a wrong FI_BRAID_ setting gives a helpful error."""

import json
import re

import pytest

from harness import build
from harness.machine import printed_counters
from harness.programs import each_case_of, run_case

ONE_MESSAGE = ("transfers", "endpoint_can_send_to_itself")
NO_SETTINGS = {"FI_PROVIDER": None, "FI_BRAID_DEVICE": None}


def domains(result):
    """Returns the domains that `fi_info` listed for Braid."""
    return set(re.findall(r"provider: braid\n.*\n *domain: (.*)", result.check().stdout))


def counter_names():
    """Returns the names of all the NIC's counters, from the header that defines them."""
    return set(re.findall(r"^\tX\((\w+)\)", (build.ROOT / "uapi/braid_admin.h").read_text()
                          .partition("#define BRAID_COUNTERS")[2], re.MULTILINE))


@each_case_of("getinfo")
def test_getinfo(backend, case):
    run_case(case, backend[0])


def test_fi_info_lists_braid_alone_with_nothing_layered_on_it(backend):
    listing = backend[0].run("fi_info", "-p", "braid").check().stdout
    assert set(re.findall(r"provider: (.*)", listing)) == {"braid"}
    assert set(re.findall(r"type: (.*)", listing)) == {"FI_EP_RDM"}


def test_fi_info_explains_every_setting_that_the_manual_has(backend):
    manual = (build.ROOT / "provider/libfabric/fi_braid.7").read_text()
    listing = backend[0].run("fi_info", "-e", "-g", "BRAID").check().stdout
    explained = set(re.findall(r"^# (FI_BRAID_\w+): .*\n# braid: .*Default", listing, re.MULTILINE))
    assert explained == set(re.findall(r"^\.B (FI_BRAID_\w+)$", manual, re.MULTILINE)) != set()


def test_soft_nic_is_offered_only_when_braid_is_asked_for_by_name(hosts):
    host = hosts[0]
    assert not domains(host.run("fi_info", env=NO_SETTINGS))
    (default,) = domains(host.run("fi_info", "-p", "braid", env=NO_SETTINGS))
    assert domains(host.run("fi_info", env={**NO_SETTINGS, "FI_PROVIDER": "braid"})) == {default}
    assert domains(host.run("fi_info", "-p", "braid", "-d", "soft:lo",
                            env=NO_SETTINGS)) == {"soft:lo"}


def test_pci_device_is_offered_by_default_and_no_soft_nic_beside_it(cluster):
    assert domains(cluster[0].run("fi_info", env=NO_SETTINGS)) == {"braid0"}
    assert domains(cluster[0].run("fi_info", "-p", "braid")) == {"braid0"}


def test_stats_setting_prints_every_counter(backend):
    (result,) = run_case(ONE_MESSAGE, backend[0], env={"FI_BRAID_STATS": "1"})
    counters = printed_counters(result.stderr)
    assert counters.keys() >= counter_names() >= {"packets_sent", "packets_resent"}
    assert counters["receives"] > 0


def test_stats_are_printed_when_a_signal_handler_exits(hosts):
    result = hosts[0].run(hosts[0].program("exits"),
                          "signal_handler_may_exit_while_the_provider_runs",
                          env={"FI_BRAID_STATS": "1"}).check()
    assert printed_counters(result.stderr).keys() >= counter_names()


@pytest.mark.parametrize("name, hint", [("FI_BRAID_CACHE_COUNT", "4096"),
                                        ("FI_BRAID_CACHE_SIZE", "256MiB")])
def test_mistyped_cache_bound_is_reported_with_a_hint(hosts, name, hint):
    result = hosts[0].run("fi_info", "-p", "braid", env={name: "lots"})
    assert result.status != 0
    assert f"{name}=lots" in result.stderr and hint in result.stderr


@pytest.mark.parametrize("ports", ["lots", "0-10", "20-10", "1-65536", "10-", "1-2-3"])
def test_mistyped_port_range_is_reported_with_a_hint(hosts, ports):
    result = hosts[0].run("fi_info", "-p", "braid", env={"FI_BRAID_PORTS": ports})
    assert result.status != 0
    assert f'FI_BRAID_PORTS: "{ports}"' in result.stderr and "47000-47199" in result.stderr


@pytest.mark.parametrize("name, value, hint", [
    ("MTU", "1279", "1280"), ("MTU", "jumbo", "1400"), ("ALLOW", "10.0.0.0/8,lan", "10.0.0.0/24"),
    ("PCAP", "1", "./1"), ("TIMEOUT", "10:00", "2min"), ("PATHS", "65", "1 to 64"),
])
def test_mistyped_or_ambiguous_setting_is_reported_with_a_hint(hosts, name, value, hint):
    result = hosts[0].run("fi_info", "-p", "braid", env={f"FI_BRAID_{name}": value})
    assert result.status != 0
    assert f"FI_BRAID_{name}" in result.stderr and hint in result.stderr


@pytest.mark.parametrize("settings", [
    {"TIMEOUT": "5m", "FAULTS": "none", "PORTS": "any", "MTU": "auto", "ALLOW": "any",
     "PCAP": "none", "SWITCH": "none", "CACHE_COUNT": "off", "CACHE_SIZE": "2 Gi", "STATS": "no",
     "PATHS": " 64 "},
    {"TIMEOUT": "30 seconds", "FAULTS": " OFF", "PORTS": "default", "MTU": "Default",
     "PCAP": "0", "CACHE_SIZE": "none", "STATS": "disabled", "PATHS": "All"},
])
def test_natural_spellings_of_settings_are_accepted(backend, settings):
    (result,) = run_case(ONE_MESSAGE, backend[0],
                         env={f"FI_BRAID_{name}": value for name, value in settings.items()})
    assert result.stderr == "" and not (backend[0].directory / settings["PCAP"]).exists()


@pytest.mark.parametrize("name, value", [("MTU", "1400"), ("PATHS", "4"), ("ALLOW", "10.0.0.0/8")])
def test_link_setting_on_pci_names_the_option_of_braid_nic(cluster, name, value):
    result = cluster[0].run("fi_info", "-p", "braid", env={f"FI_BRAID_{name}": value})
    assert result.status != 0 and f"braid-nic --{name.lower()}" in result.stderr


def test_soft_nic_reaches_only_the_allowed_subnets(hosts):
    exchange = ("ping_pong", "marked_runs")
    run_case(exchange, *hosts, env={"FI_BRAID_ALLOW": "10.0.0.0/8, 127.0.0.0/24"})
    with pytest.raises(AssertionError, match="outside the subnets"):
        run_case(exchange, *hosts, env={"FI_BRAID_ALLOW": "127.0.1.0/24"})
    with pytest.raises(AssertionError, match="needs an IPv4 subnet"):
        run_case(exchange, *hosts, env={"FI_BRAID_ALLOW": "::1"})


def test_provider_is_silent_by_default(backend):
    (result,) = run_case(ONE_MESSAGE, backend[0], env={"FI_BRAID_STATS": None})
    assert (result.stdout, result.stderr) == ("", "")


@pytest.mark.parametrize("faults, culprit, hint", [
    ("dorp=1%", "dorp", "drop"),
    ("drop=lots", "lots", "%"),
    ("drop=150%", "150%", "100%"),
    ("drop=1", "1% for one in a hundred", "100% for all"),
])
def test_mistyped_fault_setting_is_reported_with_a_hint(hosts, faults, culprit, hint):
    program, name = ONE_MESSAGE
    result = hosts[0].run(hosts[0].program(program), name, env={"FI_BRAID_FAULTS": faults})
    assert result.status != 0
    (line,) = re.findall(r"^braid: .*FI_BRAID_FAULTS.*", result.stderr, re.MULTILINE)
    assert culprit in line and hint in line


def test_missing_module_is_reported_with_a_hint_and_nothing_falls_back(cluster):
    node = cluster[0]
    node.run("rmmod", "braid").check()
    try:
        result = node.run("fi_info", "-p", "braid")
    finally:
        node.run("modprobe", "braid").check()
    assert result.status != 0 and "provider:" not in result.stdout
    assert len(re.findall(r"^braid: .*modprobe braid", result.stderr, re.MULTILINE)) == 1, result
    assert domains(node.run("fi_info", "-p", "braid")) == {"braid0"}


def test_lspci_shows_the_device_and_its_driver(cluster):
    slot = cluster[0].run("realpath", "/sys/class/infiniband/braid0/device").check().stdout
    listing = cluster[0].run("lspci", "-vv", "-s", slot.strip().rpartition("/")[2]).check().stdout
    for feature in "Kernel driver in use: braid", "MSI-X: Enable+", "Express", "FLReset+":
        assert feature in listing


def rdma(node, *words):
    (entry,) = json.loads(node.run("rdma", "--json", *words).check().stdout)
    assert entry["ifname"] == "braid0"
    return entry


def test_rdma_link_shows_the_port_active(cluster):
    assert rdma(cluster[0], "link")["state"] == "ACTIVE"


def test_rdma_res_counts_a_programs_queues_until_it_dies(cluster):
    node = cluster[0]
    kinds = ("ctx", "pd", "cq", "qp")
    sync_directory = node.directory / "sync"
    sync_directory.mkdir()
    # Rank 0 waits for a rank 1 that never starts, and so keeps its endpoint open.
    rank = node.start(node.program("ping_pong"), "marked_runs", 0, sync_directory)
    while not (sync_directory / "0-name").exists():
        assert not rank.ended(within=0.05), rank.wait()
    during = rdma(node, "-dd", "res")  # Without -dd, the RDMA core hides driver-specific QP types.
    rank.kill()
    after = rdma(node, "-dd", "res")
    assert all(during[kind] > 0 for kind in kinds), during
    assert all(after[kind] == 0 for kind in kinds), after


def test_rdma_statistic_shows_every_counter_and_follows_traffic(cluster):
    before = rdma(cluster[0], "statistic", "show")
    run_case(ONE_MESSAGE, cluster[0])
    after = rdma(cluster[0], "statistic", "show")
    assert after.keys() >= counter_names()
    assert after["receives"] > before["receives"]
