// Unplugs the only device under identifiers in every state, plugs another in, and prints what it sees.
// Lines that start with "verbs" depend on the driver. The rest are the same under all of Linux's.
//
//   unplug ADDRESS INTERFACE
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <rdma/rdma_cma.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "../common/check.h"

// How long Linux has for the work that it leaves to a thread, in milliseconds.
#define SETTLE 1000

static const char *own_ip;

static void show(const char *what, bool failed)
{
	printf("%s: %s\n", what, failed ? strerrorname_np(errno) : "ok");
}

static void show_status(const char *what, int status)
{
	errno = status > 0 ? status : errno;
	show(what, status != 0);
}

static struct rdma_cm_id *new_id(void)
{
	struct rdma_cm_id *id;
	CHECK_EQ(rdma_create_id(rdma_create_event_channel(), &id, NULL, RDMA_PS_TCP), 0);
	return id;
}

static struct sockaddr *address(const char *ip, uint16_t port)
{
	static struct sockaddr_in it;
	it = (struct sockaddr_in){.sin_family = AF_INET, .sin_port = htons(port), .sin_addr.s_addr = inet_addr(ip)};
	return (struct sockaddr *)&it;
}

// Returns the identifier that the event is about.
static struct rdma_cm_id *expect(struct rdma_cm_id *id, enum rdma_cm_event_type type)
{
	struct rdma_cm_event *event;
	CHECK(readable_within(id->channel->fd, TIMEOUT_SECONDS * 1000));
	CHECK_EQ(rdma_get_cm_event(id->channel, &event), 0);
	CHECK_EQ(event->event, type);
	id = event->id;
	rdma_ack_cm_event(event);
	return id;
}

static struct rdma_cm_id *listener(const char *ip, uint16_t port)
{
	struct rdma_cm_id *id = new_id();
	CHECK_EQ(rdma_bind_addr(id, address(ip, port)), 0);
	CHECK_EQ(rdma_listen(id, 4), 0);
	return id;
}

static struct rdma_cm_id *resolved(uint16_t port)
{
	struct rdma_cm_id *id = new_id();
	CHECK_EQ(rdma_resolve_addr(id, NULL, address(own_ip, port), 1000), 0);
	expect(id, RDMA_CM_EVENT_ADDR_RESOLVED);
	CHECK_EQ(rdma_resolve_route(id, 1000), 0);
	return expect(id, RDMA_CM_EVENT_ROUTE_RESOLVED);
}

static struct rdma_cm_id *with_qp(struct rdma_cm_id *id)
{
	struct ibv_qp_init_attr init = {.qp_type = IBV_QPT_RC, .cap = {4, 4, 1, 1, 0}};
	CHECK_EQ(rdma_create_qp(id, NULL, &init), 0);
	return id;
}

// Returns the passive end, on a channel of its own.
static struct rdma_cm_id *connect_to(struct rdma_cm_id *server, struct rdma_cm_id *active)
{
	CHECK_EQ(rdma_connect(with_qp(active), NULL), 0);
	struct rdma_cm_id *passive = expect(server, RDMA_CM_EVENT_CONNECT_REQUEST);
	CHECK_EQ(rdma_migrate_id(passive, rdma_create_event_channel()), 0);
	CHECK_EQ(rdma_accept(with_qp(passive), NULL), 0);
	expect(active, RDMA_CM_EVENT_ESTABLISHED);
	return expect(passive, RDMA_CM_EVENT_ESTABLISHED);
}

// The removal comes to the two ends of a connection in either order, and the first to hear disconnects.
static void show_events(const char *what, struct rdma_cm_id *id)
{
	struct rdma_cm_event *event;
	printf("%s:", what);
	while (readable_within(id->channel->fd, 0) && rdma_get_cm_event(id->channel, &event) == 0) {
		if (event->event != RDMA_CM_EVENT_DISCONNECTED)
			printf(" %s (%d)", rdma_event_str(event->event), event->status);
		rdma_ack_cm_event(event);
	}
	printf("\n");
}

static void show_devices(void)
{
	struct ibv_device **list = ibv_get_device_list(NULL);
	printf("devices:");
	for (struct ibv_device **device = list; device && *device; device++)
		printf(" %s", ibv_get_device_name(*device));
	printf("\n");
	if (list)
		ibv_free_device_list(list);
}

