// Checks the connection manager through the stock librdmacm.
//
//   cm [--list | CASE...]
#include <arpa/inet.h>
#include <pthread.h>
#include <rdma/rdma_cma.h>
#include <string.h>
#include <unistd.h>

#include "../common/check.h"
#include "../common/device.h"
#include "../common/sleeper.h"

static struct sockaddr_in address(const char *ip, uint16_t port)
{
	return (struct sockaddr_in){.sin_family = AF_INET, .sin_port = htons(port), .sin_addr.s_addr = inet_addr(ip)};
}

static struct rdma_cm_id *new_id(struct rdma_event_channel *channel, enum rdma_port_space space)
{
	struct rdma_cm_id *id;
	CHECK_EQ(rdma_create_id(channel, &id, NULL, space), 0);
	return id;
}

// Returns 0 or the error number.
static int bind_to(struct rdma_cm_id *id, const char *ip, uint16_t port)
{
	struct sockaddr_in local = address(ip, port);
	return rdma_bind_addr(id, (struct sockaddr *)&local) ? errno : 0;
}

static struct rdma_cm_event *expect(struct rdma_cm_id *id, enum rdma_cm_event_type type)
{
	struct rdma_cm_event *event;
	CHECK(readable_within(id->channel->fd, PATIENCE * 1000));
	CHECK_EQ(rdma_get_cm_event(id->channel, &event), 0);
	CHECK_EQ(event->event, type);
	return event;
}

static struct rdma_cm_id *listener(void)
{
	struct rdma_cm_id *id = new_id(rdma_create_event_channel(), RDMA_PS_TCP);
	CHECK_EQ(bind_to(id, "0.0.0.0", 7000), 0);
	CHECK_EQ(rdma_listen(id, 4), 0);
	return id;
}

static void give_qp(struct rdma_cm_id *id)
{
	struct ibv_qp_init_attr init = {.qp_type = id->qp_type, .cap = {4, 4, 1, 1, 0}};
	CHECK_EQ(rdma_create_qp(id, NULL, &init), 0);
}

static void resolve(struct rdma_cm_id *id)
{
	struct sockaddr_in peer = address("127.0.0.1", 7000);
	CHECK_EQ(rdma_resolve_addr(id, NULL, (struct sockaddr *)&peer, 1000), 0);
	rdma_ack_cm_event(expect(id, RDMA_CM_EVENT_ADDR_RESOLVED));
	CHECK_EQ(rdma_resolve_route(id, 1000), 0);
	rdma_ack_cm_event(expect(id, RDMA_CM_EVENT_ROUTE_RESOLVED));
	give_qp(id);
}

static struct ibv_qp_attr attributes(struct rdma_cm_id *id)
{
	struct ibv_qp_attr attr;
	struct ibv_qp_init_attr init;
	CHECK_EQ(ibv_query_qp(id->qp, &attr, IBV_QP_STATE, &init), 0);
	return attr;
}

static void terms_and_private_data_cross(void)
{
	struct rdma_cm_id *server = listener(), *active = new_id(rdma_create_event_channel(), RDMA_PS_TCP);
	uint8_t class = 0x20, timeout = 12, data[196];
	CHECK_EQ(rdma_set_option(active, RDMA_OPTION_ID, RDMA_OPTION_ID_TOS, &class, 1), 0);
	CHECK_EQ(rdma_set_option(active, RDMA_OPTION_ID, RDMA_OPTION_ID_ACK_TIMEOUT, &timeout, 1), 0);
	resolve(active);
	memset(data, 0xa5, sizeof data);
	struct rdma_conn_param ask = {data, 57, .responder_resources = 3, .initiator_depth = 5, .retry_count = 4, .rnr_retry_count = 2};
	CHECK(rdma_connect(active, &ask) == -1 && errno == EINVAL);
	ask.private_data_len = 56;
	CHECK_EQ(rdma_connect(active, &ask), 0);

	struct rdma_cm_event *event = expect(server, RDMA_CM_EVENT_CONNECT_REQUEST);
	struct rdma_cm_id *passive = event->id;
	struct rdma_conn_param got = event->param.conn;
	CHECK(event->listen_id == server && got.private_data_len == 56 && !memcmp(got.private_data, data, 56));
	CHECK(got.responder_resources == 5 && got.initiator_depth == 3 && got.qp_num == active->qp->qp_num);
	CHECK(rdma_get_dst_port(passive) == rdma_get_src_port(active) && rdma_get_src_port(passive) == htons(7000));
	rdma_ack_cm_event(event);
	give_qp(passive);
	struct rdma_conn_param answer = {data, 196, .responder_resources = 4, .initiator_depth = 1, .rnr_retry_count = 6};
	CHECK_EQ(rdma_accept(passive, &answer), 0);

	event = expect(active, RDMA_CM_EVENT_ESTABLISHED);
	CHECK(event->param.conn.private_data_len == 196 && !memcmp(event->param.conn.private_data, data, 196));
	rdma_ack_cm_event(event);
	rdma_ack_cm_event(expect(passive, RDMA_CM_EVENT_ESTABLISHED));
	struct ibv_qp_attr a = attributes(active), b = attributes(passive);
	CHECK(a.sq_psn == b.rq_psn && b.sq_psn == a.rq_psn && a.path_mtu == IBV_MTU_4096);
	CHECK(a.max_rd_atomic == 4 && a.max_dest_rd_atomic == 1 && b.max_rd_atomic == 1 && b.max_dest_rd_atomic == 4);
	CHECK(a.retry_cnt == 4 && b.retry_cnt == 4 && a.rnr_retry == 6 && b.rnr_retry == 2);
	CHECK(a.timeout == 12 && b.timeout == 12 && b.ah_attr.grh.traffic_class == 0x20);

	CHECK_EQ(rdma_disconnect(passive), 0);
	rdma_ack_cm_event(expect(active, RDMA_CM_EVENT_DISCONNECTED));
	CHECK_EQ(rdma_disconnect(active), 0);
	rdma_ack_cm_event(expect(passive, RDMA_CM_EVENT_DISCONNECTED));
	rdma_ack_cm_event(expect(passive, RDMA_CM_EVENT_TIMEWAIT_EXIT));
	// Each of these waits for as many acknowledgements as it is told of events.
	CHECK(!rdma_destroy_id(passive) && !rdma_destroy_id(active) && !rdma_destroy_id(server));
}

