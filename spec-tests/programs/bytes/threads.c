// Several threads in the library at once.
#include <arpa/inet.h>
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>

#include "cases.h"
#include "workload.h"

enum { THREADS = 6, ROUNDS = 200, ROOM = 20000 };

struct worker {
	pthread_t thread;
	int index;
	void *shared;
};

static void run_workers(void *(*work)(void *), void *shared)
{
	struct worker workers[THREADS];
	for (int i = 0; i < THREADS; i++) {
		workers[i] = (struct worker){.index = i, .shared = shared};
		CHECK_EQ(pthread_create(&workers[i].thread, NULL, work, &workers[i]), 0);
	}
	for (int i = 0; i < THREADS; i++)
		CHECK_EQ(pthread_join(workers[i].thread, NULL), 0);
}

// Makes a new pair now and then, so that control verbs race the other threads' traffic.
static void *use_own_pairs(void *argument)
{
	struct worker *worker = argument;
	for (int round = 0; round < 4; round++) {
		struct pair pair = pair_create(worker->shared, (struct options){all_types[worker->index % 3],
										.extended_post = round & 1, .extended_cq = round & 2});
		run_random_batches(&pair, 8, 10 * worker->index + round);
		pair_destroy(&pair);
	}
	return NULL;
}

void threads_own_qps(void)
{
	struct device device = device_open();
	run_workers(use_own_pairs, &device);
	device_close(&device);
}

// In each round a thread posts these as one chain. Whichever thread polls a completion records it.
enum { WRITE, READ_BACK, ADD, SEND, STEPS };

struct shared_pair {
	struct pair pair;
	struct area counter, inboxes[DEPTH];
	atomic_int completed[THREADS * ROUNDS][STEPS], received[THREADS * ROUNDS];
	atomic_bool count_seen[THREADS * ROUNDS];
};

static uint32_t length_of(uint32_t job)
{
	return 1 + mix(job) % ROOM;
}

static void poll_both_queues(struct shared_pair *shared)
{
	struct ibv_wc completion;
	while (queue_poll(&shared->pair.requester.sends, &completion)) {
		CHECK_EQ(completion.status, IBV_WC_SUCCESS);
		CHECK(completion.wr_id < THREADS * ROUNDS * STEPS);
		CHECK_EQ(shared->completed[completion.wr_id / STEPS][completion.wr_id % STEPS]++, 0);
	}
	while (queue_poll(&shared->pair.responder.receives, &completion)) {
		CHECK_EQ(completion.status, IBV_WC_SUCCESS);
		uint32_t job = ntohl(completion.imm_data);
		CHECK(job < THREADS * ROUNDS && completion.wr_id < DEPTH);
		CHECK_EQ(completion.byte_len, length_of(job));
		struct area *inbox = &shared->inboxes[completion.wr_id];
		area_expect_pattern(inbox, 0, job, length_of(job));
		area_check(inbox);
		post_receive(&shared->pair.responder, completion.wr_id, inbox);
		CHECK_EQ(shared->received[job]++, 0);
	}
}

static bool job_done(struct shared_pair *shared, int job)
{
	for (int step = 0; step < STEPS; step++)
		if (!shared->completed[job][step])
			return false;
	return shared->received[job];
}

static void run_job(struct shared_pair *shared, int job)
{
	struct endpoint *requester = &shared->pair.requester;
	struct ibv_pd *pd = requester->device->pd;
	uint32_t length = length_of(job);
	struct area source = area_create(pd, length, 3, 1), remote = area_create(pd, length, 1, 2),
		    echo = area_create(pd, length, 2, 3), count = area_create(pd, 8, 1, 4);
	area_fill(&source, job);

	struct ibv_send_wr chain[STEPS] = {
		request_for(requester, job * STEPS + WRITE, IBV_WR_RDMA_WRITE, &source, remote_of(&remote)),
		request_for(requester, job * STEPS + READ_BACK, IBV_WR_RDMA_READ, &echo, remote_of(&remote)),
		request_for(requester, job * STEPS + ADD, IBV_WR_ATOMIC_FETCH_AND_ADD, &count, remote_of(&shared->counter)),
		request_for(requester, job * STEPS + SEND, IBV_WR_SEND_WITH_IMM, &source, (struct remote){0}),
	};
	chain[ADD].wr.atomic.compare_add = 1;
	chain[SEND].imm_data = htonl(job);
	for (int step = 0; step + 1 < STEPS; step++)
		chain[step].next = &chain[step + 1];
	post_send(requester, chain);
	for (double start = now(); !job_done(shared, job); sched_yield()) {
		poll_both_queues(shared);
		CHECK(now() - start < TIMEOUT_SECONDS);
	}

	uint64_t value;
	area_gather(&count, &value, 8);
	CHECK(value < THREADS * ROUNDS && !atomic_exchange(&shared->count_seen[value], true));
	area_expect(&count, 0, &value, 8);
	area_expect_pattern(&remote, 0, job, length);
	area_expect_pattern(&echo, 0, job, length);
	struct area *areas[] = {&source, &remote, &echo, &count};
	for (size_t i = 0; i < COUNT(areas); i++) {
		area_check(areas[i]);
		area_destroy(areas[i]);
	}
}

static void *use_shared_pair(void *argument)
{
	struct worker *worker = argument;
	for (int round = 0; round < ROUNDS; round++) {
		doing("round %d of thread %d", round, worker->index);
		run_job(worker->shared, worker->index * ROUNDS + round);
	}
	return NULL;
}

void threads_one_qp(void)
{
	struct device device = device_open();
	for (int extended = 0; extended < 2; extended++) {
		struct shared_pair shared = {
			.pair = pair_create(&device, (struct options){IBV_QPT_RC, .extended_post = extended,
								      .extended_cq = extended}),
			.counter = area_create(device.pd, 8, 1, 0),
		};
		*(uint64_t *)shared.counter.pieces[0].addr = 0;
		for (int i = 0; i < DEPTH; i++) {
			shared.inboxes[i] = area_create(device.pd, ROOM, 2, i);
			post_receive(&shared.pair.responder, i, &shared.inboxes[i]);
		}
		run_workers(use_shared_pair, &shared);
		queue_check_empty(&shared.pair.requester.sends);
		queue_check_empty(&shared.pair.responder.receives);
		area_expect(&shared.counter, 0, &(uint64_t){THREADS * ROUNDS}, 8);
		area_check(&shared.counter);

		pair_destroy(&shared.pair);
		area_destroy(&shared.counter);
		for (int i = 0; i < DEPTH; i++)
			area_destroy(&shared.inboxes[i]);
	}
	device_close(&device);
}
