# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""FI_HMEM: dma-bufs that the NIC can reach, and memory that it cannot."""

import re

import pytest

from harness import build
from harness.kernels import need_udmabuf
from harness.programs import NIC_PER_ENDPOINT, each_case_of, run_case

HINT = "the NIC reaches only RAM (set FI_BRAID_HMEM=0"


@NIC_PER_ENDPOINT
@each_case_of("dmabufs")
def test_dmabufs(cluster, fabric, case):
    need_udmabuf(fabric)
    run_case(case, cluster[0])
    # Packets are looped as well, since the provider has the NIC copy to and from a dma-buf.
    traffic = cluster[0].traffic()
    assert traffic["bytes_received"] > 0 and traffic["packets_received"] > 0


@pytest.mark.long
@pytest.mark.fabric(nodes=1, nics=2, iommu=True)
@each_case_of("dmabufs")
def test_dmabufs_behind_an_iommu(cluster, fabric, case):
    test_dmabufs(cluster, fabric, case)


def test_soft_nic_does_not_offer_hmem(hosts):
    run_case(("device_memory", "hmem_is_not_offered"), hosts[0])


def test_setting_turns_hmem_off(cluster):
    run_case(("device_memory", "hmem_is_not_offered"), cluster[0], env={"FI_BRAID_HMEM": " Off "})


def test_hmem_needs_fi_mr_hmem_and_no_atomics(cluster):
    run_case(("device_memory", "hmem_is_only_for_callers_who_register_it_and_want_no_atomics"),
             cluster[0])


def test_accelerator_address_is_refused_with_a_hint(cluster):
    (result,) = run_case(("device_memory", "accelerator_address_is_refused"), cluster[0])
    assert f"it is not a dma-buf, and {HINT}" in result.stderr


def test_another_devices_bar_is_refused_with_a_hint(cluster, fabric, tmp_path):
    guest = cluster[0]
    guest.run("insmod", build.kernel_module("bar_exporter", tmp_path, fabric.kernel)).check()
    try:
        (result,) = run_case(("device_memory", "dmabuf_in_another_device_is_refused"), guest)
    finally:
        guest.run("rmmod", "bar_exporter").check()
    assert f"it lies in another device, and {HINT}" in result.stderr


def test_provider_neither_links_nor_loads_a_gpu_runtime():
    provider = build.installed() / "lib/libfabric/libbraid-fi.so"
    dynamic = build.run("objdump", "--private-headers", "--dynamic-syms", provider).check().stdout
    needed = {line.split()[1] for line in dynamic.splitlines() if "NEEDED" in line}
    assert {name for name in needed if not name.startswith("ld-")} == {
        "libfabric.so.1", "libnettle.so.8", "libc.so.6"}
    # A library can be loaded only by its name.
    named = set(re.findall(r"\blib\w+\.so[.\d]*", provider.read_text("latin-1")))
    assert {name.partition(".")[0] for name in named - needed} <= {"libIPSec_MB"}
