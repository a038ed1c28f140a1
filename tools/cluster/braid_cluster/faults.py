# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""What each fault does to a node. Each returns once it is in force."""

from collections.abc import Callable, Sequence

from . import qemu
from .messages import STATUS_USAGE, Failure
from .nic import Nic
from .node import Node


def apply(node: Node, nics: Sequence[Nic], fault: str) -> None:
    if node.killed:
        if fault == "kill":
            return
        raise Failure(f"{node.name} has been killed, which lasts for the rest of the run")
    if fault in _OF_A_NODE:
        _OF_A_NODE[fault](node)
        return
    for nic in nics:
        if fault in _OF_A_NIC:
            _OF_A_NIC[fault](node, nic)
        else:
            _require_running(node, nic)
            nic.command(fault)


def _require_dispensable(node: Node) -> None:
    if not node.index:
        raise Failure(f"{node.name} runs the command, which would go with it (choose another "
                      "node, or take its NIC with nic-kill)", STATUS_USAGE)


def _require_alive(node: Node, nic: Nic) -> None:
    if nic.killed:
        raise Failure(f"{node.name}'s braid-nic has been killed (give nic-restart first)")


def _require_running(node: Node, nic: Nic) -> None:
    _require_alive(node, nic)
    if nic.stopped:
        raise Failure(f"{node.name}'s braid-nic is stopped (give nic-continue first)")


def _kill(node: Node) -> None:
    _require_dispensable(node)
    node.kill()


def _reboot(node: Node) -> None:
    """A guest that boots with no NIC that works fails the run."""
    _require_dispensable(node)
    for nic in node.nics:
        _require_running(node, nic)
        _require_plugged(node, nic)
    node.reboot()


def _require_plugged(node: Node, nic: Nic) -> None:
    if not nic.plugged:
        raise Failure(f"{node.name}'s NIC is unplugged (give plug first)")


def _in_guest(chore: str) -> Callable[[Node, Nic], None]:
    def ask(node: Node, nic: Nic) -> None:
        _require_plugged(node, nic)
        node.have_done(f"{chore} {qemu.nic_slot(nic.number)}")

    return ask


def _unplug(node: Node, nic: Nic) -> None:
    if nic.plugged:
        device = qemu.nic_device(nic.number, nic.socket)
        node.monitor.execute("device_del", {"id": device["id"]}, "DEVICE_DELETED")
        nic.plugged = False


def _plug(node: Node, nic: Nic) -> None:
    _require_running(node, nic)
    if not nic.plugged:
        node.monitor.execute("device_add", qemu.nic_device(nic.number, nic.socket))
        nic.plugged = True
        node.have_done(f"await {qemu.nic_slot(nic.number)}")


def _stop_nic(node: Node, nic: Nic) -> None:
    _require_alive(node, nic)
    nic.stop()


def _continue_nic(node: Node, nic: Nic) -> None:
    _require_alive(node, nic)
    nic.resume()


def _restart_nic(node: Node, nic: Nic) -> None:
    """QEMU connects to a braid-nic only as the device is plugged in."""
    nic.kill()
    _unplug(node, nic)
    nic.start()
    _plug(node, nic)


_OF_A_NODE: dict[str, Callable[[Node], None]] = {
    "kill": _kill,
    "reboot": _reboot,
    "unload": lambda node: node.have_done("unload"),
    "load": lambda node: node.have_done("load"),
}

_OF_A_NIC: dict[str, Callable[[Node, Nic], None]] = {
    "reset": _in_guest("reset"),
    "unbind": _in_guest("unbind"),
    "bind": _in_guest("bind"),
    "unplug": _unplug,
    "plug": _plug,
    "nic-stop": _stop_nic,
    "nic-continue": _continue_nic,
    "nic-kill": lambda _, nic: nic.kill(),
    "nic-restart": _restart_nic,
}
