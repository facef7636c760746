// Which rdma_cm call a series makes next, and waiting for its effects.
#include <arpa/inet.h>
#include <string.h>

#include "cm.h"

// Nothing listens there.
#define CLOSED_PORT 7999

struct end ends[ENDS];
struct rdma_event_channel *cm_channels[CHANNELS];
struct in_addr own_address;

static struct rdma_event_channel *probe_channel;

void put_call(const char *call, const struct end *end)
{
	put("%s id%d", call, (int)(end - ends));
}

bool called(int result)
{
	say(" -> %s", outcome(result ? errno : 0));
	return !result;
}

struct end *end_with_qp(uint32_t qpn)
{
	for (struct end *end = ends; end < ends + ENDS; end++)
		if (end->id && end->id->qp && end->id->qp->qp_num == qpn)
			return end;
	return NULL;
}

static void await_probe_event(void)
{
	struct rdma_cm_event *event;
	CHECK_EQ(rdma_get_cm_event(probe_channel, &event), 0);
	rdma_ack_cm_event(event);
}

// Calls a port where nothing listens. The request queues behind the messages that are on their way, and
// the refusal behind their answers.
static void probe(enum rdma_port_space space, uint16_t port)
{
	struct sockaddr_in peer = {.sin_family = AF_INET, .sin_port = htons(port), .sin_addr = own_address};
	struct rdma_cm_id *id;
	CHECK_EQ(rdma_create_id(probe_channel, &id, NULL, space), 0);
	CHECK_EQ(rdma_resolve_addr(id, NULL, (struct sockaddr *)&peer, 1000), 0);
	await_probe_event();
	CHECK_EQ(rdma_resolve_route(id, 1000), 0);
	await_probe_event();
	CHECK_EQ(rdma_connect(id, &(struct rdma_conn_param){.qp_num = FIRST_MADE_UP_QPN - 1}), 0);
	await_probe_event();
	CHECK_EQ(rdma_destroy_id(id), 0);
}

void settle_cm(void)
{
	if (kernel_device)
		await_idle_kernel();
	else
		probe(RDMA_PS_UDP, CLOSED_PORT);
}

// rdma-emu keeps a request that has no listener until this thread blocks. A probe of the same port waits behind it.
void settle_request(enum rdma_port_space space, uint16_t port)
{
	bool is_heard = false;
	for (struct end *end = ends; end < ends + ENDS; end++)
		if (end->id && end->listens && end->id->ps == space && rdma_get_src_port(end->id) == htons(port))
			is_heard |= !end->is_ipv6_only || rdma_get_local_addr(end->id)->sa_family == AF_INET;
	if (kernel_device || is_heard)
		settle_cm();
	else
		probe(space, port);
}

static void begin(void)
{
	struct ibv_context **devices = rdma_get_devices(NULL);
	CHECK(devices && devices[0]);
	for (int index = 0; !own_address.s_addr; index++) {
		union ibv_gid gid;
		CHECK_EQ(ibv_query_gid(devices[0], 1, index, &gid), 0);
		if (IN6_IS_ADDR_V4MAPPED((struct in6_addr *)gid.raw))
			memcpy(&own_address, gid.raw + 12, sizeof own_address);
	}
	for (int i = 0; i < CHANNELS; i++) {
		CHECK(cm_channels[i] = rdma_create_event_channel());
		set_nonblocking(cm_channels[i]->fd);
	}
	CHECK(probe_channel = rdma_create_event_channel());
}

static void call_get_event(struct end *end)
{
	take_event(end->id->channel);
}

static void any_call(struct end *end)
{
	static void (*const calls[])(struct end *) = {
		call_bind, call_listen, call_resolve_addr, call_resolve_route, call_set_option, call_create_qp,
		call_destroy_qp, call_connect, call_accept, call_reject, call_establish, call_notify, call_disconnect,
		call_migrate, call_join_or_leave, call_destroy, call_get_event, call_init_qp_attr, call_init_qp_attr,
		show_addresses, show_qp, send_something,
	};
	if (chance(2))
		call_in_child(end);
	else
		calls[below(COUNT(calls))](end);
}

static void usual_call(struct end *end)
{
	if ((end->stage == ROUTED || end->stage == REQUESTED) && end->wants_qp && !end->id->qp && chance(90))
		return call_create_qp(end);
	if ((end->stage == CREATED || end->stage == ADDRESSED || end->stage == REQUESTED) && chance(20))
		return call_set_option(end);
	switch (end->stage) {
	case CREATED:
		return end->is_server || chance(15) ? call_bind(end) : call_resolve_addr(end);
	case BOUND:
		return end->is_server ? call_listen(end) : call_resolve_addr(end);
	case LISTENING:
	case WAITING:
		return chance(5) ? call_destroy(end) : call_get_event(end);
	case ADDRESSED:
		return end->id->qp_type == IBV_QPT_UD && chance(20) ? call_join_or_leave(end) : call_resolve_route(end);
	case ROUTED:
		return call_connect(end);
	case REQUESTED:
		return chance(85) ? call_accept(end) : call_reject(end);
	case RESPONDED:
		return chance(80) ? call_establish(end) : call_reject(end);
	case CONNECTED:
		return chance(50) ? send_something(end) : chance(60) ? call_get_event(end) : call_disconnect(end);
	case PEER_LEFT:
		return call_disconnect(end);
	case OVER:
		return chance(50) ? call_destroy(end) : any_call(end);
	}
}

static void step(void)
{
	struct end *end = &ends[below(ENDS)];
	// The first few are made by the program, and the rest are left for requests.
	while (!end->id && end >= ends + 4)
		end = &ends[below(ENDS)];
	if (!end->id)
		call_create(end);
	for (int calls = 1 + below(3); calls && end->id; calls--) {
		if (mistake() || chance(10))
			any_call(end);
		else
			usual_call(end);
	}
}

static void finish(void)
{
	for (struct end *end = ends; end < ends + ENDS; end++) {
		if (!end->id)
			continue;
		while (take_event(end->id->channel))
			continue;
		show_qp(end);
		call_destroy(end);
	}
}

const struct kind cm_series = {"cm", 60, begin, step, finish};
