# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""What the tests stand on. tests/conftest.py says how to use it."""
