// Checks the connection manager through the stock librdmacm. The cases hold on Linux too.
//
//   cm [--list | CASE...]
#include <arpa/inet.h>
#include <pthread.h>
#include <rdma/rdma_cma.h>
#include <stdio.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "../common/check.h"
#include "../common/device.h"
#include "../common/sleeper.h"

// The IPv4 address of the first device.
static const char *own_ip(void)
{
	static char text[INET_ADDRSTRLEN];
	struct ibv_context **devices = rdma_get_devices(NULL);
	CHECK(devices && devices[0]);
	for (int index = 0; !*text; index++) {
		union ibv_gid gid;
		CHECK_EQ(ibv_query_gid(devices[0], PORT, index, &gid), 0);
		if (IN6_IS_ADDR_V4MAPPED((struct in6_addr *)gid.raw))
			inet_ntop(AF_INET, gid.raw + 12, text, sizeof text);
	}
	rdma_free_devices(devices);
	return text;
}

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
	CHECK(readable_within(id->channel->fd, TIMEOUT_SECONDS * 1000));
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

// Returns 0 or the error number.
static int start_resolving(struct rdma_cm_id *id, const char *ip, int milliseconds)
{
	struct sockaddr_in peer = address(ip, 7000);
	return rdma_resolve_addr(id, NULL, (struct sockaddr *)&peer, milliseconds) ? errno : 0;
}

static void find_route(struct rdma_cm_id *id)
{
	CHECK_EQ(start_resolving(id, own_ip(), 1000), 0);
	rdma_ack_cm_event(expect(id, RDMA_CM_EVENT_ADDR_RESOLVED));
	CHECK_EQ(rdma_resolve_route(id, 1000), 0);
	rdma_ack_cm_event(expect(id, RDMA_CM_EVENT_ROUTE_RESOLVED));
}

static void resolve(struct rdma_cm_id *id)
{
	find_route(id);
	give_qp(id);
}

static struct rdma_cm_id *new_client(void)
{
	struct rdma_cm_id *id = new_id(rdma_create_event_channel(), RDMA_PS_TCP);
	resolve(id);
	return id;
}

static struct rdma_cm_id *take_request(struct rdma_cm_id *server)
{
	struct rdma_cm_event *event = expect(server, RDMA_CM_EVENT_CONNECT_REQUEST);
	struct rdma_cm_id *id = event->id;
	rdma_ack_cm_event(event);
	return id;
}

// Returns the passive end.
static struct rdma_cm_id *connect_to(struct rdma_cm_id *server, struct rdma_cm_id *active, struct rdma_conn_param *param)
{
	CHECK_EQ(rdma_connect(active, param), 0);
	struct rdma_cm_id *passive = take_request(server);
	give_qp(passive);
	CHECK_EQ(rdma_accept(passive, NULL), 0);
	rdma_ack_cm_event(expect(active, RDMA_CM_EVENT_ESTABLISHED));
	rdma_ack_cm_event(expect(passive, RDMA_CM_EVENT_ESTABLISHED));
	return passive;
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
	CHECK(a.sq_psn == b.rq_psn && b.sq_psn == a.rq_psn);
	struct ibv_port_attr port;
	CHECK(!ibv_query_port(active->verbs, PORT, &port) && a.path_mtu == port.active_mtu);
	CHECK(a.max_rd_atomic == 4 && a.max_dest_rd_atomic == 1 && b.max_rd_atomic == 1 && b.max_dest_rd_atomic == 4);
	CHECK(a.retry_cnt == 4 && b.retry_cnt == 4 && a.rnr_retry == 6 && b.rnr_retry == 2);
	// The REQ's timeout allows for a device's delay in sending an ACK.
	CHECK(a.timeout == 12 && b.timeout == 15 && b.ah_attr.grh.traffic_class == 0x20);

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
	CHECK_EQ(bind_to(ids[0], "192.0.2.1", 7000), EADDRNOTAVAIL);
	CHECK_EQ(bind_to(ids[0], own_ip(), 7000), 0);
	CHECK_EQ(bind_to(ids[1], own_ip(), 7000), EADDRINUSE);
	CHECK_EQ(bind_to(ids[1], "0.0.0.0", 7000), EADDRNOTAVAIL);
	CHECK_EQ(bind_to(ids[3], own_ip(), 7000), 0);
	CHECK_EQ(rdma_destroy_id(ids[0]), 0);

