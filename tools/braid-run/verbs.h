/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* Shows the soft NIC to verbs programs. */
#ifndef BRAID_TOOLS_BRAID_RUN_VERBS_H
#define BRAID_TOOLS_BRAID_RUN_VERBS_H

/* Does nothing if Braid's verbs libraries are not installed. */
void configure_verbs(char *const *command);

#endif
