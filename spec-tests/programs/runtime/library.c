// The calls of the C library that the device's library stands in front of.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <glob.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include "cases.h"

static atomic_bool stop;

static void *keep_busy(void *pair)
{
	while (!stop)
		check_pair_works(pair);
	return NULL;
}

void files_can_be_put_on_any_number(void)
{
	struct device device = device_open();
	struct pair pair = working_pair(&device);
	int umad = fcntl(open("/dev/infiniband/umad0", O_RDWR), F_DUPFD, 101), log = fcntl(fileno(tmpfile()), F_DUPFD, 100);
	pthread_t busy;
	CHECK(umad > 0 && log == 100 && pthread_create(&busy, NULL, keep_busy, &pair) == 0);
	// The device's descriptors move to the second range, and then on.
	for (int first = 3; first < 1000; first += 509)
		for (int fd = first; fd < first + 30; fd++)
			CHECK_EQ(fd % 2 ? dup2(log, fd) : dup3(log, fd, O_CLOEXEC), fd);
	stop = true;
	CHECK_EQ(pthread_join(busy, NULL), 0);
	// A stop and a continue restart the system calls that threads were waiting in.
	pid_t self = getpid(), child = fork();
	if (!child)
		_exit(kill(self, SIGSTOP) || usleep(20000) || kill(self, SIGCONT));
	check_child_passed(child);
	check_pair_works(&pair);
	working_pair(&device);
	CHECK_EQ(ibv_close_device(device.context), 0);
	struct stat status;
	for (int fd = 3; fd < 33; fd++)
		CHECK(fstat(fd, &status) == 0 && S_ISREG(status.st_mode) && status.st_size == 0);
}

static volatile sig_atomic_t calls;

static void count(int signal)
{
	calls += signal != 0;
}

// Python's subprocess does all this there.
void a_child_of_vfork_leaves_its_parent_alone(void)
{
	static struct device device;
	static struct pair pair;
	device = device_open();
	pair = working_pair(&device);
	signal(SIGSEGV, count);
	pid_t child = vfork();
	if (!child) {
		for (int fd = 3; fd < 30; fd++)
			dup2(STDERR_FILENO, fd);
		sigaction(SIGSEGV, &(struct sigaction){.sa_handler = SIG_DFL}, NULL);
		_exit(0);
	}
	check_child_passed(child);
	check_pair_works(&pair);
	CHECK(raise(SIGSEGV) == 0 && calls == 1);
}

#define CHECK_EFAULT(call) (errno = 0, CHECK((call) == -1), CHECK_EQ(errno, EFAULT))

void a_bad_pointer_gives_efault(void)
{
	char *pages = mmap(NULL, 8192, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), text[64];
	int ends[2];
	struct stat status;
	CHECK(mprotect(pages + 4096, 4096, PROT_NONE) == 0 && pipe(ends) == 0);
	CHECK(open("/dev/infiniband/rdma_cm", O_RDWR) >= 0);
	// The second starts as one of the device's paths, and has no end.
	char *paths[] = {pages + 4096, memcpy(pages + 4096 - 10, "/sys/class", 10)};
	for (size_t i = 0; i < COUNT(paths); i++) {
		char *volatile bad = paths[i];
		CHECK_EFAULT(open(bad, O_RDONLY));
		CHECK_EFAULT(openat(AT_FDCWD, bad, O_RDONLY));
		CHECK_EFAULT(stat(bad, &status));
		CHECK_EFAULT(access(bad, F_OK));
		CHECK_EFAULT(readlink(bad, text, sizeof text));
		CHECK(readlink(bad, text, 0) == -1 && errno == EINVAL);
		CHECK_EFAULT(chdir(bad));
		CHECK_EFAULT(fopen(bad, "r") ? 0 : -1);
		CHECK_EFAULT(write(ends[1], bad, 24));
		CHECK_EFAULT(getrlimit(RLIMIT_MEMLOCK, (void *)bad));
		CHECK_EFAULT(setrlimit(RLIMIT_MEMLOCK, (void *)bad));
	}
}

