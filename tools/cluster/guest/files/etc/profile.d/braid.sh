# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
# shellcheck shell=sh
# `runuser -l` starts with an empty environment, and /etc/profile replaces PATH.
set -a
# shellcheck source=/dev/null
. /etc/environment
set +a
