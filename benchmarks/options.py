# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""What the benchmarks' command lines share."""

import argparse
import contextlib
import math


def positive(text: str) -> int:
    if not text.strip().isdecimal() or not int(text):
        raise argparse.ArgumentTypeError(f'"{text}" is not a whole number above zero')
    return int(text)


def seconds(text: str) -> float:
    with contextlib.suppress(ValueError):
        if 0 < float(text) < math.inf:
            return float(text)
    raise argparse.ArgumentTypeError(f'"{text}" is not a number of seconds above zero')
