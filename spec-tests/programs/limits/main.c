// Goes up to a limit, which must work, and then one past it, which must not.
//
//   limits NAME MOST     prints the error number of the refusal
//   limits NAME          takes more until it is refused, and prints the same
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <fcntl.h>
#include <rdma/ib_user_mad.h>
#include <rdma/rdma_cma.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "../common/check.h"
#include "../common/endpoint.h"

static struct device device;
static char bytes[4096];

// Each function below returns 0 or an error number.
static int made(const void *object)
{
	return object ? 0 : errno;
}

static int done(int result)
{
	return result ? errno : 0;
}

static struct ibv_cq *new_cq(struct ibv_context *context)
{
	return ibv_create_cq(context, 1, NULL, NULL, 0);
}

static struct ibv_qp *new_qp(enum ibv_qp_type type, struct ibv_qp_cap cap)
{
	static struct ibv_cq *cq;
	cq = cq ?: new_cq(device.context);
	return ibv_create_qp(device.pd, &(struct ibv_qp_init_attr){.send_cq = cq, .recv_cq = cq, .cap = cap, .qp_type = type});
}

static struct ibv_srq *new_srq(uint32_t depth, uint32_t pieces)
{
	return ibv_create_srq(device.pd, &(struct ibv_srq_init_attr){.attr = {depth, pieces, 0}});
}

static int qp_with(struct ibv_qp_cap cap)
{
	return made(new_qp(IBV_QPT_RC, cap));
}

static int send_depth(unsigned size) { return qp_with((struct ibv_qp_cap){.max_send_wr = size}); }
static int receive_depth(unsigned size) { return qp_with((struct ibv_qp_cap){.max_recv_wr = size}); }
static int send_sges(unsigned size) { return qp_with((struct ibv_qp_cap){.max_send_sge = size}); }
static int receive_sges(unsigned size) { return qp_with((struct ibv_qp_cap){.max_recv_sge = size}); }
static int inline_data(unsigned size) { return qp_with((struct ibv_qp_cap){.max_inline_data = size}); }
static int srq_depth(unsigned size) { return made(new_srq(size, 1)); }
static int srq_sges(unsigned size) { return made(new_srq(1, size)); }
static int cq_entries(unsigned size) { return made(ibv_create_cq(device.context, size, NULL, NULL, 0)); }
static int vectors(unsigned count) { return made(ibv_create_cq(device.context, 1, NULL, NULL, count - 1)); }

static int gids(unsigned count)
{
	return done(ibv_query_gid(device.context, PORT, count - 1, &(union ibv_gid){0}));
}

static int device_memory(unsigned size)
{
	struct ibv_dm *dm = ibv_alloc_dm(device.context, &(struct ibv_alloc_dm_attr){.length = size});
	return dm ? ibv_free_dm(dm) : errno;
}

static int fetches(unsigned count)
{
	struct endpoint endpoint = endpoint_create(&device, (struct options){.type = IBV_QPT_RC});
	struct address self = endpoint_address(&endpoint);
	endpoint_move(&endpoint, self, IBV_QPS_INIT);
	struct ibv_qp_attr attr = endpoint_attributes(&endpoint, self, IBV_QPS_RTR);
	attr.max_dest_rd_atomic = count;
	return ibv_modify_qp(endpoint.qp, &attr, RC_RTR_MASK);
}

// Where the argument is `nth`, a function makes that one thing, counted from 1.
#define ONE_MORE(name, call) \
	static int name(unsigned nth __attribute__((unused))) { return made(call); }

ONE_MORE(qps, new_qp(IBV_QPT_RC, (struct ibv_qp_cap){0}))
ONE_MORE(cqs, new_cq(device.context))
ONE_MORE(srqs, new_srq(1, 1))
ONE_MORE(regions, ibv_reg_mr(device.pd, bytes, 1, 0))
ONE_MORE(windows, ibv_alloc_mw(device.pd, IBV_MW_TYPE_1))
ONE_MORE(handles, ibv_create_ah(device.pd, &(struct ibv_ah_attr){.is_global = 1, .port_num = PORT, .grh.dgid = device.gid}))
ONE_MORE(contexts, ibv_open_device(device.context->device))
ONE_MORE(largest_cqs, ibv_create_cq(device.context, (1 << 22) - 1, NULL, NULL, 0))

static int domains(unsigned nth)
{
	return nth == 1 ? 0 : made(ibv_alloc_pd(device.context)); // the device came with one
}

static struct ibv_qp *ready_qp(void)
{
	static struct pair pair;
	if (!pair.requester.qp)
		pair = pair_create(&device, (struct options){.type = IBV_QPT_RC});
	return pair.requester.qp;
}

static int posted_sends(unsigned nth)
{
	struct ibv_send_wr *bad, wr = {.wr_id = nth, .opcode = IBV_WR_RDMA_WRITE};
	return ibv_post_send(ready_qp(), &wr, &bad);
}

static int posted_receives(unsigned nth)
{
	struct ibv_recv_wr *bad, wr = {.wr_id = nth};
	return ibv_post_recv(ready_qp(), &wr, &bad);
}

static int posted_sges(unsigned nth)
{
	struct ibv_recv_wr *bad, wr = {.sg_list = (struct ibv_sge *)bytes, .num_sge = nth};
	return ibv_post_recv(ready_qp(), &wr, &bad);
}

static int attach(unsigned group, unsigned member)
{
	static struct ibv_qp *members[256];
	CHECK(member < COUNT(members));
	members[member] = members[member] ?: new_qp(IBV_QPT_UD, (struct ibv_qp_cap){0});
	return ibv_attach_mcast(members[member], &(union ibv_gid){.raw = {0xff, 0x0e, [14] = group >> 8, group}}, 0);
}

