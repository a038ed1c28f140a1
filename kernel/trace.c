// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* The kernel's own macros here do not pass sparse. */
#ifndef __CHECKER__
#define CREATE_TRACE_POINTS
#include "trace.h"
#endif
