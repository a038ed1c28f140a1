# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""QEMU's command line, and the guest kernel's."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from . import tsc
from .layout import BOOT
from .plan import Plan

TRIAL_PASSED = "Unable to mount root fs"

_TRIAL_MIB = 256
_SHELL_PORT = 6

# QEMU connects to a braid-nic only when it adds the device, and aborts if asked to delete the
# device. So each nic-restart needs a spare PCIe root port.
NIC_RESTARTS = 3
_PORTS_PER_NIC = 1 + NIC_RESTARTS

_CPU_MODELS = {
    "kvm": "host",
    # Emulation is slow at five-level page tables, and at copying with `rep movsb`.
    "tcg": "max,la57=off,erms=off,fsrm=off",
}

_KERNEL_OPTIONS = (
    "console=ttyS0", "loglevel=5", "printk.time=1",
    # An oops ends the guest, and with it QEMU.
    "oops=panic", "panic=-1",
    # A busy host delays guests for long enough to fail these checks. If the kernel gave up the TSC,
    # reading the clock would be a system call.
    "no_timer_check", "nowatchdog", "tsc=reliable",
    # A guest that was stopped sees its clock jump, which RCU would report as a stall.
    "rcupdate.rcu_cpu_stall_suppress=1",
    # Linux 6.1 offers memfd_secret() only if asked.
    "secretmem.enable=1",
    # These make booting faster.
    "cryptomgr.notests", "mitigations=off", "audit=0",
)


@dataclass(frozen=True)
class Wiring:
    """What one guest is connected to. The integers are descriptors of connected sockets."""

    index: int
    console: Path
    nics: Sequence[Path]
    shares: Mapping[str, Path]  # by virtiofs tag
    shell: Path
    monitor: int
    ports: Sequence[int]  # virtio serial ports 1, 2, ...
    ethernet: Sequence[int]  # one socket for each Ethernet link; node0 is the hub, and has several


def trial_command(accelerator: str) -> list[str]:
    """Boots a kernel with no root, which prints TRIAL_PASSED and ends."""
    return [*_machine(accelerator, _TRIAL_MIB, []), "-serial", "stdio"]


def command(plan: Plan, wiring: Wiring) -> list[str]:
    kernel_options = [f"BRAID_NODE={wiring.index}"]
    if plan.accelerator == "tcg" and tsc.khz():
        kernel_options.append(f"tsc_early_khz={tsc.khz()}")
    iommu = []
    if plan.machines.iommu:
        kernel_options.append("intel_iommu=on")
        iommu = ["-device", "intel-iommu,caching-mode=on,intremap=off"]
    return [
        # A polling guest must not take the CPU from the braid-nic that it is waiting for.
        "nice", "--adjustment=5",
        *_machine(plan.accelerator, plan.machines.memory, kernel_options),
        "-smp", str(plan.machines.cpus),
        "-initrd", str(BOOT / "initramfs"),
        "-serial", f"file:{wiring.console}",
        "-chardev", f"socket,id=monitor,fd={wiring.monitor}", "-qmp", "chardev:monitor",
        *iommu,  # before the devices that it serves
        *_nics(wiring.nics),
        *_shares(wiring.shares),
        *_ports(wiring.ports, wiring.shell),
        *_ethernet(wiring.index, wiring.ethernet),
    ]


def nic_port(number: int, restarts: int = 0) -> int:
    """Returns a NIC's root port. Its spares are adjacent, so that the NICs keep their order."""
    return number * _PORTS_PER_NIC + restarts


def nic_device(port: int, socket: Path) -> dict[str, object]:
    return {"driver": "vfio-user-pci", "id": f"nic{port}", "bus": f"nic-port{port}",
            "socket": {"type": "unix", "path": str(socket)}}


def nic_slot(port: int) -> str:
    """Returns the NIC's PCI address in the guest, whose only bridges are these root ports."""
    return f"0000:{port + 1:02x}:00.0"


def _machine(accelerator: str, mib: int, kernel_options: Sequence[str]) -> list[str]:
    return [
        "qemu-system-x86_64", "-nodefaults", "-no-user-config", "-display", "none", "-no-reboot",
        "-machine", "q35,memory-backend=ram,sata=off,smbus=off,i8042=off,vmport=off,smm=off",
        "-accel", accelerator, "-cpu", _CPU_MODELS[accelerator], "-m", f"{mib}M",
        # braid-nic and virtiofsd map the guest's memory, so it must be shared.
        "-object", f"memory-backend-memfd,id=ram,size={mib}M,share=on",
        "-kernel", str(BOOT / "vmlinux"),
        "-append", " ".join([*_KERNEL_OPTIONS, *kernel_options]),
    ]


def _nics(sockets: Sequence[Path]) -> list[str]:
    argv = []
    for port in range(len(sockets) * _PORTS_PER_NIC):
        argv += ["-device", f"pcie-root-port,id=nic-port{port},chassis={port + 1}"]
    for number, path in enumerate(sockets):
        argv += ["-device", json.dumps(nic_device(nic_port(number), path))]
    return argv


def _shares(shares: Mapping[str, Path]) -> list[str]:
    argv = []
    for tag, path in shares.items():
        argv += ["-chardev", f"socket,id={tag},path={path}",
                 "-device", f"vhost-user-fs-pci,chardev={tag},tag={tag}"]
    return argv


def _ports(ports: Sequence[int], shell: Path) -> list[str]:
    argv = ["-device", f"virtio-serial-pci,max_ports={_SHELL_PORT + 1}",
            "-chardev", f"socket,id=shell,path={shell},server=on,wait=off",
            "-device", f"virtserialport,chardev=shell,nr={_SHELL_PORT}"]
    for number, descriptor in enumerate(ports, start=1):
        argv += ["-chardev", f"socket,id=port{number},fd={descriptor}",
                 "-device", f"virtserialport,chardev=port{number},nr={number}"]
    return argv


def _ethernet(index: int, ethernet: Sequence[int]) -> list[str]:
    argv = ["-netdev", "hubport,id=eth,hubid=0",
            "-device", f"virtio-net-pci,netdev=eth,mac=52:54:00:00:00:{index + 1:02x},romfile="]
    for number, descriptor in enumerate(ethernet):
        argv += ["-netdev", f"socket,id=cable{number},fd={descriptor}",
                 "-netdev", f"hubport,id=hub{number},hubid=0,netdev=cable{number}"]
    return argv