static void a_rejection_has_its_reason_and_data(void)
{
	struct rdma_cm_id *server = listener(), *active = new_id(rdma_create_event_channel(), RDMA_PS_TCP);
	resolve(active);
	CHECK_EQ(rdma_connect(active, NULL), 0);
	CHECK_EQ(rdma_reject(expect(server, RDMA_CM_EVENT_CONNECT_REQUEST)->id, "busy", 5), 0);
	struct rdma_cm_event *event = expect(active, RDMA_CM_EVENT_REJECTED);
	CHECK(event->status == 28 && event->param.conn.private_data_len == 148);
	CHECK(!strcmp(event->param.conn.private_data, "busy"));
}

static void binds_conflict_as_in_linux(void)
{
	struct rdma_cm_id *ids[4];
	for (int i = 0; i < 4; i++)
		ids[i] = new_id(NULL, i == 3 ? RDMA_PS_UDP : RDMA_PS_TCP);
	CHECK_EQ(bind_to(ids[0], "127.255.0.1", 7000), EADDRNOTAVAIL);
	CHECK_EQ(bind_to(ids[0], "127.0.0.1", 7000), 0);
	CHECK_EQ(bind_to(ids[1], "127.0.0.1", 7000), EADDRINUSE);
	CHECK_EQ(bind_to(ids[1], "0.0.0.0", 7000), EADDRNOTAVAIL);
	CHECK_EQ(bind_to(ids[3], "127.0.0.1", 7000), 0);
	CHECK_EQ(rdma_destroy_id(ids[0]), 0);

	int on = 1;
	for (int i = 1; i < 3; i++) {
		CHECK_EQ(rdma_set_option(ids[i], RDMA_OPTION_ID, RDMA_OPTION_ID_REUSEADDR, &on, sizeof on), 0);
		CHECK_EQ(bind_to(ids[i], "127.0.0.1", 7000), 0);
	}
	CHECK(rdma_listen(ids[1], 1) == -1 && errno == EADDRINUSE);
}

static void a_channel_is_readable_exactly_while_it_has_events(void)
{
	struct rdma_event_channel *first = rdma_create_event_channel(), *second = rdma_create_event_channel();
	struct rdma_cm_id *id = new_id(first, RDMA_PS_TCP);
	struct sockaddr_in peer = address("127.0.0.1", 7000);
	struct rdma_cm_event *event;
	set_nonblocking(first->fd);
	CHECK(rdma_get_cm_event(first, &event) == -1 && errno == EAGAIN);
	CHECK_EQ(rdma_resolve_addr(id, NULL, (struct sockaddr *)&peer, 1000), 0);
	CHECK(readable_within(first->fd, 0));
	CHECK_EQ(rdma_migrate_id(id, second), 0);
	CHECK(!readable_within(first->fd, 0) && readable_within(second->fd, 0));
	CHECK_EQ(rdma_destroy_id(id), 0);
	CHECK(!readable_within(second->fd, 0));
}

static void *wait_for_ever(void *channel)
{
	struct rdma_cm_event *event;
	rdma_get_cm_event(channel, &event);
	return NULL;
}

