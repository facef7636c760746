// The program's handlers and masks.
#define _GNU_SOURCE
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>

#include "cases.h"

// Makes the device fault, as no call can forewarn it: the file behind a region is cut short.
// Returns the region's page, which faults for the program too.
static volatile char *make_the_device_fault(struct device *device)
{
	int file = memfd_create("short", 0);
	CHECK_EQ(ftruncate(file, 4096), 0);
	void *page = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
	struct ibv_mr *mr = ibv_reg_mr(device->pd, page, 4096, FULL_ACCESS);
	CHECK(mr && ftruncate(file, 0) == 0);
	struct pair pair = pair_create(device, (struct options){.type = IBV_QPT_RC});
	// The posting thread itself reads the source.
	struct ibv_sge source = {(uintptr_t)page, 4096, mr->lkey};
	post_send(&pair.requester, &(struct ibv_send_wr){.opcode = IBV_WR_SEND, .sg_list = &source, .num_sge = 1});
	queue_expect(&pair.requester.sends, 0, IBV_WC_LOC_PROT_ERR);
	return page;
}

static sigjmp_buf after_fault;
static volatile sig_atomic_t faults;

static void on_fault(int signal)
{
	faults++;
	siglongjmp(after_fault, signal);
}

void a_handler_sees_the_programs_faults_and_none_of_ours(void)
{
	static struct device device;
	static int round;
	device = device_open();
	working_pair(&device);
	for (; round < 2; round++) {
		if (round)
			CHECK(signal(SIGBUS, on_fault) == on_fault);
		else
			CHECK_EQ(sigaction(SIGBUS, &(struct sigaction){.sa_handler = on_fault}, NULL), 0);
		static volatile char *page;
		page = NULL;
		if (!sigsetjmp(after_fault, 1)) {
			page = make_the_device_fault(&device);
			*page = 1;
		}
		CHECK(page && faults == round + 1);
	}
}

void a_thread_that_blocks_every_signal_survives_our_faults(void)
{
	struct device device = device_open();
	sigset_t all, after;
	working_pair(&device);
	sigfillset(&all);
	CHECK_EQ(pthread_sigmask(SIG_BLOCK, &all, NULL), 0);
	make_the_device_fault(&device);
	CHECK(pthread_sigmask(SIG_BLOCK, NULL, &after) == 0 && sigismember(&after, SIGBUS) && sigismember(&after, SIGSEGV));
}

static volatile sig_atomic_t calls;

static void count(int signal)
{
	calls += signal != 0;
}

static struct sigaction action_of(int signal)
{
	struct sigaction action;
	CHECK_EQ(sigaction(signal, NULL, &action), 0);
	return action;
}

void handlers_read_back_as_they_were_set(void)
{
	const int flags = SA_SIGINFO | SA_RESETHAND | SA_RESTART | SA_ONSTACK | SA_NODEFER;
	struct sigaction once = {.sa_handler = count, .sa_flags = SA_RESETHAND | SA_ONSTACK};
	sigaddset(&once.sa_mask, SIGHUP);
	CHECK_EQ(sigaction(SIGUSR1, &once, NULL), 0);
	struct device device = device_open();
	working_pair(&device);
	CHECK(action_of(SIGSEGV).sa_handler == SIG_DFL && !(action_of(SIGSEGV).sa_flags & flags));
	CHECK(sigaction(SIGUSR2, &once, NULL) == 0 && sigaction(SIGSEGV, &once, NULL) == 0);
	const int signals[] = {SIGUSR1, SIGUSR2, SIGSEGV};
	for (size_t i = 0; i < COUNT(signals); i++) {
		doing("signal %d", signals[i]);
		struct sigaction shown = action_of(signals[i]);
		CHECK(shown.sa_handler == count && (shown.sa_flags & flags) == once.sa_flags && sigismember(&shown.sa_mask, SIGHUP));
		CHECK(raise(signals[i]) == 0 && calls == (int)i + 1 && action_of(signals[i]).sa_handler == SIG_DFL);
	}
	CHECK(sigaction(SIGKILL, &once, NULL) == -1 && errno == EINVAL);
	CHECK(sigaction(1000, &once, NULL) == -1 && errno == EINVAL);
}

static int to_peer;

