/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* Sleeping until something has happened on a domain. Its lock covers all of this. */
#ifndef BRAID_FABRIC_WAIT_H
#define BRAID_FABRIC_WAIT_H

#include <rdma/fabric.h>
#include <rdma/fi_eq.h>

#include "lib/list.h"
#include "provider/device/alarm.h"

struct braid_fi_domain;
struct braid_fi_sleeper;

/* What a sleeper waits for. Any thread may test it. The three values mean what met() likes. */
struct braid_fi_condition {
	bool (*met)(const struct braid_fi_condition *condition);
	const void *object;
	uint64_t count;
	uint64_t seen;
	bool interruptible; /* a signal handler ends the wait, as a timeout does */
};

/* A domain's sleepers. */
struct braid_fi_waits {
	struct list asleep;
	struct list all;
	struct alarm alarm;
};

/* A completion queue's or counter's wait object. */
struct braid_fi_wait {
	enum fi_wait_obj kind;
	struct braid_fi_sleeper *sleeper; /* FI_WAIT_FD: stands for whoever polls the descriptor */
};

int braid_fi_waits_open(struct braid_fi_domain *domain);
void braid_fi_waits_close(struct braid_fi_waits *waits);
/* For a forked child: closes the descriptors. */
void braid_fi_waits_forget(struct braid_fi_waits *waits);

/* Says why, if this kind of wait object is not offered. */
bool braid_fi_wait_offered(enum fi_wait_obj kind);
/* Answers FI_GETWAIT and FI_GETWAITOBJ. */
int braid_fi_wait_describe(enum fi_wait_obj kind, int fd, int command, void *argument);
int braid_fi_wait_control(const struct braid_fi_wait *wait, int command, void *argument);
/* For a timeout in milliseconds. It is zero if that is zero, and NEVER if that is negative. */
uint64_t braid_fi_deadline(int timeout);

/* These two take the lock themselves. */
int braid_fi_wait_open(struct braid_fi_domain *domain, struct braid_fi_wait *wait,
		       enum fi_wait_obj kind);
void braid_fi_wait_close(struct braid_fi_domain *domain, struct braid_fi_wait *wait);

/* Lets go of the lock while it sleeps. Returns 0 once the condition is met, or -FI_ETIMEDOUT. */
int braid_fi_await(struct braid_fi_domain *domain, enum fi_wait_obj kind,
		   const struct braid_fi_condition *condition, uint64_t deadline);
/* -FI_EAGAIN if the condition is met. Else the descriptor will be readable by the time it is. */
int braid_fi_wait_try(struct braid_fi_domain *domain, struct braid_fi_wait *wait,
		      const struct braid_fi_condition *condition);
/* Wakes those whose conditions are met, and sets the alarm for the others. */
void braid_fi_rouse(struct braid_fi_domain *domain);

#endif
