# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""The `tool` fixture, which runs braid-cluster in the test's temporary directory."""

from pathlib import Path

import pytest

from .tool import Tool


@pytest.fixture
def tool(tmp_path: Path, guest_root: None) -> Tool:
    return Tool(tmp_path)
