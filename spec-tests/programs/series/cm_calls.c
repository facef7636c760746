// The calls of librdmacm that a series makes, each with arguments that are usually right.
#include <arpa/inet.h>
#include <sys/wait.h>
#include <unistd.h>

#include "cm.h"

union address {
	struct sockaddr any;
	struct sockaddr_in v4;
	struct sockaddr_in6 v6;
};

enum host { OWN, ANY_IPV4, ANY_IPV6, FOREIGN, LINK_LOCAL };

static union address make_address(enum host host, uint16_t port)
{
	static const char *const names[] = {"own", "0.0.0.0", "::", "192.0.2.1", "fe80::1"};
	union address address = {.v6 = {.sin6_family = AF_INET6, .sin6_port = htons(port)}};
	put(" %s:%d", names[host], port);
	if (inet_pton(AF_INET6, names[host], &address.v6.sin6_addr) == 1)
		return address;
	address.v4.sin_family = AF_INET;
	address.v4.sin_addr.s_addr = host == OWN ? own_address.s_addr : inet_addr(names[host]);
	return address;
}

static uint16_t server_port(void)
{
	return FIRST_PORT + chance(12);
}

// A mistake here would crash librdmacm itself, whatever the device.
static bool has_device(const struct end *end)
{
	return end->id->verbs;
}

// Linux raises some events from a work queue, where rdma-emu has raised them by the time that the call returns.
static void settle_local_event(void)
{
	if (kernel_device)
		await_idle_kernel();
}

void call_create(struct end *end)
{
	// Most of a series is in one port space, so that its clients find its servers.
	static enum rdma_port_space usual_space;
	enum rdma_port_space space = PICK(RDMA_PS_TCP, RDMA_PS_TCP, RDMA_PS_TCP, RDMA_PS_TCP, RDMA_PS_UDP, RDMA_PS_IB);
	usual_space = usual_space ?: space;
	if (mistake())
		space = PICK(RDMA_PS_IPOIB, 0x1234);
	else if (chance(90))
		space = usual_space;
	int channel = below(CHANNELS);
	*end = (struct end){.is_server = end == ends || chance(12)};
	end->wants_qp = chance(75);
	put_call("create_id", end);
	put(" channel=%d ps=%#x", channel, space);
	called(rdma_create_id(cm_channels[channel], &end->id, end, space));
}

void call_bind(struct end *end)
{
	enum host host = mistake() ? PICK(FOREIGN, LINK_LOCAL, ANY_IPV6) : end->is_server ? PICK(OWN, OWN, ANY_IPV4, ANY_IPV6) : PICK(OWN, ANY_IPV4);
	uint16_t port = mistake() ? PICK(80, 1023, 1024, 0) : end->is_server || chance(30) ? server_port() : 0;
	end->has_tried_binding = true;
	put_call("bind_addr", end);
	union address address = make_address(host, port);
	if (!called(rdma_bind_addr(end->id, &address.any)))
		return;
	end->stage = BOUND;
	show_addresses(end);
}

void call_listen(struct end *end)
{
	int backlog = PICK(0, 1, 1, 2, 16, -1);
	put_call("listen", end);
	put(" backlog=%d", backlog);
	if (!called(rdma_listen(end->id, backlog)))
		return;
	end->stage = LISTENING;
	end->listens = true;
}

void call_resolve_addr(struct end *end)
{
	enum host host = mistake() ? PICK(FOREIGN, ANY_IPV4, ANY_IPV6) : OWN;
	uint16_t port = server_port();
	int timeout = PICK(0, 500, 2000);
	bool has_source = chance(25);
	enum host source_host = mistake() ? PICK(FOREIGN, ANY_IPV6) : PICK(OWN, ANY_IPV4);
	uint16_t source_port = chance(80) ? 0 : PICK(80, FIRST_PORT, 7100);
	// Left out: unusable-peer-when-bound.
	if (host != OWN && (has_source || end->stage != CREATED || end->has_tried_binding))
		host = OWN;
	put_call("resolve_addr", end);
	union address peer = make_address(host, port), source;
	if (has_source)
		source = make_address(source_host, source_port);
	put(" timeout=%d", timeout);
	bool succeeded = called(rdma_resolve_addr(end->id, has_source ? &source.any : NULL, &peer.any, timeout));
	// Even a call that fails may have bound the identifier.
	end->stage = succeeded ? WAITING : end->stage == CREATED ? BOUND : end->stage;
	if (succeeded)
		end->peer_port = port;
	settle_local_event();
}