// Soft-RoCE's `rdma link del` waits until every context has been closed, so it cannot be waited for here.
static pid_t start(const char *format, const char *argument)
{
	char line[200];
	snprintf(line, sizeof line, format, argument);
	pid_t child = fork();
	if (!child)
		execl("/bin/sh", "sh", "-c", line, NULL);
	return child;
}

static void show_verbs(struct rdma_cm_id *id)
{
	struct ibv_context *context = id->verbs;
	struct ibv_async_event event;
	printf("verbs events:");
	while (readable_within(context->async_fd, 0) && ibv_get_async_event(context, &event) == 0) {
		printf(" %s", ibv_event_type_str(event.event_type));
		ibv_ack_async_event(&event);
	}
	printf("\n");
	struct ibv_port_attr port;
	struct ibv_device_attr device;
	struct ibv_qp_attr attr = {.qp_state = IBV_QPS_ERR};
	struct ibv_qp_init_attr init;
	show_status("verbs ibv_query_device", ibv_query_device(context, &device));
	show_status("verbs ibv_query_port", ibv_query_port(context, 1, &port));
	show("verbs ibv_alloc_pd", !ibv_alloc_pd(context));
	show("verbs ibv_create_cq", !ibv_create_cq(context, 4, NULL, NULL, 0));
	show("verbs ibv_reg_mr", !ibv_reg_mr(id->pd, &port, sizeof port, 0));
	show_status("verbs ibv_modify_qp", ibv_modify_qp(id->qp, &attr, IBV_QP_STATE));
	show_status("verbs ibv_query_qp", ibv_query_qp(id->qp, &attr, IBV_QP_STATE, &init));
	show_status("verbs ibv_destroy_qp", ibv_destroy_qp(id->qp));
}

static void unplug(void)
{
	struct rdma_cm_id *anywhere = listener("0.0.0.0", 7000), *here = listener(own_ip, 7001), *idle = new_id();
	struct rdma_cm_id *unconnected = resolved(7000), *active = resolved(7000), *passive = connect_to(anywhere, active);
	struct ibv_device **list = ibv_get_device_list(NULL);

	start("rdma link del %s", ibv_get_device_name(list[0]));
	CHECK(readable_within(here->channel->fd, TIMEOUT_SECONDS * 1000));
	usleep(SETTLE * 1000);
	show_events("listener on any address", anywhere);
	show_events("listener on the device", here);
	show_events("idle", idle);
	show_events("resolved", unconnected);
	show_events("active", active);
	show_events("passive", passive);
	show_devices();
	show("ibv_open_device", !ibv_open_device(list[0]));
	show_status("rdma_resolve_route", rdma_resolve_route(unconnected, 1000));
	show_status("rdma_connect", rdma_connect(unconnected, &(struct rdma_conn_param){0}));
	show_status("rdma_notify", rdma_notify(passive, IBV_EVENT_COMM_EST));
	show_status("rdma_listen", rdma_listen(here, 4));
	show_status("rdma_migrate_id", rdma_migrate_id(here, rdma_create_event_channel()));
	show_status("binding the lost listener's port", rdma_bind_addr(new_id(), address("0.0.0.0", 7001)));
	show_status("binding the device's address", rdma_bind_addr(new_id(), address(own_ip, 7002)));
	show_status("rdma_resolve_addr", rdma_resolve_addr(idle, NULL, address(own_ip, 7000), 1000));
	usleep(SETTLE * 1000);
	show_events("its answer", idle);
	show_verbs(active);
	show_status("rdma_destroy_id", rdma_destroy_id(unconnected));
}

static void plug_in(const char *interface)
{
	check_child_passed(start("until rdma link add other type rxe netdev %s 2>/dev/null; do sleep 0.1; done", interface));
	show_devices();
	check_child_passed(start("! rdma link add third type rxe netdev %s 2>&1", interface));
	check_child_passed(start("! rdma link add third type rxe netdev %s 2>&1", "absent0"));
	check_child_passed(start("! rdma link add third type absent netdev %s 2>&1", interface));
	// Its GIDs come a moment later.
	usleep(SETTLE * 1000);
	struct rdma_cm_id *server = listener(own_ip, 7001);
	printf("connected on %s\n", ibv_get_device_name(connect_to(server, resolved(7001))->verbs->device));
}

int main(int argc, char **argv)
{
	CHECK_EQ(argc, 3);
	own_ip = argv[1];
	setlinebuf(stdout);
	pid_t child = fork();
	if (!child) {
		unplug();
		exit(0);
	}
	check_child_passed(child);
	plug_in(argv[2]);
	return 0;
}
