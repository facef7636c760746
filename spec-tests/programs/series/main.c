// Makes seeded random series of calls, with ordinary mistakes among them, and prints their transcripts.
//
//   series [--kernel] NAME...
//
// A name is KIND:SEED, KIND:FIRST-LAST, or KIND:SEED:STEP,STEP,... for only those steps.
#define _GNU_SOURCE
#include <fcntl.h>
#include <infiniband/verbs.h>
#include <sched.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "series.h"

static const struct kind *const kinds[] = {&verbs_series, &cm_series};

bool kernel_device;
static uint64_t random_state;
static int percent_wrong, load_average;

// Shared with the parent, so that a crash loses none of it.
static struct {
	int step;
	size_t length;
	char text[1 << 20];
} *transcript;

// SplitMix64.
uint32_t below(uint32_t bound)
{
	uint64_t bits = random_state += 0x9e3779b97f4a7c15;
	bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9;
	bits = (bits ^ bits >> 27) * 0x94d049bb133111eb;
	return (bits ^ bits >> 31) % bound;
}

bool chance(int percent)
{
	return (int)below(100) < percent;
}

bool mistake(void)
{
	return chance(percent_wrong);
}

void run_one_of(const struct weighted_step *steps, size_t count)
{
	int total = 0;
	for (size_t i = 0; i < count; i++)
		total += steps[i].weight;
	for (int drawn = below(total); drawn >= steps->weight; steps++)
		drawn -= steps->weight;
	steps->run();
}

static void append(const char *format, va_list arguments)
{
	char *text = transcript->text;
	CHECK(transcript->length < sizeof transcript->text - 4096);
	if (text[transcript->length - 1] == '\n')
		transcript->length += sprintf(text + transcript->length, "%d ", transcript->step);
	transcript->length += vsprintf(text + transcript->length, format, arguments);
}

void put(const char *format, ...)
{
	va_list arguments;
	va_start(arguments, format);
	append(format, arguments);
	va_end(arguments);
}

void say(const char *format, ...)
{
	va_list arguments;
	va_start(arguments, format);
	append(format, arguments);
	va_end(arguments);
	transcript->text[transcript->length++] = '\n';
}

const char *outcome(int error)
{
	return error ? strerrorname_np(error) ?: "an unknown error" : "ok";
}

void await_idle_kernel(void)
{
	for (;; sched_yield()) {
		char text[128] = "";
		CHECK(pread(load_average, text, sizeof text - 1, 0) > 0);
		// The fourth field counts the threads that can run, and then all threads.
		if (strstr(text, " 1/"))
			return;
	}
}

static bool is_listed(int step, const char *steps)
{
	for (char *end; *steps; steps = end + (*end != 0))
		if (strtol(steps, &end, 10) == step)
			return true;
	return false;
}

static void begin_step(uint64_t seed, int step)
{
	transcript->step = step;
	random_state = seed << 32 | step;
}

static void play(const struct kind *kind, uint64_t seed, const char *steps)
{
	alarm(3 * TIMEOUT_SECONDS);
	begin_step(seed, 0);
	percent_wrong = PICK(1, 2, 4, 8);
	kind->begin();
	for (int step = 1; step <= kind->steps; step++) {
		begin_step(seed, step);
		if (!steps || is_listed(step, steps))
			kind->step();
	}
	begin_step(seed, kind->steps + 1);
	kind->end();
}

static void run_series(const struct kind *kind, unsigned seed, const char *steps)
{
	transcript->length = sprintf(transcript->text, "# %s:%u%s%.1000s\n", kind->name, seed, steps ? ":" : "", steps ?: "");
	pid_t child = fork();
	CHECK(child >= 0);
	if (!child) {
		play(kind, seed, steps);
		_exit(0);
	}
	int status;
	CHECK_EQ(waitpid(child, &status, 0), child);
	if (WIFSIGNALED(status))
		say("killed by SIG%s", sigabbrev_np(WTERMSIG(status)));
	else if (status)
		say("the series gave up");
	write_all(STDOUT_FILENO, transcript->text, transcript->length);
}

static void run_named(const char *name)
{
	size_t length = strcspn(name, ":");
	for (size_t i = 0; i < COUNT(kinds); i++) {
		if (!name[length] || strlen(kinds[i]->name) != length || strncmp(name, kinds[i]->name, length))
			continue;
		char *rest;
		unsigned first = strtoul(name + length + 1, &rest, 10);
		unsigned last = *rest == '-' ? strtoul(rest + 1, &rest, 10) : first;
		for (unsigned seed = first; seed <= last; seed++)
			run_series(kinds[i], seed, *rest == ':' ? rest + 1 : NULL);
		return;
	}
	FAIL("%s names no series", name);
}

int main(int argc, char **argv)
{
	transcript = mmap(NULL, sizeof *transcript, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	CHECK(transcript != MAP_FAILED);
	// Some mistakes crash a program.
	CHECK_EQ(setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0}), 0);
	kernel_device = argc > 1 && !strcmp(argv[1], "--kernel");
	if (kernel_device) {
		CHECK_EQ(sysconf(_SC_NPROCESSORS_ONLN), 1);
		CHECK_EQ(sched_setscheduler(0, SCHED_IDLE, &(struct sched_param){0}), 0);
		// libibverbs loads its providers here, once for all the series.
		ibv_free_device_list(ibv_get_device_list(NULL));
		CHECK((load_average = open("/proc/loadavg", O_RDONLY)) >= 0);
	}
	for (int i = 1 + kernel_device; i < argc; i++)
		run_named(argv[i]);
	return 0;
}