void call_resolve_route(struct end *end)
{
	int timeout = mistake() ? 0 : PICK(1, 2000);
	if (!has_device(end))
		return;
	put_call("resolve_route", end);
	put(" timeout=%d", timeout);
	if (called(rdma_resolve_route(end->id, timeout)))
		end->stage = WAITING;
	else if (timeout && end->stage == ADDRESSED)
		end->stage = OVER;
	settle_local_event();
}

void call_set_option(struct end *end)
{
	int name = mistake() ? 9 : PICK(RDMA_OPTION_ID_TOS, RDMA_OPTION_ID_ACK_TIMEOUT, RDMA_OPTION_ID_REUSEADDR, RDMA_OPTION_ID_AFONLY);
	int value = name == RDMA_OPTION_ID_TOS ? PICK(0, 0x20, 0x6a, 0xff) :
		    name == RDMA_OPTION_ID_ACK_TIMEOUT ? PICK(0, 1, 12, 14, 15, 16, 18, 20, 31, 32) : chance(75);
	bool is_byte = (name == RDMA_OPTION_ID_TOS || name == RDMA_OPTION_ID_ACK_TIMEOUT) ^ mistake();
	int level = mistake() ? 7 : RDMA_OPTION_ID;
	uint8_t byte = value;
	put_call("set_option", end);
	put(" level=%d name=%d value=%d size=%d", level, name, value, is_byte ? 1 : 4);
	if (called(rdma_set_option(end->id, level, name, is_byte ? (void *)&byte : &value, is_byte ? 1 : 4)) && name == RDMA_OPTION_ID_AFONLY)
		end->is_ipv6_only = value;
}

void call_create_qp(struct end *end)
{
	if (!has_device(end))
		return;
	if (!end->cq)
		CHECK(end->cq = ibv_create_cq(end->id->verbs, 16, NULL, NULL, 0));
	struct ibv_qp_init_attr init = {.send_cq = end->cq, .recv_cq = end->cq, .cap = {4, 4, 1, 1, 0}, .qp_type = end->id->qp_type, .sq_sig_all = 1};
	if (mistake())
		init.qp_type = init.qp_type == IBV_QPT_RC ? IBV_QPT_UD : IBV_QPT_RC;
	put_call("create_qp", end);
	put(" type=%d", init.qp_type);
	called(rdma_create_qp(end->id, NULL, &init));
}

static union address group(void)
{
	return (union address){.v4 = {.sin_family = AF_INET, .sin_addr.s_addr = inet_addr("239.1.2.3")}};
}

static void leave(struct end *end)
{
	union address address = group();
	put_call("leave_multicast", end);
	called(rdma_leave_multicast(end->id, &address.any));
	end->has_joined = false;
}

void call_join_or_leave(struct end *end)
{
	if (end->has_joined || mistake())
		return leave(end);
	union address address = group();
	bool is_ipv6 = mistake();
	if (is_ipv6)
		address = (union address){.v6 = {.sin6_family = AF_INET6, .sin6_addr.s6_addr = {0xff, 0x0e, [15] = 7}}};
	put_call("join_multicast", end);
	put(" ipv6=%d", is_ipv6);
	end->has_joined = called(rdma_join_multicast(end->id, &address.any, NULL));
	settle_local_event();
}

void call_destroy_qp(struct end *end)
{
	if (!end->id->qp)
		return;
	// A QP that is attached to a group cannot be destroyed, and rdma_destroy_qp would not say so.
	if (end->has_joined)
		leave(end);
	put_call("destroy_qp", end);
	rdma_destroy_qp(end->id);
	called(0);
}

