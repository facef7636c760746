// What happens to a process's descriptors, and to its host.
#define _GNU_SOURCE
#include <dirent.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "cases.h"

void every_descriptor_is_closed(void)
{
	struct device device = device_open();
	struct pair pair = working_pair(&device);
	for (int way = 0; way < 3; way++) {
		doing("way %d", way);
		int own = open("/dev/null", O_RDONLY);
		for (int fd = 3; way == 0 && fd < 1024; fd++)
			close(fd);
		if (way == 1)
			CHECK_EQ(close_range(3, ~0u, 0), 0);
		if (way == 2)
			closefrom(3);
		CHECK_EQ(fcntl(own, F_GETFD), -1);
		check_pair_works(&pair);
	}
	// These would get the numbers that were ours.
	int files[32];
	for (size_t i = 0; i < COUNT(files); i++)
		CHECK((files[i] = open(".", O_TMPFILE | O_RDWR, 0600)) >= 0);
	check_pair_works(&pair);
	pair_destroy(&pair);
	device_close(&device);
	for (size_t i = 0; i < COUNT(files); i++) {
		struct stat status;
		CHECK(fstat(files[i], &status) == 0 && status.st_size == 0);
	}
}

void every_descriptor_is_closed_behind_our_back(void)
{
	struct device device = device_open();
	struct pair pair = working_pair(&device);
	CHECK_EQ(syscall(SYS_close_range, 3, ~0u, 0), 0);
	pair_destroy(&pair);
	device_close(&device);
	device = device_open();
	working_pair(&device);
}

static bool is_stopped(pid_t process)
{
	char path[64], state;
	snprintf(path, sizeof path, "/proc/%d/stat", process);
	FILE *stat = fopen(path, "r");
	CHECK(stat);
	CHECK_EQ(fscanf(stat, "%*d (%*[^)]) %c", &state), 1);
	fclose(stat);
	return state == 'T';
}

void stop_process(pid_t process)
{
	CHECK_EQ(kill(process, SIGSTOP), 0);
	for (double end = now() + TIMEOUT_SECONDS; !is_stopped(process); usleep(1000))
		CHECK(now() < end);
}

void the_host_is_stopped(void)
{
	struct device device = device_open();
	struct pair pair = working_pair(&device);
	stop_process(getppid());
	for (int i = 0; i < 100; i++)
		check_pair_works(&pair);
	CHECK_EQ(kill(getppid(), SIGCONT), 0);
}

void the_host_is_killed(void)
{
	struct device device = device_open();
	struct pair pair = working_pair(&device);
	// With no receive, it stays outstanding.
	struct ibv_send_wr request = request_for(&pair.requester, 5, IBV_WR_SEND, &(struct area){0}, (struct remote){0});
	post_send(&pair.requester, &request);
	CHECK_EQ(kill(getppid(), SIGKILL), 0);
	queue_expect(&pair.requester.sends, 5, IBV_WC_WR_FLUSH_ERR);
	while (device_next_event(&device).event_type != IBV_EVENT_DEVICE_FATAL) {}
	pair_destroy(&pair);
	device_close(&device);
}

struct burden {
	long descriptors, kibibytes;
};

static struct burden burden_of_host(void)
{
	struct burden burden = {0};
	char path[64];
	snprintf(path, sizeof path, "/proc/%d/fd", getppid());
	DIR *directory = opendir(path);
	CHECK(directory);
	while (readdir(directory))
		burden.descriptors++;
	closedir(directory);
	burden.kibibytes = memory_of(getppid()).resident;
	return burden;
}

// A device has 1,022 ranges of QP numbers, and each of these takes two.
void a_thousand_short_processes(void)
{
	struct burden early = {0};
	for (int count = 0; count < 1000; count++) {
		doing("process %d", count);
		pid_t child = fork();
		if (child == 0) {
			struct device device = device_open();
			struct pair pair = working_pair(&device);
			// Those that rest before they are reused are in use by then.
			CHECK(pair.requester.qp->qp_num >> 14 < 100);
			(count % 2 ? exit : _exit)(0);
		}
		check_child_passed(child);
		if (count == 200)
			early = burden_of_host();
	}
	// The host may not yet have seen the last few end.
	struct burden late = burden_of_host();
	if (late.descriptors > early.descriptors + 40 || late.kibibytes > early.kibibytes + 800)
		FAIL("descriptors went from %ld to %ld, and KiB from %ld to %ld", early.descriptors, late.descriptors,
		     early.kibibytes, late.kibibytes);
}