// It lasts until the peer has had an answer from this process.
static void wait_for_peer(int signal)
{
	char byte = signal;
	write_all(to_peer, &byte, 1);
	read_all(to_peer, &byte, 1);
}

void a_slow_handler_holds_up_no_peer(void)
{
	pid_t target = fork_with_socket(&to_peer);
	struct device device = device_open();
	struct endpoint endpoint = endpoint_create(&device, (struct options){.type = IBV_QPT_RC});
	struct area word = area_create(device.pd, 8, 1, 0);
	struct remote place = remote_of(&word);
	signal(SIGUSR1, wait_for_peer);
	endpoint_connect_over(&endpoint, to_peer);
	if (!target) {
		write_all(to_peer, &place, sizeof place);
		for (;;)
			queue_check_empty(&endpoint.receives);
	}
	read_all(to_peer, &place, sizeof place);
	for (int round = 0; round < 100; round++) {
		char byte;
		usleep(300);
		CHECK_EQ(kill(target, SIGUSR1), 0);
		read_all(to_peer, &byte, 1);
		struct ibv_send_wr request = request_for(&endpoint, round, IBV_WR_RDMA_READ, &word, place);
		post_send(&endpoint, &request);
		queue_expect(&endpoint.sends, round, IBV_WC_SUCCESS);
		write_all(to_peer, &byte, 1);
	}
	CHECK(kill(target, SIGKILL) == 0 && waitpid(target, NULL, 0) == target);
}

enum { QUEUED = 500 };
static atomic_int arrivals[QUEUED], arrived;

static void note_arrival(int signal, siginfo_t *info, void *context)
{
	(void)signal, (void)context;
	arrivals[info->si_value.sival_int]++;
	arrived++;
}

static void *queue_signals(void *poller)
{
	for (int i = 0; i < QUEUED; i++, usleep(20))
		CHECK_EQ(pthread_sigqueue(*(pthread_t *)poller, SIGRTMIN, (union sigval){.sival_int = i}), 0);
	return NULL;
}

void every_queued_signal_arrives_once(void)
{
	struct device device = device_open();
	struct pair pair = working_pair(&device);
	pthread_t self = pthread_self(), sender;
	CHECK_EQ(sigaction(SIGRTMIN, &(struct sigaction){.sa_sigaction = note_arrival, .sa_flags = SA_SIGINFO | SA_NODEFER}, NULL), 0);
	CHECK_EQ(pthread_create(&sender, NULL, queue_signals, &self), 0);
	for (double start = now(); arrived < QUEUED; queue_check_empty(&pair.requester.sends))
		CHECK(now() - start < TIMEOUT_SECONDS);
	CHECK_EQ(pthread_join(sender, NULL), 0);
	for (int i = 0; i < QUEUED; i++)
		CHECK_EQ(arrivals[i], 1);
	sigset_t mask;
	CHECK(pthread_sigmask(SIG_BLOCK, NULL, &mask) == 0 && !sigismember(&mask, SIGRTMIN));
}

static void note_order(int signal, siginfo_t *info, void *context)
{
	(void)signal, (void)context;
	arrivals[arrived++] = info->si_value.sival_int;
}

static void *queue_bursts(void *poller)
{
	for (int i = 0; i < QUEUED; i++) {
		CHECK_EQ(pthread_sigqueue(*(pthread_t *)poller, SIGRTMIN, (union sigval){.sival_int = i}), 0);
		if (i % 10 == 0)
			usleep(200);
	}
	return NULL;
}

void queued_signals_keep_their_order(void)
{
	struct device device = device_open();
	struct pair pair = working_pair(&device);
	pthread_t self = pthread_self(), sender;
	CHECK_EQ(sigaction(SIGRTMIN, &(struct sigaction){.sa_sigaction = note_order, .sa_flags = SA_SIGINFO}, NULL), 0);
	CHECK_EQ(pthread_create(&sender, NULL, queue_bursts, &self), 0);
	for (double start = now(); arrived < QUEUED; queue_check_empty(&pair.requester.sends))
		CHECK(now() - start < TIMEOUT_SECONDS);
	CHECK_EQ(pthread_join(sender, NULL), 0);
	for (int i = 0; i < QUEUED; i++)
		CHECK_EQ(arrivals[i], i);
}
