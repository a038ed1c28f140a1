# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""braid-sim as a command. simulator_test.c tests its switch model and its delivery checks."""

import json
import math
import re
from xml.etree import ElementTree

import pytest

from harness import build

SVG = "{http://www.w3.org/2000/svg}"
BYTES_PER_US = 12500
BDP = 14.05 * BYTES_PER_US
FULL_PACKET = 4150
# The headers of a write's packet: Ethernet, IP and UDP, then Braid's headers and CRCs.
HEADERS = 46 + 64
PAYLOAD = (FULL_PACKET - HEADERS) // 128 * 128


def run(command, *more):
    return build.run(build.sanitized("bin/braid-sim"), *command.split(), *more, timeout=60)


def simulate(command, *more):
    return json.loads(run(command, *more, "--json").check().stdout)


def wire_time(size):
    return (size + HEADERS * math.ceil(size / PAYLOAD)) / BYTES_PER_US


def busy_time(result):
    """The ideal, less its round trip."""
    return pytest.approx(result["ideal_us"] - result["round_trip_us"], abs=0.002)


def test_manual_has_every_option_and_figure():
    page = build.ROOT / "tools/braid-sim/braid-sim.1"
    assert build.run("groff", "-man", "-ww", "-z", page).check().stderr == ""
    manual = page.read_text().replace("\\-", "-")
    options = set(re.findall(r"--\w[\w-]*", run("--help").check().stdout))
    assert options == set(re.findall(r"--\w[\w-]*", manual)) and "--no-trim" in options
    figures = simulate("permutation --hosts 16 --size 8K --fail-link 0")
    settings = {"scenario", "tree_k", "round_trip_us", "size_bytes"}
    assert {name for name in figures if name not in manual} <= settings
    assert re.fullmatch(r"braid-sim [\d.]+\n", run("--version").check().stdout)


def test_it_is_installed_with_its_manual():
    prefix = build.installed()
    build.run(prefix / "bin/braid-sim", "incast", "--senders", "2").check()
    assert (prefix / "share/man/man1/braid-sim.1").is_file()


@pytest.mark.parametrize("command, bad_argument, hint", [
    ("", "scenario", "incast, permutation, ring, sharing, allreduce or doubling"),
    ("broadcast", '"broadcast"', "incast, permutation, ring, sharing, allreduce or doubling"),
    ("incast ring", '"ring"', "--help"),
    ("incast", "--senders", "needs"),
    ("ring", "--hosts", "needs"),
    ("incast --senders", "--senders", "needs a value"),
    ("incast --hosts 4", "--hosts", "incast does not take"),
    ("sharing --size 1M", "--size", "sharing does not take"),
    ("incast --senders 0", '"0"', "1 to 8191"),
    ("incast --senders 4294967297", '"4294967297"', "1 to 8191"),
    ("permutation --hosts 1", '"1"', "2 to 8192"),
    ("permutation --hosts -4", '"-4"', "2 to 8192"),
    ("sharing --senders 33", '"33"', "2 to 32"),
    ("sharing --link core", '"core"', "receiver or uplink"),
    ("sharing --interval 0", '"0"', "1us to 10s"),
    ("ring --hosts 4 --size 0", '"0"', "1 byte to 64 GiB"),
    ("ring --hosts 4 --size 2furlongs", '"2furlongs"', "1 byte to 64 GiB"),
    ("ring --hosts 4 --loss 5", '"5"', "like 1% or 0.01"),
    ("ring --hosts 4 --seed x", '"x"', "whole number"),
    ("ring --hosts 4 --burst 0", '"0"', "1 to 64"),
    ("ring --hosts 4 --slow-links 17", '"17"', "0 to 16"),
    ("ring --hosts 4 --oversubscribe 0", '"0"', "1 to 16"),
    ("ring --hosts 4 --fail-link soon", '"soon"', "0us to 10s"),
    ("ring --hosts 4 --untold", '"--untold"', "--help"),
    ("ring --hosts 4 --dctcp", "--dctcp", "ring does not take"),
    ("ring --hosts 4 --link-rate 30", '"30"', "10, 25 or 400"),
    ("ring --hosts 4 --link-rate 100Mb/s", '"100Mb/s"', "Gb/s"),
    ("ring --hosts 4 --link-delay 0", '"0"', "1ns to 1000us"),
    ("ring --hosts 4 --rmem-max 1", '"1"', "16 KiB to 256 MiB"),
])
def test_bad_command_line_names_the_argument(command, bad_argument, hint):
    result = run(command)
    assert (result.status, result.stdout) == (2, "")
    assert bad_argument in result.stderr and hint in result.stderr
    assert result.stderr.count("\n") == 1


@pytest.mark.parametrize("options, cause", [
    ("--loss 100%", "the receiver never answered"),
    ("--fail-link 1s", "no link failed"),
    ("--svg {directory}/missing/plot.svg", "plot.svg: No such file or directory"),
])
def test_failed_run_prints_its_cause_and_no_figures(options, cause, tmp_path):
    result = run("incast --senders 1 --size 1K", *options.format(directory=tmp_path).split())
    assert (result.status, result.stdout) == (1, "")
    assert cause in result.stderr and result.stderr.count("\n") == 1