// Returns NULL now and then, which asks for the defaults. `room` is the most private data that fits.
static struct rdma_conn_param *make_param(int room, bool is_optional)
{
	static uint8_t data[255];
	static struct rdma_conn_param param;
	uint8_t first = 1 + below(200);
	for (size_t i = 0; i < sizeof data; i++)
		data[i] = first + i;
	param = (struct rdma_conn_param){.private_data = data};
	param.private_data_len = mistake() ? PICK(room + 1, 255) : PICK(0, 1, 16, room);
	param.responder_resources = mistake() ? 200 : PICK(0, 1, 4, 16, RDMA_MAX_RESP_RES);
	param.initiator_depth = mistake() ? 200 : PICK(0, 1, 4, 16, RDMA_MAX_INIT_DEPTH);
	param.flow_control = below(2);
	param.retry_count = PICK(0, 3, 7, 7, 9);
	param.rnr_retry_count = PICK(0, 0, 3, 7, 9);
	param.srq = chance(15);
	param.qp_num = FIRST_MADE_UP_QPN + below(3);
	if (chance(10) && is_optional)
		return NULL;
	put(" data=%d responder_resources=%d initiator_depth=%d flow_control=%d retry_count=%d rnr_retry_count=%d srq=%d qp_num=%#x",
	    param.private_data_len, param.responder_resources, param.initiator_depth, param.flow_control, param.retry_count,
	    param.rnr_retry_count, param.srq, param.qp_num);
	return &param;
}

void call_connect(struct end *end)
{
	if (!has_device(end))
		return;
	put_call("connect", end);
	if (!called(rdma_connect(end->id, make_param(end->id->qp_type == IBV_QPT_UD ? 180 : 56, true))))
		return;
	end->stage = WAITING;
	end->awaits_answer = end->id->qp_type == IBV_QPT_RC;
	settle_request(end->id->ps, end->peer_port);
}

void call_accept(struct end *end)
{
	bool is_ud = end->id->qp_type == IBV_QPT_UD;
	if (!has_device(end) || end->awaits_answer)
		return;
	put_call("accept", end);
	if (called(rdma_accept(end->id, make_param(is_ud ? 136 : 196, end->id->qp)))) {
		end->stage = is_ud ? CONNECTED : WAITING;
		end->awaits_answer = !is_ud;
	} else if (end->stage == REQUESTED && chance(50)) {
		end->stage = OVER;
	}
	settle_cm();
	show_qp(end);
}

void call_reject(struct end *end)
{
	static const char data[255] = "no room";
	int room = end->id->qp_type == IBV_QPT_UD ? 136 : 148;
	int length = mistake() ? room + 1 : PICK(0, 8, room);
	if (end->awaits_answer)
		return;
	put_call("reject", end);
	put(" data=%d", length);
	if (called(rdma_reject(end->id, data, length)) || (end->stage == REQUESTED && length <= room))
		end->stage = OVER;
	settle_cm();
}

void call_establish(struct end *end)
{
	if (end->awaits_answer)
		return;
	put_call("establish", end);
	if (called(rdma_establish(end->id)))
		end->stage = CONNECTED;
	else if (end->stage == RESPONDED)
		end->stage = OVER;
	settle_cm();
}

void call_notify(struct end *end)
{
	enum ibv_event_type event = mistake() ? IBV_EVENT_QP_FATAL : IBV_EVENT_COMM_EST;
	put_call("notify", end);
	put(" event=%d", event);
	called(rdma_notify(end->id, event));
	settle_local_event();
}

void call_disconnect(struct end *end)
{
	put_call("disconnect", end);
	if (!called(rdma_disconnect(end->id)))
		return;
	if (end->stage == CONNECTED || end->stage == PEER_LEFT)
		end->stage = end->stage == CONNECTED && end->id->qp_type == IBV_QPT_RC ? WAITING : OVER;
	settle_cm();
}

void call_migrate(struct end *end)
{
	int channel = below(CHANNELS);
	put_call("migrate_id", end);
	put(" channel=%d", channel);
	called(rdma_migrate_id(end->id, cm_channels[channel]));
}

void call_in_child(struct end *end)
{
	int call = below(3), status;
	pid_t child = fork();
	CHECK(child >= 0);
	if (!child) {
		struct rdma_cm_event *event;
		struct rdma_cm_id *id;
		put_call("in a child, on the channel of", end);
		put(" call=%d", call);
		called(call == 0 ? rdma_listen(end->id, 1) :
		       call == 1 ? rdma_get_cm_event(end->id->channel, &event) :
				   rdma_create_id(end->id->channel, &id, NULL, RDMA_PS_TCP));
		_exit(0);
	}
	CHECK(waitpid(child, &status, 0) == child && status == 0);
}

void call_destroy(struct end *end)
{
	call_destroy_qp(end);
	put_call("destroy_id", end);
	called(rdma_destroy_id(end->id));
	if (end->cq)
		CHECK_EQ(ibv_destroy_cq(end->cq), 0);
	*end = (struct end){0};
	settle_cm();
}
