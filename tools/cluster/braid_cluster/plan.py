# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""What a run is to do, as handed from braid-cluster to the supervisor in its sandbox."""

import json
from dataclasses import asdict, dataclass


@dataclass(frozen=True)
class Plan:
    command: list[str]
    folder: str
    nodes: int
    nics: int  # of each node
    ipv6: bool
    accelerator: str
    iommu: bool
    faults: str | None
    timeout: float | None
    logs: str  # the host's path, for messages
    fault_socket: str

    def encode(self) -> str:
        return json.dumps(asdict(self))

    @staticmethod
    def decode(text: str) -> "Plan":
        return Plan(**json.loads(text))