def test_settings_are_taken_as_people_type_them():
    assert (simulate("--senders=2 --loss 0.01 Incast --size", " 100 kb") ==
            simulate("incast --senders 2 --loss 1% --size 102400"))


def test_last_of_trim_and_no_trim_decides():
    command = "incast --senders 20 --size 100K"
    assert simulate(command, "--trim", "--no-trim") == simulate(command)
    assert simulate(command, "--no-trim", "--trim")["packets_trimmed"] > 0


def test_link_rate_and_delay_set_the_round_trip_and_the_ideal():
    result = simulate("incast --senders 1 --link-delay 10us --link-rate", " 25 Gb/s")
    assert result["round_trip_us"] == pytest.approx(120 + 4 * 2.04, abs=0.05)
    assert 4 * wire_time(2000000) == busy_time(result)


def test_switches_without_ecn_mark_nothing():
    command = "incast --senders 20 --size 100K"
    assert simulate(command)["packets_marked"] > 0
    assert simulate(command, "--no-ecn")["packets_marked"] == 0


def test_dctcp_fills_a_link_with_a_queue_that_never_overflows():
    result = simulate("sharing --dctcp --interval 2ms")
    assert result["utilisation"] > 0.99 and result["packets_marked"] > 0
    assert result["packets_dropped"] == result["packets_resent"] == 0


@pytest.mark.parametrize("fabric", ["--loss=5%", "--trim", "--no-ecn"])
def test_dctcp_recovers_from_loss(fabric):
    result = simulate("incast --senders 40 --size 200K --dctcp", fabric)
    assert result["packets_resent"] > 0 and result["ratio"] > 0.95


def test_text_has_the_same_figures_as_json():
    command = "incast --senders 3 --size 50K"
    text = dict(line.split() for line in run(command).check().stdout.splitlines())
    figures = simulate(command)
    assert text.pop("scenario") == figures.pop("scenario") == "incast"
    assert {name: float(value) for name, value in text.items()} == figures


@pytest.mark.parametrize("command", [
    "incast --senders 8 --size 200K --trim",
    "incast --senders 8 --size 200K --dctcp",
    "permutation --hosts 16 --size 200K --burst 4",
    "ring --hosts 4 --size 600K",
    "sharing --senders 2 --interval 100us",
])
def test_seed_alone_decides_the_output(command, tmp_path):
    def outcome(seed, name):
        figures = simulate(command, "--loss", "1%", "--seed", seed, "--svg", tmp_path / name)
        return {**figures, "seed": None}, (tmp_path / name).read_text()

    first = outcome(7, "first")
    assert outcome(7, "again") == first
    assert outcome(8, "other")[0] != first[0]


def test_lone_flow_takes_the_ideal_time():
    result = simulate("incast --senders 1")
    assert result["round_trip_us"] == pytest.approx(14.05, abs=0.02)
    assert wire_time(2000000) == busy_time(result)
    assert 0.94 < result["ratio"] < 1.06
    assert result["ratio"] == pytest.approx(result["slowest_us"] / result["ideal_us"], abs=1e-4)
    assert result["packets_resent"] == result["packets_trimmed"] == result["packets_marked"] == 0


def test_one_packet_takes_one_round_trip():
    result = simulate(f"permutation --hosts 128 --size {FULL_PACKET - HEADERS}")
    assert result["median_us"] == pytest.approx(result["round_trip_us"], abs=0.4)
    assert result["fastest_us"] < result["round_trip_us"] * 0.7


@pytest.mark.parametrize("command, flows_of_100k", [
    ("incast --senders 5 --size 100000", 5),
    ("permutation --hosts 9 --size 100000", 1),
    ("permutation --hosts 128 --size 100000 --oversubscribe 4", 4),
    ("ring --hosts 4 --size 400000", 6),
    ("incast --senders 1 --size 100000 --loss 20%", 1 / 0.8),
])
def test_ideal_is_the_bottlenecks_time(command, flows_of_100k):
    assert flows_of_100k * wire_time(100000) == busy_time(simulate(command))


def test_slow_links_slow_the_ideal_and_the_flows():
    result = simulate("permutation --hosts 128 --size 40000 --slow-links 16")
    # A pod's 16 links now carry as much as 4, and most of its 16 flows come from other pods.
    assert any(flows / 4 * wire_time(40000) == busy_time(result) for flows in range(10, 17))
    assert result["ratio"] > 0.95


@pytest.mark.parametrize("hosts, k", [(2, 8), (128, 8), (129, 10), (1024, 16), (1025, 18)])
def test_tree_is_the_smallest_that_holds_the_hosts(hosts, k):
    assert simulate(f"permutation --hosts {hosts} --size 1")["tree_k"] == k


