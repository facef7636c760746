// A port that goes down and comes back.
#include <unistd.h>

#include "cases.h"

static void check_event(struct device *device, enum ibv_event_type type, enum ibv_port_state state)
{
	struct ibv_async_event event = device_next_event(device);
	struct ibv_port_attr port;
	CHECK_EQ(event.event_type, type);
	CHECK_EQ(event.element.port_num, PORT);
	CHECK_EQ(ibv_query_port(device->context, PORT, &port), 0);
	CHECK_EQ(port.state, state);
}

void a_flap_raises_both_events(void)
{
	struct device devices[] = {device_open(), device_open()};
	RUN("rdma-emu port emu0 down");
	for (size_t i = 0; i < COUNT(devices); i++)
		check_event(&devices[i], IBV_EVENT_PORT_ERR, IBV_PORT_DOWN);
	RUN("rdma-emu port emu0 up");
	for (size_t i = 0; i < COUNT(devices); i++) {
		check_event(&devices[i], IBV_EVENT_PORT_ACTIVE, IBV_PORT_ACTIVE);
		device_check_no_event(&devices[i]);
		device_close(&devices[i]);
	}
}

void a_short_flap_loses_nothing(void)
{
	enum { LENGTH = 100000, SEED = 7 };
	struct device device = device_open();
	struct pair pair = pair_create(&device, (struct options){.type = IBV_QPT_RC});
	// A budget of 8.6 s, which no stall of the machine uses up.
	struct ibv_qp_attr steps[] = {{.qp_state = IBV_QPS_SQD}, {.timeout = 18}, {.qp_state = IBV_QPS_RTS}};
	for (size_t i = 0; i < COUNT(steps); i++)
		CHECK_EQ(ibv_modify_qp(pair.requester.qp, &steps[i], i == 1 ? IBV_QP_TIMEOUT : IBV_QP_STATE), 0);
	struct area from = area_create(device.pd, LENGTH, 3, 1), to = area_create(device.pd, LENGTH, 2, 2);
	area_fill(&from, SEED);
	post_receive(&pair.responder, 1, &to);

	RUN("rdma-emu port emu0 down");
	struct ibv_send_wr request = request_for(&pair.requester, 2, IBV_WR_SEND, &from, (struct remote){0});
	post_send(&pair.requester, &request);
	usleep(100000);
	queue_check_empty(&pair.responder.receives);
	area_check(&to);

	RUN("rdma-emu port emu0 up");
	queue_expect(&pair.requester.sends, 2, IBV_WC_SUCCESS);
	queue_expect(&pair.responder.receives, 1, IBV_WC_SUCCESS);
	area_expect_pattern(&to, 0, SEED, LENGTH);
	area_check(&to);
}
