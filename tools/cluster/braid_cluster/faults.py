# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""Carries out each fault of `braid-cluster fault`. Each function returns once it is in force."""

from collections.abc import Callable, Sequence
from functools import partial

from . import qemu
from .messages import STATUS_USAGE, Failure
from .nic import Nic
from .node import Node


def apply(node: Node, nics: Sequence[Nic], fault: str) -> None:
    if node.killed:
        if fault == "kill":
            return
        raise Failure(f"{node.name} has been killed, which lasts for the rest of the run")
    if fault in _NODE_FAULTS:
        _NODE_FAULTS[fault](node)
        return
    for nic in nics:
        if fault in _NIC_FAULTS:
            _NIC_FAULTS[fault](node, nic)
        else:  # a link fault, which braid-nic carries out itself
            _require_running(node, nic)
            nic.command(fault)


def _require_not_node0(node: Node) -> None:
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


def _require_plugged(node: Node, nic: Nic) -> None:
    if not nic.plugged:
        raise Failure(f"{node.name}'s NIC is unplugged (give plug first)")


def _kill(node: Node) -> None:
    _require_not_node0(node)
    node.kill()


def _reboot(node: Node) -> None:
    _require_not_node0(node)
    for nic in node.nics:  # A guest that boots without a working NIC would fail the run.
        _require_running(node, nic)
        _require_plugged(node, nic)
        if nic.restarts:
            raise Failure(f"{node.name} cannot reboot after nic-restart: QEMU would abort, being "
                          "unable to share the guest's memory with the former braid-nic")
    node.reboot()


def _run_in_guest(command: str, node: Node, nic: Nic) -> None:
    _require_plugged(node, nic)
    node.run_agent_command(f"{command} {qemu.nic_slot(nic.port)}")


def _reset(node: Node, nic: Nic) -> None:
    # Otherwise the driver would wait for minutes for the NIC to come back.
    _require_running(node, nic)
    _run_in_guest("reset", node, nic)


def _unplug(node: Node, nic: Nic) -> None:
    """The NIC stops responding before the guest removes it, which makes a surprise removal."""
    if nic.plugged:
        if not nic.killed:
            _require_running(node, nic)
            nic.command("unplug")
        _run_in_guest("remove", node, nic)
        nic.plugged = False


def _plug(node: Node, nic: Nic) -> None:
    _require_running(node, nic)
    if not nic.plugged:
        nic.command("plug")
        nic.plugged = True
        _run_in_guest("rescan", node, nic)


def _stop_nic(node: Node, nic: Nic) -> None:
    _require_alive(node, nic)
    nic.stop()


def _continue_nic(node: Node, nic: Nic) -> None:
    _require_alive(node, nic)
    nic.resume()


def _restart_nic(node: Node, nic: Nic) -> None:
    if nic.restarts == qemu.NIC_RESTARTS:
        raise Failure(f"{node.name} has no slot for another NIC: nic-restart works "
                      f"{qemu.NIC_RESTARTS} times in a run")
    nic.kill()
    _unplug(node, nic)
    nic.start()
    nic.restarts += 1
    node.monitor.execute("device_add", qemu.nic_device(nic.port, nic.socket))
    nic.plugged = True
    _run_in_guest("await", node, nic)


_NODE_FAULTS: dict[str, Callable[[Node], None]] = {
    "kill": _kill,
    "reboot": _reboot,
    "unload": lambda node: node.run_agent_command("unload"),
    "load": lambda node: node.run_agent_command("load"),
}

_NIC_FAULTS: dict[str, Callable[[Node, Nic], None]] = {
    "reset": _reset,
    "unbind": partial(_run_in_guest, "unbind"),
    "bind": partial(_run_in_guest, "bind"),
    "unplug": _unplug,
    "plug": _plug,
    "nic-stop": _stop_nic,
    "nic-continue": _continue_nic,
    "nic-kill": lambda _, nic: nic.kill(),
    "nic-restart": _restart_nic,
}
