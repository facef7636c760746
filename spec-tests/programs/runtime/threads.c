// Threads, for ThreadSanitizer to judge.
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "cases.h"

enum { MESSAGES = 30 };

// Plain memory, which only a completion hands from thread to thread.
static int notes[MESSAGES];

static void *receive_all(void *endpoint)
{
	for (int i = 0; i < MESSAGES; i++) {
		queue_expect(&((struct endpoint *)endpoint)->receives, i, IBV_WC_SUCCESS);
		CHECK_EQ(notes[i], i + 1);
	}
	return NULL;
}

static void *reap_all(void *endpoint)
{
	for (int i = 0; i < MESSAGES; i++) {
		queue_expect(&((struct endpoint *)endpoint)->sends, i, IBV_WC_SUCCESS);
		CHECK_EQ(notes[i], i + 1);
	}
	return NULL;
}

void threads_hand_work_over_through_completions(void)
{
	struct device device = device_open();
	struct pair pair = working_pair(&device);
	struct area source = area_create(device.pd, 5000, 1, 0), target = area_create(device.pd, 5000, 1, 1);
	pthread_t receiver, reaper;
	CHECK(!pthread_create(&receiver, NULL, receive_all, &pair.responder) && !pthread_create(&reaper, NULL, reap_all, &pair.requester));
	for (int i = 0; i < MESSAGES; i++, usleep(1000)) {
		post_receive(&pair.responder, i, &target);
		notes[i] = i + 1;
		struct ibv_send_wr request = request_for(&pair.requester, i, IBV_WR_SEND, &source, (struct remote){0});
		post_send(&pair.requester, &request);
	}
	CHECK(!pthread_join(receiver, NULL) && !pthread_join(reaper, NULL));
	pid_t child = fork();
	if (!child) {
		working_pair(&device);
		_exit(0);
	}
	check_child_passed(child);
	pair_destroy(&pair);
}

static volatile int unguarded_total;
static atomic_int turn;

static void *add_between_messages(void *pair)
{
	for (int own = atomic_fetch_add_explicit(&turn, 1, memory_order_relaxed), i = 0; i < 2; i++) {
		// The threads take turns, by atomics that order nothing.
		while (atomic_load_explicit(&turn, memory_order_relaxed) != 2 + 2 * i + own)
			usleep(100);
		check_pair_works(pair);
		unguarded_total++;
		check_pair_works(pair);
		atomic_fetch_add_explicit(&turn, 1, memory_order_relaxed);
	}
	return NULL;
}

// This one has a race.
void threads_race_beside_their_own_qps(void)
{
	struct device device = device_open();
	struct pair pairs[2] = {working_pair(&device), working_pair(&device)};
	pthread_t other;
	CHECK_EQ(pthread_create(&other, NULL, add_between_messages, &pairs[0]), 0);
	add_between_messages(&pairs[1]);
	CHECK_EQ(pthread_join(other, NULL), 0);
}
