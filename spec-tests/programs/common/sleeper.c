#include "sleeper.h"

#include <stdio.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "check.h"

struct start {
	void *(*wait)(void *);
	void *argument;
	_Atomic long id;
};

static void *begin(void *pointer)
{
	struct start *start = pointer;
	void *(*wait)(void *) = start->wait, *argument = start->argument;
	start->id = syscall(SYS_gettid);
	return wait(argument);
}

static bool is_reading(long id)
{
	char path[64];
	long number;
	snprintf(path, sizeof path, "/proc/self/task/%ld/syscall", id);
	FILE *file = fopen(path, "r");
	CHECK(file);
	// A thread that is not blocked shows a word.
	bool blocked = fscanf(file, "%ld", &number) == 1;
	fclose(file);
	return blocked && (number == SYS_read || number == SYS_recvfrom);
}

pthread_t sleeper_start(void *(*wait)(void *), void *argument)
{
	pthread_t thread;
	struct start start = {wait, argument, 0};
	CHECK_EQ(pthread_create(&thread, NULL, begin, &start), 0);
	for (double end = now() + TIMEOUT_SECONDS; !start.id || !is_reading(start.id); usleep(1000))
		CHECK(now() < end);
	return thread;
}

void sleeper_cancel(pthread_t thread)
{
	void *result;
	CHECK_EQ(pthread_cancel(thread), 0);
	CHECK_EQ(pthread_join(thread, &result), 0);
	CHECK(result == PTHREAD_CANCELED);
}
