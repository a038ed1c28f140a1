# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""Fixtures that find aws-ofi-nccl for `make test-nccl PLUGIN=PATH`.

PATH is the plugin's installation prefix or its library.
"""

import os
from pathlib import Path

import pytest

from harness import skips

GPU_BUILD, NEURON_BUILD = "libnccl-net-ofi.so", "libnccom-net.so"


def find(name, kind):
    given = Path(os.environ.get("BRAID_NCCL_PLUGIN", "")).absolute()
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
