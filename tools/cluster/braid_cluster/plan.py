# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""What a run is to do, as handed from braid-cluster to the supervisor in its sandbox."""

import json
from dataclasses import asdict, dataclass


@dataclass(frozen=True)
class Machines:
    nodes: int
    nics: int  # of each node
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
    folder: str
    environment: dict[str, str]
    mounts: list[str]  # where in the guests each of layout.MOUNTS goes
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
