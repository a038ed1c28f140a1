# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""What the benchmarks' command lines share."""

import argparse


def positive(text: str) -> int:
    if not text.strip().isdecimal() or not int(text):
        raise argparse.ArgumentTypeError(f'"{text}" is not a whole number above zero')
    return int(text)
