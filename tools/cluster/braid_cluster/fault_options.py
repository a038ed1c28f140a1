# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""The arguments of `braid-cluster fault`, whether it is called on the host or in a guest."""

import argparse

SUMMARY = "cause or end a fault in a run that is under way"

FAULTS = {
    "SPEC": "replace the faults in packets sent, as in drop=5%,delay=1ms",
    "none": "end the faults in packets sent",
    "link-down": "lose every packet to or from the NIC",
    "link-up": "end link-down",
    "kill": "cut the node's power, for the rest of the run; not node0",
    "reboot": "reset the guest and boot it again; not node0",
    "reset": "give the NIC a PCI reset",
    "unplug": "pull the NIC from its slot, with no warning",
    "plug": "end unplug",
    "unbind": "unbind the driver from the NIC",
    "bind": "end unbind",
    "unload": "remove braid.ko",
    "load": "end unload",
    "nic-stop": "freeze the braid-nic process",
    "nic-continue": "end nic-stop",
    "nic-kill": "kill the braid-nic process",
    "nic-restart": "put a new braid-nic in its place, and plug that in",
}

# These count as injected faults. A SPEC counts by the packets that it hits.
DISRUPTIONS = ("link-down", "kill", "reboot", "reset", "unplug", "unbind", "unload", "nic-stop",
               "nic-kill", "nic-restart")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.formatter_class = argparse.RawDescriptionHelpFormatter
    parser.usage = "%(prog)s [OPTION]... NODE FAULT"
    parser.description = ("Causes or ends a fault in a run that is under way, from the host or "
                          "from any\nof its guests. Returns once the fault is in force.")
    parser.epilog = "faults:\n" + "\n".join(f"  {name:14}{meaning}"
                                            for name, meaning in FAULTS.items())
    parser.add_argument("node", type=node_index, metavar="NODE", help="node0, node1, ...")
    parser.add_argument("fault", type=_fault, metavar="FAULT", help="one of those below")
    parser.add_argument("--nic", type=_nic, metavar="NIC",
                        help="only this NIC of the node: braid0, braid1, ... (default: all)")


def _number(prefix: str, text: str) -> int:
    digits = text.strip().lower().removeprefix(prefix)
    if not digits.isdecimal():
        raise argparse.ArgumentTypeError(f"'{text}' is not a name such as {prefix}1")
    return int(digits)


def node_index(text: str) -> int:
    return _number("node", text)


def _nic(text: str) -> int:
    return _number("braid", text)


def _fault(text: str) -> str:
    """Validates a fault's name. A SPEC is passed on for braid-nic to validate."""
    fault = " ".join(text.split())
    if "=" in fault:
        return fault
    if fault.lower() not in FAULTS:
        raise argparse.ArgumentTypeError(
            f"unknown fault '{text}': choose from {', '.join(FAULTS)}; a SPEC is like drop=5%")
    return fault.lower()
