# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
from pathlib import Path

import pytest

from .driver import Tool


@pytest.fixture
def tool(tmp_path: Path, guest_root: None) -> Tool:
    return Tool(tmp_path)
