// A fork while requests are in flight and another thread is inside the library.
#include <pthread.h>
#include <stdatomic.h>
#include <sys/socket.h>
#include <unistd.h>

#include "cases.h"
#include "workload.h"

static atomic_bool stop;

// UC, so that a packet which the child steals is lost for good.
static void *keep_busy(void *device)
{
	struct pair pair = pair_create(device, (struct options){.type = all_types[1]});
	for (uint64_t seed = 0; !stop; seed++)
		run_random_batches(&pair, 1, seed);
	pair_destroy(&pair);
	return NULL;
}

static void check_inherited_queues_fail(struct pair *pair)
{
	doing("the queues that a child inherits");
	struct ibv_send_wr send = {.opcode = IBV_WR_SEND, .send_flags = IBV_SEND_SIGNALED}, *refused_send;
	struct ibv_recv_wr receive = {0}, *refused_receive;
	struct ibv_wc completion;
	CHECK(ibv_post_send(pair->requester.qp, &send, &refused_send) != 0);
	CHECK(ibv_post_recv(pair->responder.qp, &receive, &refused_receive) != 0);
	CHECK(ibv_poll_cq(pair->requester.sends.cq, 1, &completion) < 0);
	CHECK(ibv_modify_qp(pair->requester.qp, &(struct ibv_qp_attr){.qp_state = IBV_QPS_ERR}, IBV_QP_STATE) != 0);
}

static void be_the_child(struct pair *inherited, int socket)
{
	check_inherited_queues_fail(inherited);
	struct pair pair = pair_create(inherited->requester.device, (struct options){.type = IBV_QPT_RC});
	run_random_batches(&pair, 5, 1);
	pair_destroy(&pair);
	read_all(socket, &(char){0}, 1);
	_exit(0);
}

static void fork_once(struct pair *pair, int round)
{
	struct batch batch = {0};
	for (int i = 0; i < 14; i++)
		batch_add(&batch, (struct message){all_opcodes[i % 7], 500001, 3, 2, .seed = 100 * round + i});
	// With no receives yet, the batch cannot finish before the fork however fast the device is.
	batch_create_targets(&batch, &pair->responder);
	batch_post_sends(&batch, &pair->requester);
	int sockets[2];
	CHECK_EQ(socketpair(AF_UNIX, SOCK_STREAM, 0, sockets), 0);
	bool streaming = round % 2;
	if (streaming)
		batch_post_receives(&batch, &pair->responder);

	pid_t child = fork();
	CHECK(child >= 0);
	close(sockets[child != 0]);
	if (child == 0)
		be_the_child(pair, sockets[1]);

	if (!streaming)
		batch_post_receives(&batch, &pair->responder);
	batch_finish(&batch, pair);
	run_random_batches(pair, 5, round);
	write_all(sockets[0], "", 1);
	check_child_passed(child);
	close(sockets[0]);
	run_random_batches(pair, 2, ~round);
}

void fork_in_traffic(void)
{
	struct device device = device_open();
	struct pair pair = pair_create(&device, (struct options){.type = IBV_QPT_RC});
	pthread_t busy;
	CHECK_EQ(pthread_create(&busy, NULL, keep_busy, &device), 0);
	for (int round = 0; round < 6; round++)
		fork_once(&pair, round);
	stop = true;
	CHECK_EQ(pthread_join(busy, NULL), 0);
	pair_destroy(&pair);
	device_check_no_event(&device);
	device_close(&device);
}
