// Datagrams that outnumber the receives.
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

#include "cases.h"

enum { RECEIVES = 8, LENGTH = 1024, GRH = 40 };

struct side {
	struct device device;
	struct endpoint endpoint;
	struct area area;
	pid_t child;
	int socket;
};

static void meet(struct side *side)
{
	char byte = 0;
	write_all(side->socket, &byte, 1);
	read_all(side->socket, &byte, 1);
}

// Returns with RECEIVES posted, while a child sends `count` numbered datagrams as fast as it can and then meets us.
static struct side receive_burst(uint32_t count)
{
	int sockets[2];
	CHECK_EQ(socketpair(AF_UNIX, SOCK_STREAM, 0, sockets), 0);
	static struct side side;
	side.child = fork();
	side.socket = sockets[!side.child];
	close(sockets[!!side.child]);
	side.device = device_open();
	struct ibv_comp_channel *channel = ibv_create_comp_channel(side.device.context);
	side.endpoint = endpoint_create(&side.device, (struct options){.type = IBV_QPT_UD, .channel = channel});
	side.area = area_create(side.device.pd, side.child ? GRH + LENGTH : LENGTH, 1, 1);
	endpoint_connect_over(&side.endpoint, side.socket);
	for (int i = 0; side.child && i < RECEIVES; i++)
		post_receive(&side.endpoint, 0, &side.area);
	if (side.child) {
		write_all(side.socket, "", 1);
		return side;
	}
	char byte;
	read_all(side.socket, &byte, 1);
	struct ibv_send_wr request = request_for(&side.endpoint, 0, IBV_WR_SEND_WITH_IMM, &side.area, (struct remote){0});
	for (request.imm_data = 0; request.imm_data < count; request.imm_data++) {
		post_send(&side.endpoint, &request);
		queue_expect(&side.endpoint.sends, 0, IBV_WC_SUCCESS);
	}
	meet(&side);
	exit(0);
}

// Arms the CQ, or if it is `armed` already, sleeps until its event.
static void arm_or_sleep(struct endpoint *endpoint, bool *armed)
{
	struct ibv_cq *cq = endpoint->receives.cq;
	void *context;
	if (*armed) {
		CHECK(readable_within(cq->channel->fd, TIMEOUT_SECONDS * 1000));
		CHECK_EQ(ibv_get_cq_event(cq->channel, &cq, &context), 0);
		ibv_ack_cq_events(cq, 1);
	} else {
		CHECK_EQ(ibv_req_notify_cq(cq, 0), 0);
	}
	*armed = !*armed;
}

static void receive_promptly(bool by_events)
{
	enum { COUNT = 3000 };
	struct side side = receive_burst(COUNT);
	bool armed = false;
	for (uint32_t number = 0; number < COUNT; number++) {
		struct ibv_wc completion;
		for (double start = now(); !queue_poll(&side.endpoint.receives, &completion);) {
			CHECK(now() - start < TIMEOUT_SECONDS);
			if (by_events)
				arm_or_sleep(&side.endpoint, &armed);
		}
		CHECK_EQ(completion.status, IBV_WC_SUCCESS);
		CHECK_EQ(completion.imm_data, number);
		post_receive(&side.endpoint, 0, &side.area);
	}
	meet(&side);
	check_child_passed(side.child);
}

void a_prompt_receiver_loses_no_datagram(void)
{
	receive_promptly(false);
	receive_promptly(true);
}

void a_sleeping_receiver_loses_what_finds_no_receive(void)
{
	struct side side = receive_burst(100);
	meet(&side);
	check_child_passed(side.child);
	// The device must have read them all while this thread slept, however slow the machine.
	char command[] = "until grep -qx 92 /sys/class/infiniband/emu0/ports/1/hw_counters/out_of_buffer; do sleep 0.02; done";
	CHECK_EQ(system(command), 0);
	for (int i = 0; i < RECEIVES; i++) {
		post_receive(&side.endpoint, 0, &side.area);
		CHECK_EQ(queue_expect(&side.endpoint.receives, 0, IBV_WC_SUCCESS).imm_data, i);
	}
	queue_check_empty(&side.endpoint.receives);
}
