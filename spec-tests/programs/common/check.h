// Assertions, deadlines and the case runner.
#pragma once
#include <errno.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

#define COUNT(array) (sizeof(array) / sizeof *(array))

// Seconds to wait for something that must happen. Long, because CI machines stall.
#define TIMEOUT_SECONDS 20

#define FAIL(...) fail(__FILE__, __LINE__, __VA_ARGS__)
#define CHECK(condition) ((condition) ? (void)0 : FAIL("%s is false (errno %d)", #condition, errno))
#define CHECK_EQ(actual, expected) check_equal(__FILE__, __LINE__, #actual, actual, #expected, expected)
// For verbs that return an object: the call gives NULL and sets errno to `code`.
#define CHECK_REFUSED(call, code) (errno = 0, CHECK((call) == NULL), CHECK_EQ(errno, code))

_Noreturn void fail(const char *file, int line, const char *format, ...) __attribute__((format(printf, 3, 4)));
void check_equal(const char *file, int line, const char *actual_text, long long actual, const char *expected_text,
		 long long expected);

// Says what this thread is checking. A failure prints it.
void doing(const char *format, ...) __attribute__((format(printf, 1, 2)));

double now(void);
bool readable_within(int fd, int milliseconds);
void set_nonblocking(int fd);
void write_all(int fd, const void *bytes, size_t length);
void read_all(int fd, void *bytes, size_t length);
void check_child_passed(pid_t child);

// A process's resident memory, and the part of it that is neither a file's nor shared.
struct kibibytes {
	long resident, anonymous;
};
struct kibibytes memory_of(pid_t process);

struct test_case {
	const char *name;
	void (*run)(void);
};

// Runs the cases that the arguments name, or all of them, and prints "ok NAME" after each.
// `--list` prints the names.
int run_cases(const struct test_case *cases, size_t count, int argc, char **argv);
