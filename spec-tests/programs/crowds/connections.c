// Many rdma_cm connections between two processes, each with a QP at both ends.
#include <arpa/inet.h>
#include <rdma/rdma_cma.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

#include "../common/check.h"
#include "crowds.h"

// Connections that are not timed, so that the first one's costs do not count.
enum { WARM_UP = 4 };

static void give_qp(struct rdma_cm_id *id)
{
	static struct ibv_cq *cq;
	CHECK(cq || (cq = ibv_create_cq(id->verbs, 16, NULL, NULL, 0)));
	struct ibv_qp_init_attr init = {.send_cq = cq, .recv_cq = cq, .qp_type = IBV_QPT_RC, .cap = {1, 1, 1, 1, 0}};
	CHECK_EQ(rdma_create_qp(id, NULL, &init), 0);
}

// Takes the next step for each event, at either end, until this many connections are established.
static void establish(struct rdma_event_channel *channel, int count)
{
	while (count > 0) {
		struct rdma_cm_event *event;
		CHECK_EQ(rdma_get_cm_event(channel, &event), 0);
		struct rdma_cm_id *id = event->id;
		enum rdma_cm_event_type type = event->event;
		rdma_ack_cm_event(event);
		if (type == RDMA_CM_EVENT_ADDR_RESOLVED) {
			CHECK_EQ(rdma_resolve_route(id, 2000), 0);
		} else if (type == RDMA_CM_EVENT_ROUTE_RESOLVED || type == RDMA_CM_EVENT_CONNECT_REQUEST) {
			give_qp(id);
			CHECK_EQ((type == RDMA_CM_EVENT_CONNECT_REQUEST ? rdma_accept : rdma_connect)(id, NULL), 0);
		} else {
			CHECK_EQ(type, RDMA_CM_EVENT_ESTABLISHED);
			count--;
		}
	}
}

static void connect_to(struct rdma_event_channel *channel, struct sockaddr *server, int count)
{
	for (int i = 0; i < count; i++) {
		struct rdma_cm_id *id;
		CHECK_EQ(rdma_create_id(channel, &id, NULL, RDMA_PS_TCP), 0);
		CHECK_EQ(rdma_resolve_addr(id, NULL, server, 2000), 0);
	}
	establish(channel, count);
}

double connect_at_once(int count)
{
	struct sockaddr_in server = {AF_INET, htons(7000), {inet_addr(getenv("RDMA_EMU_ADDR"))}, {0}};
	int sockets[2];
	char byte;
	CHECK_EQ(socketpair(AF_UNIX, SOCK_STREAM, 0, sockets), 0);
	pid_t child = fork();
	int peer = sockets[!child];
	close(sockets[!!child]);
	struct rdma_event_channel *channel = rdma_create_event_channel();
	if (!child) {
		struct rdma_cm_id *listener;
		CHECK_EQ(rdma_create_id(channel, &listener, NULL, RDMA_PS_TCP), 0);
		CHECK_EQ(rdma_bind_addr(listener, (struct sockaddr *)&server), 0);
		CHECK_EQ(rdma_listen(listener, count), 0);
		write_all(peer, "", 1);
		establish(channel, WARM_UP + count);
		write_all(peer, "", 1);
		read_all(peer, &byte, 1);
		exit(0);
	}
	read_all(peer, &byte, 1);
	connect_to(channel, (struct sockaddr *)&server, WARM_UP);
	double start = now();
	connect_to(channel, (struct sockaddr *)&server, count);
	read_all(peer, &byte, 1);
	double seconds = now() - start;
	write_all(peer, "", 1);
	check_child_passed(child);
	return seconds * 1e3 / count;
}
