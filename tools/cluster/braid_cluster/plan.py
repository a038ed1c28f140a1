# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""The description of a run, which run.py passes to the supervisor as JSON."""

import json
from dataclasses import asdict, dataclass


@dataclass(frozen=True)
class Machines:
    """The virtual hardware, from the options of `braid-cluster run`."""

    nodes: int
    nics: int  # in each node
    cpus: int
    memory: int  # MiB
    iommu: bool
    listen: str  # the NICs' IP address
    allow: list[str]
    faults: str | None
    switch: bool
    pcap: bool


@dataclass(frozen=True)
class Plan:
    command: list[str]
    directory: str
    environment: dict[str, str]
    mounts: list[str]  # the path in the guests of each directory in layout.MOUNTS
    machines: Machines
    accelerator: str
    timeout: float | None
    logs: str  # the host's path, for messages
    fault_socket: str

    def encode(self) -> str:
        return json.dumps(asdict(self))

    @staticmethod
    def decode(text: str) -> "Plan":
        fields = json.loads(text)
        return Plan(machines=Machines(**fields.pop("machines")), **fields)