static int groups(unsigned nth) { return attach(nth, 0); }
static int group_members(unsigned nth) { return attach(0, nth); }
static int memberships(unsigned nth) { return attach(nth / 32, nth % 32); }

static int umad;

static int agents(unsigned nth)
{
	if (nth == 1)
		CHECK((umad = open("/dev/infiniband/umad0", O_RDWR)) >= 0);
	return done(ioctl(umad, IB_USER_MAD_REGISTER_AGENT, &(struct ib_user_mad_reg_req){0}));
}

// Asks the port for its NodeInfo, by a directed route with no hops.
static int mad(unsigned size)
{
	struct {
		struct ib_user_mad_hdr_old header;
		uint8_t body[512];
	} message = {{.timeout_ms = 1000, .lid = 0xffff}, {1, 0x81, 1, 1, [17] = 0x11, [32] = 0xff, 0xff, 0xff, 0xff}};
	CHECK_EQ(agents(1), 0);
	write_all(umad, &message, sizeof message.header + size);
	CHECK(readable_within(umad, TIMEOUT_SECONDS * 1000) && read(umad, &message, sizeof message) > 0);
	return message.header.status;
}

static struct rdma_cm_id *new_id(enum rdma_port_space space)
{
	struct rdma_cm_id *id;
	CHECK_EQ(rdma_create_id(rdma_create_event_channel(), &id, NULL, space), 0);
	return id;
}

static struct rdma_cm_id *await(struct rdma_cm_id *id, enum rdma_cm_event_type type)
{
	struct rdma_cm_event *event;
	CHECK(readable_within(id->channel->fd, TIMEOUT_SECONDS * 1000));
	CHECK_EQ(rdma_get_cm_event(id->channel, &event), 0);
	CHECK_EQ(event->event, type);
	return event->id;
}

static struct rdma_conn_param with_data(struct rdma_cm_id *id, unsigned size)
{
	CHECK_EQ(rdma_create_qp(id, NULL, &(struct ibv_qp_init_attr){.qp_type = id->qp_type, .cap = {1, 1, 1, 1, 0}}), 0);
	return (struct rdma_conn_param){.private_data = bytes, .private_data_len = size};
}

static struct rdma_cm_id *server;

// Calls a new listener.
static int call(enum rdma_port_space space, unsigned size)
{
	struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
	struct rdma_cm_id *id = new_id(space);
	CHECK_EQ(rdma_bind_addr(server = new_id(space), (struct sockaddr *)&address), 0);
	CHECK_EQ(rdma_listen(server, 1), 0);
	address.sin_port = rdma_get_src_port(server);
	CHECK_EQ(rdma_resolve_addr(id, NULL, (struct sockaddr *)&address, 1000), 0);
	CHECK_EQ(rdma_resolve_route(await(id, RDMA_CM_EVENT_ADDR_RESOLVED), 1000), 0);
	struct rdma_conn_param param = with_data(await(id, RDMA_CM_EVENT_ROUTE_RESOLVED), size);
	return done(rdma_connect(id, &param));
}

static struct rdma_cm_id *request(enum rdma_port_space space)
{
	CHECK_EQ(call(space, 0), 0);
	return await(server, RDMA_CM_EVENT_CONNECT_REQUEST);
}

static int answer(enum rdma_port_space space, unsigned size)
{
	struct rdma_cm_id *id = request(space);
	struct rdma_conn_param param = with_data(id, size);
	return done(rdma_accept(id, &param));
}

static int rc_connect(unsigned size) { return call(RDMA_PS_TCP, size); }
static int ud_connect(unsigned size) { return call(RDMA_PS_UDP, size); }
static int rc_accept(unsigned size) { return answer(RDMA_PS_TCP, size); }
static int ud_accept(unsigned size) { return answer(RDMA_PS_UDP, size); }
static int rc_reject(unsigned size) { return done(rdma_reject(request(RDMA_PS_TCP), bytes, size)); }
static int ud_reject(unsigned size) { return done(rdma_reject(request(RDMA_PS_UDP), bytes, size)); }

#define SIZE(name) {#name, name, false}
#define TALLY(name) {#name, name, true}

static const struct limit {
	const char *name;
	int (*ask)(unsigned);
	bool one_by_one;
} limits[] = {
	SIZE(send_depth), SIZE(receive_depth), SIZE(send_sges), SIZE(receive_sges), SIZE(inline_data),
	SIZE(srq_depth), SIZE(srq_sges), SIZE(cq_entries), SIZE(vectors), SIZE(gids), SIZE(device_memory), SIZE(fetches),
	TALLY(qps), TALLY(cqs), TALLY(srqs), TALLY(regions), TALLY(windows), TALLY(handles), TALLY(domains),
	TALLY(contexts), TALLY(largest_cqs),
	TALLY(posted_sends), TALLY(posted_receives), TALLY(posted_sges),
	TALLY(groups), TALLY(group_members), TALLY(memberships), TALLY(agents), SIZE(mad),
	SIZE(rc_connect), SIZE(ud_connect), SIZE(rc_accept), SIZE(ud_accept), SIZE(rc_reject), SIZE(ud_reject),
};

int main(int argc, char **argv)
{
	CHECK(argc == 2 || argc == 3);
	const struct limit *limit = limits;
	while (strcmp(limit->name, argv[1]))
		CHECK(++limit < limits + COUNT(limits));
	device = device_open();

	unsigned most = argc == 3 ? atoi(argv[2]) : 0, amount = limit->one_by_one ? 1 : most;
	int error;
	while (!(error = limit->ask(amount)) && (!most || amount <= most))
		amount++;
	CHECK(error);
	if (most)
		CHECK_EQ(amount, most + 1);
	puts(strerrorname_np(error));
}