def test_incast_overflows_a_queue_of_one_bdp_by_trimming():
    result = simulate("incast --senders 100 --size 20000 --trim")
    assert BDP - FULL_PACKET < result["deepest_queue_bytes"] <= BDP
    assert result["packets_resent"] >= result["packets_trimmed"] > 0 == result["packets_dropped"]
    assert result["packets_marked"] > 0 and result["ratio"] > 0.95


def test_incast_overflows_a_queue_of_five_bdp_by_dropping():
    result = simulate("incast --senders 100 --size 20000")
    assert 5 * BDP - FULL_PACKET < result["deepest_queue_bytes"] <= 5 * BDP
    assert result["packets_dropped"] > 0 == result["packets_trimmed"]


def test_loss_is_per_packet_not_per_link():
    result = simulate("ring --hosts 4 --size 2M --loss 5%")
    assert result["packets_lost"] / result["packets_sent"] == pytest.approx(0.05, abs=0.012)


@pytest.mark.parametrize("link, hops", [("receiver", [2, 4, 6]), ("uplink", [6, 4, 6])])
def test_sharing_measures_one_link(link, hops):
    result = simulate(f"sharing --senders 3 --interval 500us --link {link}")
    rates = result["flow_mbps"]
    assert result["flow_hops"] == hops
    assert result["jain"] == pytest.approx(
        sum(rates) ** 2 / (3 * sum(rate ** 2 for rate in rates)), abs=1e-4)
    assert 0.5 < result["utilisation"] <= 1
    assert sum(rates) / 100000 == pytest.approx(
        result["utilisation"] * PAYLOAD / (PAYLOAD + HEADERS), abs=0.1)


@pytest.mark.parametrize("command, lines, label", [
    ("incast --senders 8 --size 100K", 2, "Flows complete (%)"),
    ("ring --hosts 2 --size 1", 2, "Ring allreduce of 2 hosts, 1 B"),
    ("sharing --senders 2 --interval 100us", 3, "Throughput of each flow (Gb/s)"),
])
def test_plot_is_small_labelled_and_within_its_frame(command, lines, label, tmp_path):
    plot = tmp_path / "plot.svg"
    assert simulate(command, "--svg", plot) == simulate(command)
    root = ElementTree.parse(plot).getroot()
    assert root.tag == f"{SVG}svg" and plot.stat().st_size < 16384
    assert {label, "Deepest queue (kB)", "Time (µs)"} <= {
        text.text for text in root.iter(f"{SVG}text")}
    curves = [[tuple(map(int, point.split(","))) for point in line.get("points").split()]
              for line in root.iter(f"{SVG}polyline")]
    assert len(curves) == lines
    for curve in curves:
        assert len(curve) > 1 and [x for x, _ in curve] == sorted(x for x, _ in curve)
        assert all(0 < x < int(root.get("width")) and 0 < y < int(root.get("height"))
                   for x, y in curve)


def test_benchmark_prints_the_simulators_figures_and_draws(tmp_path):
    def benchmark(*options):
        return build.run(build.ROOT / "benchmarks/simulate", build.installed(), "--only", *options)

    program = build.installed() / "bin/braid-sim"
    ratio = max(json.loads(build.run(program, "incast", "--senders", "48", "--trim", "--json",
                                     "--seed", seed).check().stdout)["ratio"] for seed in (1, 2))
    heading, _, row = benchmark("incast-48", "--seeds", "2").check().stdout.strip().splitlines()
    cells = dict(zip(heading.split(" | "), row.split(" | ")))
    assert cells["Trimming"].startswith(f"{ratio:.3f} ")
    benchmark("incast-48", "--plots", tmp_path / "plots").check()
    assert [plot.name for plot in (tmp_path / "plots").iterdir()] == ["incast-48.svg"]
    assert 'no scenario has "outcast"' in benchmark("outcast").stderr


def test_small_allreduce_in_the_network_is_twice_as_fast_as_doubling():
    in_network, among_hosts = (simulate(f"{scenario} --hosts 128 --size 8")
                               for scenario in ("allreduce", "doubling"))
    assert in_network["switches"] == 32 + 8 + 1
    assert 6 < in_network["slowest_us"] <= among_hosts["slowest_us"] / 2


@pytest.mark.parametrize("hosts, switches", [(2, 1), (5, 3), (21, 9)])
def test_allreduce_in_the_network_is_exact_under_loss(hosts, switches):
    result = simulate(f"allreduce --hosts {hosts} --size 1M --loss 2%")
    assert result["switches"] == switches and result["packets_resent"] > 0


@pytest.mark.long
def test_large_allreduce_in_the_network_takes_the_wire_time_of_one_buffer():
    result = json.loads(build.run(build.installed() / "bin/braid-sim", "allreduce", "--hosts=128",
                                  "--size=64MB", "--json", timeout=280).check().stdout)
    assert result["ideal_us"] == pytest.approx(wire_time(64 << 20), rel=0.001)
    assert 1 < result["ratio"] <= 1.10