static void a_wait_can_be_cancelled(void)
{
	pthread_t thread;
	CHECK_EQ(pthread_create(&thread, NULL, wait_for_ever, rdma_create_event_channel()), 0);
	sleeper_cancel(thread);
}

// rping closes its channel under a waiting thread, which would end the process if its wait failed.
static void a_wait_outlasts_its_channel(void)
{
	struct rdma_cm_id *server = listener(), *active = new_id(rdma_create_event_channel(), RDMA_PS_TCP);
	resolve(active);
	pthread_t thread = sleeper_start(wait_for_ever, server->channel);
	CHECK_EQ(close(server->channel->fd), 0);
	CHECK_EQ(rdma_connect(active, NULL), 0);
	expect(active, RDMA_CM_EVENT_REJECTED);
	sleeper_cancel(thread);
}

static void *take_address(void *id)
{
	rdma_ack_cm_event(expect(id, RDMA_CM_EVENT_ADDR_RESOLVED));
	return NULL;
}

// Returns an identifier whose route's event is unread, after another thread has read an earlier one.
static struct rdma_cm_id *read_by_another_thread(void)
{
	struct rdma_cm_id *id = new_id(rdma_create_event_channel(), RDMA_PS_TCP);
	struct sockaddr_in peer = address("127.0.0.1", 7000);
	pthread_t thread;
	CHECK_EQ(rdma_resolve_addr(id, NULL, (struct sockaddr *)&peer, 1000), 0);
	CHECK(!pthread_create(&thread, NULL, take_address, id) && !pthread_join(thread, NULL));
	CHECK_EQ(rdma_resolve_route(id, 1000), 0);
	CHECK(readable_within(id->channel->fd, 0));
	return id;
}

static void *take_route_late(void *channel)
{
	struct rdma_cm_event *event;
	usleep(50000);
	CHECK_EQ(rdma_get_cm_event(channel, &event), 0);
	// librdmacm asks for the route next, and the destroy may come before that.
	CHECK(event->event == RDMA_CM_EVENT_ROUTE_RESOLVED || event->event == RDMA_CM_EVENT_ROUTE_ERROR);
	rdma_ack_cm_event(event);
	return NULL;
}

// Newer rpings poll, and then block in their read. On a busy machine this needs a large --timeout-scale.
static void a_destroy_lets_a_reader_take_what_it_has_polled(void)
{
	struct rdma_cm_id *id = read_by_another_thread();
	pthread_t thread;
	set_nonblocking(id->channel->fd);
	CHECK_EQ(pthread_create(&thread, NULL, take_route_late, id->channel), 0);
	CHECK_EQ(rdma_destroy_id(id), 0);
	CHECK_EQ(pthread_join(thread, NULL), 0);
}

static void a_destroy_drops_the_events_of_a_reader_that_has_gone(void)
{
	struct rdma_cm_id *id = read_by_another_thread();
	int fd = id->channel->fd;
	CHECK_EQ(rdma_destroy_id(id), 0);
	CHECK(!readable_within(fd, 0));
}

static void an_attached_qp_cannot_be_destroyed(void)
{
	struct device device = device_open();
	struct ibv_cq *cq = ibv_create_cq(device.context, 1, NULL, NULL, 0);
	struct ibv_qp_init_attr init = {.qp_type = IBV_QPT_UD, .send_cq = cq, .recv_cq = cq};
	struct ibv_qp *qp = ibv_create_qp(device.pd, &init);
	union ibv_gid group = {.raw = {0xff, 0x0e, [15] = 1}};
	CHECK_EQ(ibv_attach_mcast(qp, &device.gid, 0), EINVAL);
	CHECK_EQ(ibv_attach_mcast(qp, &group, 0), 0);
	CHECK_EQ(ibv_destroy_qp(qp), EBUSY);
	CHECK_EQ(ibv_detach_mcast(qp, &group, 0), 0);
	CHECK_EQ(ibv_detach_mcast(qp, &group, 0), EINVAL);
	CHECK_EQ(ibv_destroy_qp(qp), 0);
}

#define CASE(name) {#name, name}

static const struct test_case cases[] = {
	CASE(terms_and_private_data_cross),
	CASE(a_rejection_has_its_reason_and_data),
	CASE(binds_conflict_as_in_linux),
	CASE(a_channel_is_readable_exactly_while_it_has_events),
	CASE(a_wait_can_be_cancelled),
	CASE(a_wait_outlasts_its_channel),
	CASE(a_destroy_lets_a_reader_take_what_it_has_polled),
	CASE(a_destroy_drops_the_events_of_a_reader_that_has_gone),
	CASE(an_attached_qp_cannot_be_destroyed),
};

int main(int argc, char **argv)
{
	return run_cases(cases, COUNT(cases), argc, argv);
}
