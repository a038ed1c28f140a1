# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""FI_HMEM: dma-bufs that the NIC can reach, and memory that it cannot."""

import pytest

from harness import build
from harness.kernels import need_udmabuf
from harness.promises import each_promise_of, keep

CURE = "the NIC reaches only RAM (set FI_BRAID_HMEM=0"


@each_promise_of("dmabufs")
def test_dmabufs(cluster, fabric, promise):
    need_udmabuf(fabric)
    keep(promise, cluster[0])
    assert cluster[0].traffic()["bytes_received"] > 0


@pytest.mark.long
@pytest.mark.fabric(nodes=1, iommu=True)
@each_promise_of("dmabufs")
def test_dmabufs_behind_an_iommu(cluster, fabric, promise):
    test_dmabufs(cluster, fabric, promise)


def test_soft_nic_offers_none(hosts):
    keep(("device_memory", "hmem_is_not_offered"), hosts[0])


def test_setting_withdraws_it(cluster):
    keep(("device_memory", "hmem_is_not_offered"), cluster[0], env={"FI_BRAID_HMEM": " Off "})


def test_its_conditions_are_checked(cluster):
    keep(("device_memory", "hmem_is_only_for_callers_who_register_it_and_want_no_atomics"),
         cluster[0])


def test_accelerator_address_is_refused_with_the_cure(cluster):
    (result,) = keep(("device_memory", "accelerator_address_is_refused"), cluster[0])
    assert f"it is not a dma-buf, and {CURE}" in result.stderr


def test_another_devices_bar_is_refused_with_the_cure(cluster, fabric, tmp_path):
    guest = cluster[0]
    guest.run("insmod", build.kernel_module("bar_exporter", tmp_path, fabric.kernel)).check()
    try:
        (result,) = keep(("device_memory", "dmabuf_in_another_device_is_refused"), guest)
    finally:
        guest.run("rmmod", "bar_exporter").check()
    assert f"it lies in another device, and {CURE}" in result.stderr


def test_provider_neither_links_nor_loads_a_gpu_runtime():
    provider = build.installed() / "lib/libfabric/libbraid-fi.so"
    dynamic = build.run("objdump", "--private-headers", "--dynamic-syms", provider).check().stdout
    needed = {line.split()[1] for line in dynamic.splitlines() if "NEEDED" in line}
    assert {name for name in needed if not name.startswith("ld-")} == {"libfabric.so.1",
                                                                       "libc.so.6"}
    assert "dlopen" not in dynamic and "dlsym" not in dynamic
