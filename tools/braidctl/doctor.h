/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* What the checks of braidctl doctor share. */
#ifndef BRAIDCTL_DOCTOR_H
#define BRAIDCTL_DOCTOR_H

#include "tools/braidctl/braidctl.h"

struct doctor {
	json_object *findings;
	int problems;
	bool uses_pci;
	bool pci_encrypts; /* every PCI NIC has a key */
};

/*
 * Records a finding, unless it is a duplicate. Like all of Braid's messages, the text ends with a
 * hint in parentheses, which becomes the finding's "cure" member.
 */
void add_finding(struct doctor *doctor, bool is_problem, const char *format, ...)
	__attribute__((format(printf, 3, 4)));

/* Adds "conntrack_count" and "conntrack_max" to the object, unless the NIC is a PCI one. */
void check_conntrack(struct doctor *doctor, json_object *object);
void show_conntrack(json_object *result);

#endif
