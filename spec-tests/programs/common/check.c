#include "check.h"

#include <fcntl.h>
#include <poll.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

static const char *current_case = "";
static _Thread_local char activity[256];

void fail(const char *file, int line, const char *format, ...)
{
	va_list arguments;
	va_start(arguments, format);
	flockfile(stderr);
	fprintf(stderr, "FAILED %s at %s:%d: ", current_case, file, line);
	vfprintf(stderr, format, arguments);
	fputc('\n', stderr);
	if (*activity)
		fprintf(stderr, "  while checking %s\n", activity);
	va_end(arguments);
	// Other threads may be inside the library, so exit handlers must not run.
	_exit(1);
}

void check_equal(const char *file, int line, const char *actual_text, long long actual, const char *expected_text,
		 long long expected)
{
	if (actual != expected)
		fail(file, line, "%s is %lld, expected %s (%lld)", actual_text, actual, expected_text, expected);
}

void doing(const char *format, ...)
{
	va_list arguments;
	va_start(arguments, format);
	vsnprintf(activity, sizeof activity, format, arguments);
	va_end(arguments);
}

double now(void)
{
	struct timespec time;
	clock_gettime(CLOCK_MONOTONIC, &time);
	return time.tv_sec + time.tv_nsec / 1e9;
}

bool readable_within(int fd, int milliseconds)
{
	struct pollfd entry = {.fd = fd, .events = POLLIN};
	CHECK(poll(&entry, 1, milliseconds) >= 0);
	return entry.revents & POLLIN;
}

void set_nonblocking(int fd)
{
	CHECK_EQ(fcntl(fd, F_SETFL, fcntl(fd, F_GETFL) | O_NONBLOCK), 0);
}

void write_all(int fd, const void *bytes, size_t length)
{
	CHECK_EQ(write(fd, bytes, length), length);
}

void read_all(int fd, void *bytes, size_t length)
{
	for (size_t done = 0; done < length;) {
		ssize_t got = read(fd, (char *)bytes + done, length - done);
		if (got <= 0)
			FAIL("the other process went away");
		done += got;
	}
}

void check_child_passed(pid_t child)
{
	int wait_status;
	CHECK_EQ(waitpid(child, &wait_status, 0), child);
	CHECK_EQ(wait_status, 0);
}

struct kibibytes memory_of(pid_t process)
{
	char path[64];
	long resident, shared, page = getpagesize() / 1024;
	snprintf(path, sizeof path, "/proc/%d/statm", process);
	FILE *file = fopen(path, "r");
	CHECK(file && fscanf(file, "%*d %ld %ld", &resident, &shared) == 2);
	fclose(file);
	return (struct kibibytes){resident * page, (resident - shared) * page};
}

static void run_case(const struct test_case *test)
{
	current_case = test->name;
	*activity = 0;
	test->run();
	printf("ok %s\n", test->name);
	// A later case may fork, and its child must not inherit this line.
	fflush(stdout);
}

int run_cases(const struct test_case *cases, size_t count, int argc, char **argv)
{
	if (argc == 2 && !strcmp(argv[1], "--list")) {
		for (size_t i = 0; i < count; i++)
			puts(cases[i].name);
		return 0;
	}
	if (argc == 1)
		for (size_t i = 0; i < count; i++)
			run_case(&cases[i]);
	for (int argument = 1; argument < argc; argument++) {
		size_t i = 0;
		while (i < count && strcmp(cases[i].name, argv[argument]))
			i++;
		if (i == count) {
			fprintf(stderr, "no case is named %s: --list prints the names\n", argv[argument]);
			return 2;
		}
		run_case(&cases[i]);
	}
	return 0;
}
