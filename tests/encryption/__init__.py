# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""Tests of the key file, and of encryption between real NICs."""