	int on = 1;
	for (int i = 1; i < 3; i++) {
		CHECK_EQ(rdma_set_option(ids[i], RDMA_OPTION_ID, RDMA_OPTION_ID_REUSEADDR, &on, sizeof on), 0);
		CHECK_EQ(bind_to(ids[i], own_ip(), 7000), 0);
	}
	CHECK(rdma_listen(ids[1], 1) == -1 && errno == EADDRINUSE);
}

static void a_channel_is_readable_exactly_while_it_has_events(void)
{
	struct rdma_event_channel *first = rdma_create_event_channel(), *second = rdma_create_event_channel();
	struct rdma_cm_id *id = new_id(first, RDMA_PS_TCP);
	struct sockaddr_in peer = address(own_ip(), 7000);
	struct rdma_cm_event *event;
	set_nonblocking(first->fd);
	CHECK(rdma_get_cm_event(first, &event) == -1 && errno == EAGAIN);
	CHECK_EQ(rdma_resolve_addr(id, NULL, (struct sockaddr *)&peer, 1000), 0);
	CHECK(readable_within(first->fd, TIMEOUT_SECONDS * 1000));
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
	struct sockaddr_in peer = address(own_ip(), 7000);
	pthread_t thread;
	CHECK_EQ(rdma_resolve_addr(id, NULL, (struct sockaddr *)&peer, 1000), 0);
	CHECK(!pthread_create(&thread, NULL, take_address, id) && !pthread_join(thread, NULL));
	CHECK_EQ(rdma_resolve_route(id, 1000), 0);
	CHECK(readable_within(id->channel->fd, TIMEOUT_SECONDS * 1000));
	return id;
}

static int gate[2];

static void *take_address_and_sleep(void *id)
{
	char byte = 0;
	take_address(id);
	write_all(gate[1], &byte, 1);
	pause();
	return NULL;
}

