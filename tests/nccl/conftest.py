# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""`make test-nccl PLUGIN=PATH`: PATH is where aws-ofi-nccl is installed, or its library."""

import os
from pathlib import Path

import pytest

GPU_BUILD, NEURON_BUILD = "libnccl-net-ofi.so", "libnccom-net.so"


def find(name, kind):
    place = Path(os.environ.get("BRAID_NCCL_PLUGIN", "")).absolute()
    found = {path.name: path for path in (place, *place.glob("*.so"), *place.glob("lib*/*.so"))
             if path.name in (GPU_BUILD, NEURON_BUILD) and path.exists()}
    assert found, f"{place} holds neither {GPU_BUILD} nor {NEURON_BUILD}"
    if name not in found:
        pytest.skip(f"it needs a {kind} build of the plugin, and {place} has no {name}")
    return found[name]


@pytest.fixture(scope="session")
def gpu_plugin():
    return find(GPU_BUILD, "GPU")


@pytest.fixture(scope="session")
def neuron_plugin():
    return find(NEURON_BUILD, "Neuron")
