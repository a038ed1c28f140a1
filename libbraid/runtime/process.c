// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "libbraid/runtime/process.h"

#include <signal.h>
#include <unistd.h>

#include "libbraid/device/lock.h"
#include "libbraid/runtime/domain.h"
#include "libbraid/runtime/inspection.h"
#include "util/log.h"

/* This lock covers the variables below, and is taken before any domain's lock. */
static pthread_mutex_t list_lock = PTHREAD_MUTEX_INITIALIZER;
static sigset_t saved_mask;
static struct list domains = { &domains, &domains };
static struct inspection_server *server; /* runs while any domain is open */

/* Signals are blocked under the lock, because a handler's fork() or exit() would take it again. */
static void lock_list(void)
{
	sigset_t all, mask;

	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, &mask);
	pthread_mutex_lock(&list_lock);
	saved_mask = mask;
}

static void unlock_list(void)
{
	sigset_t mask = saved_mask;

	pthread_mutex_unlock(&list_lock);
	pthread_sigmask(SIG_SETMASK, &mask, NULL);
}

/* Waits for other threads to leave the domains, so that the child inherits consistent state. */
static void fork_prepare(void)
{
	lock_list();
	list_for_each(struct braid_domain, domain, &domains, entry) {
		domain->locked_for_fork = lock_unless_stuck(&domain->lock.mutex,
							    FORK_LOCK_TIMEOUT_SECONDS);
		msg_worker_fork_lock(domain->worker, true);
	}
	mr_caches_before_fork();
}

static void fork_parent(void)
{
	mr_caches_after_fork(false);
	list_for_each(struct braid_domain, domain, &domains, entry) {
		msg_worker_fork_lock(domain->worker, false);
		if (domain->locked_for_fork)
			pthread_mutex_unlock(&domain->lock.mutex);
	}
	unlock_list();
}

/* The child closes the inherited descriptors, and its copies of the domains lose their NIC. */
static void fork_child(void)
{
	mr_caches_after_fork(true);
	inspection_server_free(server);
	server = NULL;
	list_for_each(struct braid_domain, domain, &domains, entry) {
		domain->lock.mutex = (pthread_mutex_t)OWNED_LOCK;
		domain->lock.quiesce_requests = 0;
		async_progress_fork_child(domain);
		msg_worker_fork_child(domain->worker);
		waiters_fork_child(&domain->waiters);
		list_remove(&domain->entry);
	}
	unlock_list();
}

int process_init(void)
{
	return -pthread_atfork(fork_prepare, fork_parent, fork_child);
}

/* Answers braidctl, on the inspection server's thread. */
static void describe_domains(enum inspection_request request, struct json *json)
{
	json_open(json, "domains", '[');
	lock_list();
	list_for_each(struct braid_domain, domain, &domains, entry) {
		int err = domain_lock_quiesce(&domain->lock);

		json_open(json, NULL, '{');
		json_string(json, "nic", domain->device.name);
		if (err) {
			json_string(json, "error", domain_lock_strerror(err));
		} else {
			msg_worker_describe(domain->worker, request == INSPECT_PENDING, json);
			domain_lock_resume(&domain->lock);
		}
		json_close(json, '}');
	}
	unlock_list();
	json_close(json, ']');
}

void process_add_domain(struct braid_domain *domain)
{
	domain->owner_pid = getpid();
	lock_list();
	list_append(&domains, &domain->entry);
	server = server ?: inspection_server_start(describe_domains);
	unlock_list();
}

static void print_stats_once(struct braid_domain *domain)
{
	/* Comparing the pid also catches a child of a raw clone(2), which ran no fork handlers. */
	if (domain->print_stats && domain->owner_pid == getpid())
		braid_domain_print_stats(domain);
	domain->print_stats = false;
}

void process_remove_domain(struct braid_domain *domain)
{
	struct inspection_server *unneeded = NULL;

	lock_list();
	list_remove(&domain->entry);
	if (list_empty(&domains)) {
		unneeded = server;
		server = NULL;
	}
	unlock_list();
	/* The server's thread takes the list's lock, so it is joined only after unlocking. */
	inspection_server_stop(unneeded);
	print_stats_once(domain);
}

void process_start_async_progress(const struct braid_domain *except)
{
	lock_list();
	list_for_each(struct braid_domain, domain, &domains, entry) {
		if (domain != except)
			async_progress_start(domain);
	}
	unlock_list();
}

/*
 * If exit() comes from a signal handler that interrupted a call on the domain, the domain cannot
 * be quiesced. Its endpoints then say no goodbye, and their peers take them for dead.
 */
static void shut_down_for_exit(struct braid_domain *domain)
{
	int err;

	if (domain->owner_pid != getpid())
		return;
	err = domain_lock_quiesce(&domain->lock);
	if (err) {
		braid_log(BRAID_LOG_WARN, "exiting without closing the endpoints of %s: %s",
			  domain->device.name, domain_lock_strerror(err));
		return;
	}
	/* Other threads may go on using the domain, but must take its mutex and cannot close it. */
	domain->lock.thread_safe = true;
	domain->users++;
	domain->exiting = true;
	msg_worker_shut_down(domain->worker);
	domain_lock_resume(&domain->lock);
}

static struct braid_domain *next_exiting_domain(void)
{
	list_for_each(struct braid_domain, domain, &domains, entry) {
		if (domain->exiting) {
			domain->exiting = false;
			return domain;
		}
	}
	return NULL;
}

void process_exit(void)
{
	struct braid_domain *exiting;

	lock_list();
	list_for_each(struct braid_domain, domain, &domains, entry)
		shut_down_for_exit(domain);
	while ((exiting = next_exiting_domain())) {
		/* The wait may be long, so signals are unblocked and can end the process. */
		unlock_list();
		braid_domain_lock(exiting);
		braid_domain_linger(exiting);
		msg_worker_flush_acks(exiting->worker);
		exiting->users--;
		braid_domain_unlock(exiting);
		lock_list();
	}
	list_for_each(struct braid_domain, domain, &domains, entry)
		print_stats_once(domain);
	unlock_list();
}
