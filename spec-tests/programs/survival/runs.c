// A peer under another `rdma-emu run`.
#include <arpa/inet.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "cases.h"

enum { LENGTH = 100000 };

struct target {
	struct remote remote;
	pid_t process, host;
};

static const struct sockaddr_un meeting = {AF_UNIX, "meeting"};

void the_target_of_another_run(void)
{
	int listener = socket(AF_UNIX, SOCK_STREAM, 0);
	CHECK_EQ(bind(listener, (const struct sockaddr *)&meeting, sizeof meeting), 0);
	CHECK_EQ(listen(listener, 1), 0);
	int peer = accept(listener, NULL, NULL);
	struct device device = device_open();
	struct endpoint endpoint = endpoint_create(&device, (struct options){.type = IBV_QPT_RC});
	struct area area = area_create(device.pd, LENGTH, 1, 1);
	area_fill(&area, 7);
	endpoint_connect_over(&endpoint, peer);
	write_all(peer, &(struct target){remote_of(&area), getpid(), getppid()}, sizeof(struct target));
	readable_within(peer, 3 * TIMEOUT_SECONDS * 1000);
}

// Stops the target and its host, as Ctrl-Z would.
static void stop(struct target target)
{
	stop_process(target.host);
	stop_process(target.process);
}

void a_peer_in_another_run_is_stopped_continued_and_killed(void)
{
	int peer = socket(AF_UNIX, SOCK_STREAM, 0);
	for (double start = now(); connect(peer, (const struct sockaddr *)&meeting, sizeof meeting); usleep(1000))
		CHECK(now() - start < TIMEOUT_SECONDS);
	struct device device = device_open();
	struct endpoint endpoint = endpoint_create(&device, (struct options){.type = IBV_QPT_RC});
	struct area area = area_create(device.pd, LENGTH, 1, 2);
	struct target target;
	endpoint_connect_over(&endpoint, peer);
	read_all(peer, &target, sizeof target);
	struct ibv_send_wr read = request_for(&endpoint, 1, IBV_WR_RDMA_READ, &area, target.remote);

	// The test makes this file once it has seen the message about the wait.
	stop(target);
	post_send(&endpoint, &read);
	for (double start = now(); access("explained", F_OK); usleep(10000))
		CHECK(now() - start < TIMEOUT_SECONDS);
	queue_check_empty(&endpoint.sends);
	CHECK_EQ(kill(target.process, SIGCONT), 0);
	queue_expect(&endpoint.sends, 1, IBV_WC_SUCCESS);
	area_expect_pattern(&area, 0, 7, LENGTH);
	area_check(&area);

	stop(target);
	post_send(&endpoint, &read);
	usleep(200000);
	CHECK_EQ(kill(target.process, SIGKILL), 0);
	queue_expect(&endpoint.sends, 1, IBV_WC_RETRY_EXC_ERR);
	CHECK_EQ(kill(target.host, SIGCONT), 0);
}

// $SILENT_PEER is a GID in a network that the test has made.
void a_peer_never_answers(void)
{
	struct address peer = {.qpn = 0x4001};
	CHECK(getenv("SILENT_PEER") && inet_pton(AF_INET6, getenv("SILENT_PEER"), &peer.gid) == 1);
	struct device device = device_open();
	struct endpoint endpoint = endpoint_create(&device, (struct options){.type = IBV_QPT_RC, .mtu = IBV_MTU_1024});
	struct area area = area_create(device.pd, 8, 1, 1);
	endpoint_connect(&endpoint, peer);
	struct ibv_send_wr send = request_for(&endpoint, 1, IBV_WR_SEND, &area, (struct remote){0});
	post_send(&endpoint, &send);
	queue_expect(&endpoint.sends, 1, IBV_WC_RETRY_EXC_ERR);
}
