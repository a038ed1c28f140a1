#!/bin/sh
# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
# Installs what Debian does not package. braid-cluster runs this once, and caches the result.
set -eu
install -m 644 third_party/expect.h /usr/local/include
