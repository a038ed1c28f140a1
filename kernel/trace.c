// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* Instantiates the tracepoints. The kernel's macros for that do not pass sparse. */
#ifndef __CHECKER__
#define CREATE_TRACE_POINTS
#include "trace.h"
#endif
