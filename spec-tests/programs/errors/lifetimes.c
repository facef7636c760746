// Closing, stopping and forking at awkward moments, and a packet that the kernel loses.
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "cases.h"
#include "scene.h"

void close_stops_what_is_left(void)
{
	struct scene scene;
	scene_open(&scene, (struct options){.type = IBV_QPT_RC}, 64);
	struct ibv_send_wr request = scene_request(&scene, IBV_WR_RDMA_WRITE);
	CHECK_EQ(ibv_close_device(scene.far.context), 0);
	post_send(&scene.pair.requester, &request);
	queue_expect(&scene.pair.requester.sends, request.wr_id, IBV_WC_RETRY_EXC_ERR);
	area_check(&scene.target);
}

// As at a breakpoint after ibv_poll_cq. The receiver has spun for a while, so it holds its ACK for a reply.
void receiver_stops_after_its_completion(void)
{
	int sockets[2];
	CHECK_EQ(socketpair(AF_UNIX, SOCK_STREAM, 0, sockets), 0);
	pid_t child = fork();
	CHECK(child >= 0);
	struct device device = device_open();
	struct endpoint endpoint = endpoint_create(&device, (struct options){.type = IBV_QPT_RC});
	endpoint_connect_over(&endpoint, sockets[child == 0]);
	for (int round = 0; round < 10; round++) {
		if (child == 0) {
			post_receive(&endpoint, round, &(struct area){0});
			queue_expect(&endpoint.receives, round, IBV_WC_SUCCESS);
			raise(SIGSTOP);
			continue;
		}
		usleep(5000);
		post_send(&endpoint, &(struct ibv_send_wr){round, .opcode = IBV_WR_SEND, .send_flags = IBV_SEND_SIGNALED});
		queue_expect(&endpoint.sends, round, IBV_WC_SUCCESS);
		CHECK_EQ(waitpid(child, NULL, WUNTRACED), child);
		kill(child, SIGCONT);
	}
	if (child == 0)
		_exit(0);
	check_child_passed(child);
}

static atomic_bool finished;

static void *register_repeatedly(void *pd)
{
	static char bytes[64];
	while (!finished)
		CHECK_EQ(ibv_dereg_mr(ibv_reg_mr(pd, bytes, sizeof bytes, 0)), 0);
	return NULL;
}

void fork_among_busy_threads(void)
{
	struct device device = device_open();
	struct pair pair = pair_create(&device, (struct options){.type = IBV_QPT_RC});
	pthread_t threads[4];
	for (size_t i = 0; i < COUNT(threads); i++)
		CHECK_EQ(pthread_create(&threads[i], NULL, register_repeatedly, device.pd), 0);
	for (int round = 0; round < 20; round++) {
		usleep(1000);
		pid_t child = fork();
		if (child == 0) {
			// On Linux the region would outlive the child, in the context that they share.
			struct ibv_mr *mr = ibv_reg_mr(device.pd, &round, sizeof round, 0);
			_exit(!mr || ibv_dereg_mr(mr));
		}
		check_child_passed(child);
	}
	finished = true;
	for (size_t i = 0; i < COUNT(threads); i++)
		pthread_join(threads[i], NULL);
	pair_destroy(&pair);
	device_close(&device);
}

// This changes the loopback interface, so its test gives it a network namespace.
void packet_lost_in_the_kernel(void)
{
	CHECK(getenv("IN_OWN_NAMESPACE"));
	struct device device = device_open();
	struct pair pair = pair_create(&device, (struct options){.type = IBV_QPT_RC});
	CHECK_EQ(system("tc qdisc add dev lo root pfifo limit 0"), 0);
	post_send(&pair.requester, &(struct ibv_send_wr){1, .opcode = IBV_WR_RDMA_WRITE, .send_flags = IBV_SEND_SIGNALED});
	CHECK_EQ(system("tc qdisc del dev lo root"), 0);
	queue_expect(&pair.requester.sends, 1, IBV_WC_SUCCESS);
}
