// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* The process's open domains, and what fork() and exit() do to them. */
#include <signal.h>
#include <unistd.h>

#include "provider/device/lock.h"
#include "provider/fabric/inspection.h"
#include "provider/fabric/objects.h"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* taken before any domain's */
static sigset_t saved_mask;
static struct list domains = { &domains, &domains };
static struct inspector *inspector; /* while there are any */

/* With signals blocked, since their handlers may fork or exit. */
static void lock_domains(void)
{
	sigset_t all, mask;

	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, &mask);
	pthread_mutex_lock(&lock);
	saved_mask = mask;
}

static void unlock_domains(void)
{
	sigset_t mask = saved_mask;

	pthread_mutex_unlock(&lock);
	pthread_sigmask(SIG_SETMASK, &mask, NULL);
}

/* Waits for other threads to leave the provider, so that the child inherits nothing half-made. */
static void before_fork(void)
{
	lock_domains();
	list_for_each(struct braid_fi_domain, domain, &domains, link) {
		domain->locked_for_fork = lock_unless_stuck(&domain->lock, FORK_PATIENCE_SECONDS);
		msg_engine_hold(domain->engine, true);
	}
	pinners_before_fork();
	braid_fi_eqs_before_fork();
}

static void after_fork_in_parent(void)
{
	braid_fi_eqs_after_fork(false);
	pinners_after_fork(false);
	list_for_each(struct braid_fi_domain, domain, &domains, link) {
		msg_engine_hold(domain->engine, false);
		if (domain->locked_for_fork)
			pthread_mutex_unlock(&domain->lock);
	}
	unlock_domains();
}

static void after_fork_in_child(void)
{
	braid_fi_eqs_after_fork(true);
	pinners_after_fork(true);
	inspector_forget(inspector);
	inspector = NULL;
	list_for_each(struct braid_fi_domain, domain, &domains, link) {
		domain->lock = (pthread_mutex_t)OWNED_LOCK;
		msg_engine_forget(domain->engine);
		braid_fi_waits_forget(&domain->waits);
		list_remove(&domain->link);
	}
	unlock_domains();
}

int braid_fi_watch_forks(void)
{
	static bool watching;
	int err = 0;

	/* libfabric may start a provider twice, but never two at once. */
	if (!watching)
		err = pthread_atfork(before_fork, after_fork_in_parent, after_fork_in_child);
	watching = !err;
	return -err;
}

static void describe(enum inspection_request request, struct json *json)
{
	json_open(json, "domains", '[');
	lock_domains();
	list_for_each(struct braid_fi_domain, domain, &domains, link) {
		const char *obstacle = braid_fi_pause(domain);

		json_open(json, NULL, '{');
		json_text(json, "nic", domain->device.name);
		if (obstacle) {
			json_text(json, "error", obstacle);
		} else {
			msg_engine_describe(domain->engine, request == INSPECT_PENDING, json);
			braid_fi_resume(domain);
		}
		json_close(json, '}');
	}
	unlock_domains();
	json_close(json, ']');
}

void braid_fi_domain_enrol(struct braid_fi_domain *domain)
{
	domain->opener = getpid();
	lock_domains();
	list_append(&domains, &domain->link);
	inspector = inspector ?: inspector_start(describe);
	unlock_domains();
}

static void report(struct braid_fi_domain *domain)
{
	/* The process id tells of a child that was made without fork()'s handlers too. */
	if (domain->stats_due && domain->opener == getpid())
		braid_fi_stats_print(domain);
	domain->stats_due = false;
}

void braid_fi_domain_withdraw(struct braid_fi_domain *domain)
{
	struct inspector *unneeded = NULL;

	lock_domains();
	list_remove(&domain->link);
	if (list_empty(&domains)) {
		unneeded = inspector;
		inspector = NULL;
	}
	unlock_domains();
	inspector_stop(unneeded);
	report(domain);
}

void braid_fi_cleanup(void)
{
	lock_domains();
	list_for_each(struct braid_fi_domain, domain, &domains, link)
		report(domain);
	unlock_domains();
}
