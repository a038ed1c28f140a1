# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""Where things are, in the source tree and among the guests' files."""

from pathlib import Path

TOOL = Path(__file__).resolve().parents[1]
GUEST_FILES = TOOL / "guest"
CHECKOUT = TOOL.parents[1]

# Braid as guests and the supervisor see it: `make install`'s tree, and braid.ko.
STACK = Path("/usr/lib/braid")
