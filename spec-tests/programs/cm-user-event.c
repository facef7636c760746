// Prints the event that rdma_write_cm_event queues. It needs rdma-core 65.
#include <inttypes.h>
#include <rdma/rdma_cma.h>
#include <stdio.h>

int main(void)
{
	struct rdma_event_channel *channel = rdma_create_event_channel();
	struct rdma_cm_event *event;
	struct rdma_cm_id *id;
	if (!channel || rdma_create_id(channel, &id, NULL, RDMA_PS_TCP) ||
	    rdma_write_cm_event(id, RDMA_CM_EVENT_USER, -5, 0x1122334455667788) || rdma_get_cm_event(channel, &event))
		return 1;
	printf("%d %d %#" PRIx64 "\n", event->event == RDMA_CM_EVENT_USER && event->id == id, event->status, event->param.arg);
	return rdma_ack_cm_event(event) || rdma_destroy_id(id);
}
