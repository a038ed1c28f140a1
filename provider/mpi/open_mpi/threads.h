/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/*
 * Open MPI 5.0 installs its internal headers without those of its pthreads component, which they
 * include. This header takes their place, with the names that the other headers use.
 */
#ifndef BRAID_PROVIDER_MPI_OPEN_MPI_THREADS_H
#define BRAID_PROVIDER_MPI_OPEN_MPI_THREADS_H

#include <pthread.h>
#include <sched.h>

#undef MCA_threads_base_include_HEADER
#undef MCA_threads_mutex_base_include_HEADER
#undef MCA_threads_tsd_base_include_HEADER
#define MCA_threads_base_include_HEADER <pthread.h>
#define MCA_threads_mutex_base_include_HEADER <pthread.h>
#define MCA_threads_tsd_base_include_HEADER <pthread.h>

#define opal_thread_internal_mutex_t pthread_mutex_t
#define opal_thread_internal_mutex_init(mutex, recursive) pthread_mutex_init(mutex, NULL)
#define opal_thread_internal_mutex_destroy pthread_mutex_destroy
#define opal_thread_internal_mutex_lock pthread_mutex_lock
#define opal_thread_internal_mutex_trylock pthread_mutex_trylock
#define opal_thread_internal_mutex_unlock pthread_mutex_unlock
#define opal_thread_internal_cond_t pthread_cond_t
#define opal_thread_internal_cond_init(condition) pthread_cond_init(condition, NULL)
#define opal_thread_internal_cond_destroy pthread_cond_destroy
#define opal_thread_internal_cond_signal pthread_cond_signal

static inline void opal_thread_yield(void)
{
	sched_yield();
}

#endif
