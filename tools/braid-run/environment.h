/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* Edits this process's environment, and remembers the names for --print. No failure returns. */
#ifndef BRAID_TOOLS_BRAID_RUN_ENVIRONMENT_H
#define BRAID_TOOLS_BRAID_RUN_ENVIRONMENT_H

/* braid-run's own failures have env(1)'s status, since the lower ones are the command's. */
#define EXIT_REFUSED 125

/* Returns the formatted text, which the caller frees. */
char *format_text(const char *format, ...) __attribute__((format(printf, 1, 2)));

void set_variable(const char *name, const char *value);
/* Keeps the user's value, if there is one. */
void set_default(const char *name, const char *value);
/* Does the same for a variable that selects the network, and warns if the user's value differs. */
void select_network(const char *name, const char *value);
/* These add an item to a list, unless the list has it. */
void append_item(const char *name, char separator, const char *item);
void prepend_item(const char *name, char separator, const char *item);
/* Adds a library in the directory to LD_PRELOAD. */
void preload(const char *directory, const char *library);
/* Remembers the user's variables whose names begin with prefix, and changes none of them. */
void keep_variables(const char *prefix);

/* The names that the functions above have remembered, in order, ending with NULL. */
const char *const *variable_names(void);
/* Prints those variables as shell commands. */
void print_variables(void);

#endif