void paths_resolve_and_globs_match(void)
{
	glob_t found;
	CHECK(!strcmp(realpath("/proc/.", NULL) ?: "", "/proc"));
	CHECK(!strcmp(realpath("/sys/class/infiniband/emu0/ports/..", NULL) ?: "", "/sys/class/infiniband/emu0"));
	CHECK(!strcmp(canonicalize_file_name("/dev/infiniband/.") ?: "", "/dev/infiniband"));
	CHECK_EQ(glob("/sys/class/infiniband/*/ports/*/stat?", 0, NULL, &found), 0);
	CHECK_EQ(glob("/proc/self/stat[u]s", GLOB_APPEND, NULL, &found), 0);
	CHECK(found.gl_pathc == 2 && !(found.gl_flags & GLOB_ALTDIRFUNC));
	CHECK(!strcmp(found.gl_pathv[0], "/sys/class/infiniband/emu0/ports/1/state"));
	CHECK_EQ(glob("/dev/infiniband/none*", 0, NULL, &found), GLOB_NOMATCH);
}

void a_wrapper_leaves_errno_and_dlerror_alone(void)
{
	struct device device = device_open();
	void *page = mmap(NULL, 4096, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	CHECK(ibv_reg_mr(device.pd, page, 4096, 0) && !dlopen("/no/such/library", RTLD_NOW));
	errno = EDOM;
	CHECK(access("/sys/class/infiniband/emu0", F_OK) == 0 && dup2(1, device.context->async_fd) >= 0);
	CHECK(mprotect(page, 4096, PROT_NONE) == 0 && munmap(page, 4096) == 0);
	CHECK_EQ(errno, EDOM);
	CHECK(strstr(dlerror() ?: "", "/no/such/library"));
}

// An older C library lacks these, and a program that looks for them finds ours.
void what_a_program_finds_by_name_works(void)
{
	int (*status_of)(int, const char *, struct stat *, int) = dlsym(RTLD_DEFAULT, "fstatat64");
	void (*close_from)(int) = dlsym(RTLD_DEFAULT, "closefrom");
	struct stat status;
	CHECK(status_of(AT_FDCWD, "/sys/class/infiniband/emu0", &status, 0) == 0 && S_ISDIR(status.st_mode));
	CHECK(status_of(AT_FDCWD, "/proc/self", &status, AT_SYMLINK_NOFOLLOW) == 0 && S_ISLNK(status.st_mode));
	struct device device = device_open();
	struct pair pair = working_pair(&device);
	CHECK_EQ(dup2(1, 700), 700);
	close_from(3);
	CHECK_EQ(fcntl(700, F_GETFD), -1);
	check_pair_works(&pair);
}

static pthread_mutex_t own_lock = PTHREAD_MUTEX_INITIALIZER;
static struct device *forking_device;

static void use_device(void)
{
	CHECK_EQ(ibv_dereg_mr(ibv_reg_mr(forking_device->pd, &own_lock, 1, 0)), 0);
}

static void before_fork(void)
{
	pthread_mutex_lock(&own_lock);
	use_device();
}

static void in_parent(void)
{
	use_device();
	pthread_mutex_unlock(&own_lock);
}

static void in_child(void)
{
	working_pair(forking_device);
}

static void *use_device_under_lock(void *unused)
{
	for (; !stop; usleep(50)) {
		before_fork();
		in_parent();
	}
	return unused;
}

// This runs before any library's constructor.
static void register_handlers(int argc, char **argv)
{
	if (argc == 2 && !strcmp(argv[1], "verbs_work_in_fork_handlers"))
		pthread_atfork(before_fork, in_parent, in_child);
}
__attribute__((used, section(".preinit_array"))) static void (*const at_start)(int, char **) = register_handlers;

void verbs_work_in_fork_handlers(void)
{
	struct device device = device_open();
	pthread_t thread;
	forking_device = &device;
	working_pair(&device);
	CHECK_EQ(pthread_atfork(use_device, use_device, use_device), 0);
	CHECK_EQ(pthread_create(&thread, NULL, use_device_under_lock, NULL), 0);
	for (int round = 0; round < 20; round++) {
		pid_t child = fork();
		if (!child)
			_exit(0);
		check_child_passed(child);
	}
	stop = true;
	CHECK_EQ(pthread_join(thread, NULL), 0);
}
