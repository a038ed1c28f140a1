// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* braid-sim: Braid's transport on a simulated fabric. */
#include <errno.h>
#include <stdlib.h>

#include "util/command.h"
#include "tools/braid-sim/simulation.h"

static int cannot_write(const char *name)
{
	fprintf(stderr, "braid-sim: cannot write %s: %s\n", name, strerror(errno));
	return EXIT_FAILURE;
}

static int simulate(const struct options *options, FILE *svg)
{
	static bool (*const runs[SCENARIOS])(struct simulation *, struct report *, FILE *) = {
		[SHARING] = run_sharing, [ALLREDUCE] = run_allreduce, [DOUBLING] = run_doubling
	};
	struct report report = { .json = options->json };
	struct simulation simulation;
	int status = EXIT_SUCCESS;

	simulation_init(&simulation, options);
	if ((runs[options->scenario] ?: run_completion)(&simulation, &report, svg))
		report_end(&report);
	else
		status = braid_print_error(&simulation.loop.error, EXIT_FAILURE);
	simulation_free(&simulation);
	return status;
}

/* The SVG file is opened before the run, so that a wrong name does not waste a long simulation. */
static int simulate_and_draw(const struct options *options)
{
	FILE *svg = fopen(options->svg, "w");
	int status;

	if (!svg)
		return cannot_write(options->svg);
	status = simulate(options, svg);
	if (fflush(svg) || ferror(svg))
		status = cannot_write(options->svg);
	fclose(svg);
	return status;
}

int main(int argc, char **argv)
{
	struct braid_error error;
	struct options options;
	int status = EXIT_SUCCESS;

	if (parse_sim_options(argc, argv, &options, &error))
		return braid_print_error(&error, EXIT_USAGE);
	if (options.help_text)
		fputs(options.help_text, stdout);
	else
		status = options.svg ? simulate_and_draw(&options) : simulate(&options, NULL);
	return fflush(stdout) ? cannot_write("the results") : status;
}
