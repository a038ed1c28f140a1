# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""Fixtures for `make test-nccl [PLUGIN=PATH]`.

PATH is the installation prefix or the library of aws-ofi-nccl.
"""

import os
from pathlib import Path

import pytest

from harness import skips
from nccl import jobs

GPU_BUILD, NEURON_BUILD = "libnccl-net-ofi.so", "libnccom-net.so"


def find(name, kind):
    if not os.environ.get("BRAID_NCCL_PLUGIN"):
        skips.missing("the test needs aws-ofi-nccl, which PLUGIN=PATH names")
    given = Path(os.environ["BRAID_NCCL_PLUGIN"]).absolute()
    found = {path.name: path for path in (given, *given.glob("*.so"), *given.glob("lib*/*.so"))
             if path.name in (GPU_BUILD, NEURON_BUILD) and path.exists()}
    assert found, f"{given} holds neither {GPU_BUILD} nor {NEURON_BUILD}"
    if name not in found:
        skips.missing(f"the test needs a {kind} build of the plugin, and {given} has no {name}")
    return found[name]


@pytest.fixture(scope="session")
def gpu_plugin():
    return find(GPU_BUILD, "GPU")


@pytest.fixture(scope="session")
def neuron_plugin():
    return find(NEURON_BUILD, "Neuron")


@pytest.fixture(scope="session")
def over_sockets():
    ranks = jobs.run_torch(jobs.SOCKETS, 2, *jobs.TRAINING)
    assert all("via NET/Socket" in rank.log for rank in ranks)
    return ranks