static void a_destroy_drops_the_events_of_a_reader_that_sleeps(void)
{
	struct rdma_cm_id *id = new_id(rdma_create_event_channel(), RDMA_PS_TCP);
	int fd = id->channel->fd;
	pthread_t thread;
	char byte;
	CHECK(!pipe(gate) && !start_resolving(id, own_ip(), 1000));
	CHECK_EQ(pthread_create(&thread, NULL, take_address_and_sleep, id), 0);
	read_all(gate[0], &byte, 1);
	CHECK_EQ(rdma_resolve_route(id, 1000), 0);
	CHECK(readable_within(fd, TIMEOUT_SECONDS * 1000));
	CHECK_EQ(rdma_destroy_id(id), 0);
	CHECK(!readable_within(fd, 0));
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

static void a_route_needs_a_timeout(void)
{
	struct rdma_cm_id *id = new_id(rdma_create_event_channel(), RDMA_PS_TCP);
	CHECK_EQ(start_resolving(id, own_ip(), 0), 0);
	rdma_ack_cm_event(expect(id, RDMA_CM_EVENT_ADDR_RESOLVED));
	CHECK(rdma_resolve_route(id, 0) == -1 && errno == EINVAL);
	CHECK_EQ(rdma_resolve_route(id, 1), 0);
}

static void an_established_connection_cannot_be_notified(void)
{
	struct rdma_cm_id *passive = connect_to(listener(), new_client(), NULL);
	CHECK(rdma_notify(passive, IBV_EVENT_COMM_EST) == -1 && errno == EISCONN);
}

static void a_listener_passes_on_no_options(void)
{
	struct rdma_cm_id *server = listener();
	uint8_t class = 0x20, timeout = 20;
	CHECK_EQ(rdma_set_option(server, RDMA_OPTION_ID, RDMA_OPTION_ID_TOS, &class, 1), 0);
	CHECK_EQ(rdma_set_option(server, RDMA_OPTION_ID, RDMA_OPTION_ID_ACK_TIMEOUT, &timeout, 1), 0);
	struct ibv_qp_attr attr = attributes(connect_to(server, new_client(), NULL));
	CHECK(attr.timeout == 17 && attr.ah_attr.grh.traffic_class == 0);
}

static void a_late_listener_gets_no_request(void)
{
	struct rdma_cm_id *server = new_id(rdma_create_event_channel(), RDMA_PS_TCP), *active = new_client();
	CHECK_EQ(bind_to(server, own_ip(), 7000), 0);
	CHECK_EQ(rdma_connect(active, NULL), 0);
	CHECK_EQ(expect(active, RDMA_CM_EVENT_REJECTED)->status, 8);
	CHECK_EQ(rdma_listen(server, 1), 0);
	CHECK(rdma_connect(active, NULL) == -1 && errno == EINVAL);
	CHECK(!readable_within(server->channel->fd, 0));
}

static void a_listener_of_the_other_ip_version_rejects(void)
{
	struct rdma_cm_id *server = new_id(rdma_create_event_channel(), RDMA_PS_TCP), *active = new_client();
	struct sockaddr_in6 any = {.sin6_family = AF_INET6, .sin6_port = htons(7000)};
	int on = 1;
	CHECK_EQ(rdma_set_option(server, RDMA_OPTION_ID, RDMA_OPTION_ID_AFONLY, &on, sizeof on), 0);
	CHECK(!rdma_bind_addr(server, (struct sockaddr *)&any) && !rdma_listen(server, 1));
	CHECK_EQ(rdma_connect(active, NULL), 0);
	CHECK_EQ(expect(active, RDMA_CM_EVENT_REJECTED)->status, 28);
}

static void a_child_cannot_use_its_parents_channel(void)
{
	struct rdma_cm_id *id = new_id(rdma_create_event_channel(), RDMA_PS_TCP);
	pid_t child = fork();
	if (!child) {
		struct rdma_cm_event *event;
		CHECK_EQ(bind_to(id, own_ip(), 7000), EACCES);
		CHECK_EQ(bind_to(new_id(rdma_create_event_channel(), RDMA_PS_TCP), own_ip(), 7001), 0);
		CHECK(rdma_get_cm_event(id->channel, &event) == -1 && errno == EACCES);
		_exit(0);
	}
	check_child_passed(child);
	CHECK_EQ(bind_to(id, own_ip(), 7000), 0);
}

static void low_ports_need_privilege(void)
{
	struct rdma_cm_id *id = new_id(NULL, RDMA_PS_TCP);
	CHECK_EQ(bind_to(id, "0.0.0.0", 1023), EACCES);
	CHECK_EQ(bind_to(id, "0.0.0.0", 1024), 0);
}

static void localhost_takes_its_port_on_every_address(void)
{
	CHECK_EQ(bind_to(new_id(NULL, RDMA_PS_TCP), "127.0.0.1", 7000), 0);
	CHECK(bind_to(new_id(NULL, RDMA_PS_TCP), own_ip(), 7000) != 0);
}

static void an_absent_neighbour_times_out(void)
{
	struct rdma_cm_id *id = new_id(rdma_create_event_channel(), RDMA_PS_TCP);
	struct in_addr absent = {inet_addr(own_ip()) ^ htonl(0x60)};
	double start = now();
	CHECK_EQ(start_resolving(id, inet_ntoa(absent), 300), 0);
	CHECK_EQ(expect(id, RDMA_CM_EVENT_ADDR_ERROR)->status, -ETIMEDOUT);
	CHECK(now() - start > 0.28);
}

static void an_address_with_no_route_fails_at_once(void)
{
	CHECK_EQ(start_resolving(new_id(rdma_create_event_channel(), RDMA_PS_TCP), "192.0.2.1", 1000), ENETUNREACH);
}

static void check_has_no_route(const char *ip)
{
	struct rdma_cm_id *id = new_id(rdma_create_event_channel(), RDMA_PS_TCP);
	CHECK_EQ(start_resolving(id, ip, 1000), 0);
	rdma_ack_cm_event(expect(id, RDMA_CM_EVENT_ADDR_RESOLVED));
	CHECK(rdma_resolve_route(id, 1000) == -1 && errno == ENODEV);
}

static void a_wildcard_is_no_peer(void)
{
	check_has_no_route("0.0.0.0");
}

// Needs a device on a real interface, and 10.78.0.1 on another.
static void only_a_devices_address_leads_to_it(void)
{
	struct rdma_cm_id *id = new_id(rdma_create_event_channel(), RDMA_PS_TCP), *server = new_id(id->channel, RDMA_PS_TCP);
	check_has_no_route("127.0.0.1");
	CHECK_EQ(bind_to(id, "10.78.0.1", 0), ENODEV);
	struct rdma_cm_id *caller = new_id(rdma_create_event_channel(), RDMA_PS_TCP);
	CHECK_EQ(start_resolving(caller, "10.78.0.1", 1000), 0);
	CHECK_EQ(expect(caller, RDMA_CM_EVENT_ADDR_ERROR)->status, -ENODEV);
	// To bind it is to bind a wildcard.
	CHECK(!bind_to(server, "127.0.0.1", 7000) && !server->verbs && !rdma_listen(server, 1));
	connect_to(server, new_client(), NULL);
}

static void both_ends_have_the_routes_hop_limit(void)
{
	int expected;
	FILE *setting = fopen("/proc/sys/net/ipv4/ip_default_ttl", "r");
	CHECK(setting && fscanf(setting, "%d", &expected) == 1);
	struct rdma_cm_id *active = new_client(), *passive = connect_to(listener(), active, NULL);
	CHECK(active->route.path_rec->hop_limit == expected && passive->route.path_rec->hop_limit == expected);
	CHECK(attributes(active).ah_attr.grh.hop_limit == expected && attributes(passive).ah_attr.grh.hop_limit == expected);
}

// librdmacm destroys the new QP before it returns, and that must leave errno alone.
static void a_listener_can_have_no_qp(void)
{
	struct rdma_cm_id *id = new_id(rdma_create_event_channel(), RDMA_PS_TCP);
	CHECK(!bind_to(id, own_ip(), 7000) && !rdma_listen(id, 1));
	for (int i = 0; i < 100; i++) {
		struct ibv_qp_init_attr init = {.qp_type = IBV_QPT_RC, .cap = {4, 4, 1, 1, 0}};
		CHECK(rdma_create_qp(id, NULL, &init) == -1 && errno == EINVAL);
	}
}

// Their DREQs are more than the host's socket holds.
static void a_process_that_ends_disconnects_a_thousand_peers(void)
{
	enum { CONNECTIONS = 1000 };
	struct rdma_cm_id *server = listener();
	pid_t child = fork();
	if (!child) {
		struct rdma_event_channel *channel = rdma_create_event_channel();
		for (int i = 1; i <= CONNECTIONS; i++) {
			struct rdma_cm_id *id = new_id(channel, RDMA_PS_TCP);
			find_route(id);
			CHECK_EQ(rdma_connect(id, &(struct rdma_conn_param){.qp_num = i}), 0);
			rdma_ack_cm_event(expect(id, RDMA_CM_EVENT_CONNECT_RESPONSE));
			CHECK_EQ(rdma_establish(id), 0);
		}
		_exit(0);
	}
	for (int i = 1; i <= CONNECTIONS; i++) {
		CHECK_EQ(rdma_accept(take_request(server), &(struct rdma_conn_param){.qp_num = CONNECTIONS + i}), 0);
		rdma_ack_cm_event(expect(server, RDMA_CM_EVENT_ESTABLISHED));
	}
	for (int i = 0; i < CONNECTIONS; i++)
		rdma_ack_cm_event(expect(server, RDMA_CM_EVENT_DISCONNECTED));
	check_child_passed(child);
}

// The rest are mistakes, for their messages.

static void destroy_before_acknowledging(void)
{
	struct rdma_cm_id *active = new_client(), *passive = connect_to(listener(), active, NULL);
	CHECK_EQ(rdma_disconnect(active), 0);
	expect(passive, RDMA_CM_EVENT_DISCONNECTED);
	rdma_destroy_qp(passive);
	CHECK(rdma_destroy_id(passive) == -1 && errno == EBUSY);
}

static void leave_before_acknowledging(void)
{
	struct rdma_cm_id *id = new_id(rdma_create_event_channel(), RDMA_PS_UDP);
	struct sockaddr_in group = address("239.1.2.3", 0);
	CHECK(!bind_to(id, own_ip(), 0) && !rdma_join_multicast(id, (struct sockaddr *)&group, NULL));
	expect(id, RDMA_CM_EVENT_MULTICAST_JOIN);
	CHECK(rdma_leave_multicast(id, (struct sockaddr *)&group) == -1 && errno == EBUSY);
}

static void send_to_a_peer_that_allows_one_retry(void)
{
	struct rdma_cm_id *passive = connect_to(listener(), new_client(), &(struct rdma_conn_param){.retry_count = 7, .rnr_retry_count = 1});
	struct ibv_send_wr send = {.opcode = IBV_WR_SEND}, *bad;
	struct ibv_wc wc;
	CHECK_EQ(ibv_post_send(passive->qp, &send, &bad), 0);
	while (!ibv_poll_cq(passive->send_cq, 1, &wc))
		usleep(1000);
	CHECK_EQ(wc.status, IBV_WC_RNR_RETRY_EXC_ERR);
}

#define CASE(name) {#name, name}

static const struct test_case cases[] = {
	CASE(terms_and_private_data_cross),
	CASE(a_rejection_has_its_reason_and_data),
	CASE(binds_conflict_as_in_linux),
	CASE(a_channel_is_readable_exactly_while_it_has_events),
	CASE(a_wait_can_be_cancelled),
	CASE(a_wait_outlasts_its_channel),
	CASE(a_destroy_drops_the_events_of_a_reader_that_sleeps),
	CASE(a_destroy_drops_the_events_of_a_reader_that_has_gone),
	CASE(an_attached_qp_cannot_be_destroyed),
	CASE(a_route_needs_a_timeout),
	CASE(an_established_connection_cannot_be_notified),
	CASE(a_listener_passes_on_no_options),
	CASE(a_late_listener_gets_no_request),
	CASE(a_listener_of_the_other_ip_version_rejects),
	CASE(a_child_cannot_use_its_parents_channel),
	CASE(low_ports_need_privilege),
	CASE(localhost_takes_its_port_on_every_address),
	CASE(an_absent_neighbour_times_out),
	CASE(an_address_with_no_route_fails_at_once),
	CASE(a_wildcard_is_no_peer),
	CASE(a_listener_can_have_no_qp),
	CASE(both_ends_have_the_routes_hop_limit),
	CASE(only_a_devices_address_leads_to_it),
	CASE(a_process_that_ends_disconnects_a_thousand_peers),
	CASE(destroy_before_acknowledging),
	CASE(leave_before_acknowledging),
	CASE(send_to_a_peer_that_allows_one_retry),
};

int main(int argc, char **argv)
{
	return run_cases(cases, COUNT(cases), argc, argv);
}
