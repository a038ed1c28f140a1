# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""The description of a run, which run.py passes to the supervisor as JSON."""

import json
from dataclasses import asdict, dataclass

MAX_NODES = 64
MAX_NICS = 4
MAX_CPUS = 64
MAX_REPEAT = 10000


@dataclass(frozen=True)
class Machines:
    """The virtual hardware, from the options of `braid-cluster run`."""

    nodes: int
    nics: int  # in each node
    cpus: int
    memory: int  # MiB
    iommu: bool
    listen: str | None  # the NICs' IP address, unless each node has its own
    allow: list[str]
    switch: bool
    pcap: bool


@dataclass(frozen=True)
class Job:
    """What runs on that hardware."""

    command: list[str]
    faults: list[str | None]  # for each execution of the command
    timeout: float | None
    require_traffic: bool
    invocation: list[str] | None  # with --repeat, the command line up to the command


@dataclass(frozen=True)
class Plan:
    job: Job
    directory: str
    environment: dict[str, str]
    mounts: list[str]  # the path in the guests of each directory in layout.MOUNTS
    machines: Machines
    accelerator: str
    kernel: str
    mpi: str
    logs: str  # the host's path, for messages
    fault_socket: str

    def encode(self) -> str:
        return json.dumps(asdict(self))

    @staticmethod
    def decode(text: str) -> "Plan":
        fields = json.loads(text)
        return Plan(job=Job(**fields.pop("job")), machines=Machines(**fields.pop("machines")),
                    **fields)
