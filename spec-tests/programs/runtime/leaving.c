// Processes that leave straight after a post, or as soon as they see their data.
#include <signal.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <sys/time.h>

#include "cases.h"

enum way { EXIT, EXIT_AT_ONCE, QUICK_EXIT, SYSTEM_CALL, EXEC_LIST, EXEC_VECTOR, DESTROY_QP, CLOSE_DEVICE, WAYS };
enum { POSTS = 40 };

static _Noreturn void leave(enum way way, struct endpoint *endpoint)
{
	switch (way) {
	case EXIT:
		exit(0);
	case QUICK_EXIT:
		quick_exit(0);
	case SYSTEM_CALL:
		_exit(syscall(SYS_exit_group, 0));
	case EXEC_LIST:
		// Some of these are passed on the stack.
		execlp("test", "test", "a", "-a", "b", "-a", "c", "-a", "d", "=", "d", NULL);
		_exit(1);
	case EXEC_VECTOR:
		execvp("true", (char *[]){"true", NULL});
		_exit(1);
	case DESTROY_QP:
		_exit(ibv_destroy_qp(endpoint->qp));
	case CLOSE_DEVICE:
		_exit(ibv_close_device(endpoint->device->context));
	default:
		_exit(0);
	}
}

void posts_arrive_however_their_sender_leaves(void)
{
	struct area nothing = {0};
	for (int round = 0; round < 2 * WAYS; round++) {
		doing("way %d, on %s", round % WAYS, round < WAYS ? "RC" : "UD");
		int socket;
		pid_t sender = fork_with_socket(&socket);
		struct device device = device_open();
		struct endpoint endpoint = endpoint_create(&device, (struct options){.type = round < WAYS ? IBV_QPT_RC : IBV_QPT_UD});
		struct area room = area_create(device.pd, 40, 1, 0);
		endpoint_connect_over(&endpoint, socket);
		if (!sender) {
			read_all(socket, &(char){0}, 1);
			for (int i = 0; i < POSTS; i++) {
				struct ibv_send_wr request = request_for(&endpoint, i, IBV_WR_SEND, &nothing, (struct remote){0});
				post_send(&endpoint, &request);
			}
			leave(round % WAYS, &endpoint);
		}
		for (int i = 0; i < POSTS; i++)
			post_receive(&endpoint, i, &room);
		write_all(socket, "", 1);
		for (int i = 0; i < POSTS; i++)
			queue_expect(&endpoint.receives, i, IBV_WC_SUCCESS);
		check_child_passed(sender);
		CHECK(ibv_close_device(device.context) == 0 && close(socket) == 0);
	}
}

// It is a race, hence the rounds.
void a_target_that_leaves_at_once_has_acknowledged(void)
{
	for (int round = 0; round < 6 * WAYS; round++) {
		doing("way %d", round % WAYS);
		int socket;
		pid_t target = fork_with_socket(&socket);
		struct device device = device_open();
		struct endpoint endpoint = endpoint_create(&device, (struct options){.type = IBV_QPT_RC});
		struct area area = area_create(device.pd, 8, 1, 0);
		struct remote place = remote_of(&area);
		volatile uint64_t *word = (uint64_t *)place.address;
		*word = target != 0;
		endpoint_connect_over(&endpoint, socket);
		if (!target) {
			write_all(socket, &place, sizeof place);
			while (!*word)
				continue;
			leave(round % WAYS, &endpoint);
		}
		read_all(socket, &place, sizeof place);
		struct ibv_send_wr request = request_for(&endpoint, 1, IBV_WR_RDMA_WRITE, &area, place);
		post_send(&endpoint, &request);
		queue_expect(&endpoint.sends, 1, IBV_WC_SUCCESS);
		check_child_passed(target);
		CHECK(ibv_close_device(device.context) == 0 && close(socket) == 0);
	}
}

static void leave_at_once(int signal)
{
	_exit(signal != SIGALRM);
}

void a_handler_can_leave_from_inside_malloc(void)
{
	for (int round = 0; round < 20; round++) {
		pid_t child = fork();
		if (!child) {
			struct device device = device_open();
			struct pair pair = working_pair(&device);
			signal(SIGALRM, leave_at_once);
			CHECK_EQ(setitimer(ITIMER_REAL, &(struct itimerval){.it_value.tv_usec = 1000}, NULL), 0);
			for (void *volatile block;; free(block)) {
				block = malloc(5000);
				if (round % 2)
					queue_check_empty(&pair.requester.sends);
			}
		}
		check_child_passed(child);
	}
}

// As qperf's server does. POSIX does not promise it, but it works in a program with one thread.
static void run_exit_handlers(int signal)
{
	exit(signal != SIGALRM);
}

void a_handler_can_leave_from_inside_fork(void)
{
	for (int round = 0; round < 20; round++) {
		pid_t child = fork();
		if (!child) {
			struct device device;
			if (!round) {
				device = device_open();
				working_pair(&device);
			}
			signal(SIGALRM, round % 2 ? run_exit_handlers : leave_at_once);
			signal(SIGCHLD, SIG_IGN);
			CHECK_EQ(setitimer(ITIMER_REAL, &(struct itimerval){.it_value.tv_usec = 2000}, NULL), 0);
			while (fork())
				continue;
			_exit(0);
		}
		check_child_passed(child);
	}
}

void a_fork_keeps_the_signal_mask(void)
{
	sigset_t mask;
	CHECK(sigemptyset(&mask) == 0 && sigaddset(&mask, SIGUSR1) == 0 && sigprocmask(SIG_SETMASK, &mask, NULL) == 0);
	pid_t child = fork();
	CHECK_EQ(sigprocmask(SIG_BLOCK, NULL, &mask), 0);
	for (int signal = 1; signal <= SIGRTMAX; signal++)
		CHECK_EQ(sigismember(&mask, signal), signal == SIGUSR1);
	if (!child)
		_exit(0);
	check_child_passed(child);
}
