# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""What test_fabtests.py needs to get libfabric's own test suite, and to choose from it."""
