# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""Clusters of QEMU guests joined by Braid NICs; see Documentation/cluster.md."""
