// A backup only listens. Its log outlasts its connections and its device, but not its process.
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "replicas.h"

static void accept_primary(struct rdma_cm_id *id)
{
	give_qp(id);
	struct ibv_mr *mr = ibv_reg_mr(id->pd, entries, sizeof entries,
				       IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ);
	CHECK(mr);
	id->context = mr;
	struct grant grant = {(uintptr_t)entries, mr->rkey};
	CHECK_EQ(rdma_accept(id, &(struct rdma_conn_param){&grant, sizeof grant, .responder_resources = 1}), 0);
}

// A context has one fatal event, however many identifiers it has.
static void print_async_event(struct ibv_context *context)
{
	static struct ibv_context *failed;
	struct ibv_async_event event;
	if (context == failed)
		return;
	failed = context;
	CHECK(readable_within(context->async_fd, TIMEOUT_SECONDS * 1000));
	CHECK_EQ(ibv_get_async_event(context, &event), 0);
	if (event.event_type == IBV_EVENT_DEVICE_FATAL)
		printf("%s: IBV_EVENT_DEVICE_FATAL\n", getenv("RDMA_EMU_NODE"));
	ibv_ack_async_event(&event);
}

int backup(void)
{
	struct rdma_event_channel *channel = rdma_create_event_channel();
	struct rdma_cm_id *listener;
	struct sockaddr_in any = {.sin_family = AF_INET, .sin_port = htons(atoi(SERVICE))};
	CHECK_EQ(rdma_create_id(channel, &listener, NULL, RDMA_PS_TCP), 0);
	CHECK_EQ(rdma_bind_addr(listener, (struct sockaddr *)&any), 0);
	CHECK_EQ(rdma_listen(listener, 4), 0);
	for (;;) {
		struct rdma_cm_event *taken;
		CHECK_EQ(rdma_get_cm_event(channel, &taken), 0);
		struct rdma_cm_event event = *taken;
		rdma_ack_cm_event(taken);
		if (event.event == RDMA_CM_EVENT_CONNECT_REQUEST)
			accept_primary(event.id);
		if (event.event == RDMA_CM_EVENT_DEVICE_REMOVAL) {
			printf("%s: %s\n", getenv("RDMA_EMU_NODE"), rdma_event_str(event.event));
			print_async_event(event.id->verbs);
		}
		if (event.event == RDMA_CM_EVENT_DEVICE_REMOVAL || event.event == RDMA_CM_EVENT_DISCONNECTED) {
			rdma_destroy_qp(event.id);
			CHECK_EQ(ibv_dereg_mr(event.id->context), 0);
			CHECK_EQ(rdma_destroy_id(event.id), 0);
		}
	}
}
