# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""The files that differ from run to run, which guest/init copies over each guest's root."""

import re
import shlex
from collections.abc import Mapping
from pathlib import Path

from .layout import BRAID_RUN_OUTPUT, GUEST_FILES, SHARED_SETTINGS, SHARED_STACK
from .plan import Machines, Plan

_MCA_PREFIX = "OMPI_MCA_"
_HYDRA_HOSTS = "braid-cluster/hydra-hosts"


def node_name(index: int) -> str:
    return f"node{index}"


def node_address(index: int) -> str:
    return f"10.0.0.{index + 1}"


def nic_address(machines: Machines, index: int) -> str:
    """A node's NICs have a loopback address of their own, by which errors can name the node."""
    return machines.listen or f"127.0.2.{index + 1}"


def hosts(machines: Machines) -> list[str]:
    """Returns the lines of /etc/hosts."""
    nodes = range(machines.nodes)
    return ["127.0.0.1 localhost", "::1 localhost",
            *(f"{node_address(index)} {node_name(index)}" for index in nodes),
            *(f"{nic_address(machines, index)} {node_name(index)}.braid" for index in nodes
              if not machines.listen)]


def braid_run_choices(stack: Path) -> dict[str, str]:
    """Leaves out the verbs libraries for the soft NIC, as the stock ones serve the PCI device."""
    assignments = shlex.split((stack / BRAID_RUN_OUTPUT).read_text())[1::2]
    return {name: value for name, _, value in (each.partition("=") for each in assignments)
            if name != "LD_LIBRARY_PATH"}


def environment_with(overrides: Mapping[str, str]) -> dict[str, str]:
    """Returns the guests' default environment, with the given variables overriding it."""
    lines = (GUEST_FILES / "environment").read_text().splitlines()
    defaults = (line.partition("=") for line in lines if not line.startswith("#"))
    return {**{name: value for name, _, value in defaults}, **overrides}


def _mpi_settings() -> tuple[dict[str, str], dict[str, str]]:
    """Returns braid-run's choices, as variables and as Open MPI's parameters.

    The parameters go in Open MPI's system-wide file, which each of a user's own settings overrides.
    """
    variables = {"HYDRA_HOST_FILE": f"/etc/{_HYDRA_HOSTS}",
                 "OMPI_MCA_mca_base_suppress_override_warning": "1"}
    # Ranks may outnumber CPUs, so they yield.
    parameters = {"mpi_yield_when_idle": "1", "btl_base_warn_component_unused": "0"}
    for name, value in braid_run_choices(SHARED_STACK).items():
        if name.startswith(_MCA_PREFIX):
            parameters[name.removeprefix(_MCA_PREFIX)] = value
        else:
            variables[name] = value
    return variables, parameters


def _for_sshd(name: str, value: str) -> str:
    return '"{}={}"'.format(name, re.sub(r'["\\]', r"\\\g<0>", value))


def write(plan: Plan, more_environment: Mapping[str, str]) -> None:
    variables, parameters = _mpi_settings()
    chosen = {**variables, **more_environment, **plan.environment}
    if "LD_PRELOAD" in more_environment and plan.environment.get("LD_PRELOAD"):
        chosen["LD_PRELOAD"] += ":" + more_environment["LD_PRELOAD"]
    environment = environment_with(chosen).items()
    names = [node_name(index) for index in range(plan.machines.nodes)]
    lines = [" = ".join(each) for each in parameters.items()]
    files = {
        "hosts": hosts(plan.machines),
        "openmpi/prte-default-hostfile": [f"{name} slots=1" for name in names],
        "openmpi/openmpi-mca-params.conf": lines,
        # Debian's PMIx gives the ranks a component path in a variable, which only this file beats.
        # A variable of ours would reach a user's own Open MPI too.
        "openmpi/openmpi-mca-params-override.conf": [
            line for line in lines if "component_path" in line],
        _HYDRA_HOSTS: names,
        "environment": [f"{name}={shlex.quote(value)}" for name, value in environment],
        "ssh/environment": [" ".join(["SetEnv", *(_for_sshd(*each) for each in environment)])],
        "braid-cluster/workdir": [f"workdir={shlex.quote(plan.directory)}"],
        "braid-cluster/mounts": [f"set -- {shlex.join(plan.mounts)}"],
        "braid-cluster/command": [f"exec setsid /usr/bin/env -- {shlex.join(plan.job.command)}"],
    }
    for name, contents in files.items():
        path = SHARED_SETTINGS / "etc" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("\n".join(contents) + "\n", errors="surrogateescape")
