// Processes that end before their peer, or after their host.
#include <sys/socket.h>
#include <unistd.h>

#include "cases.h"
#include "scene.h"

enum { MESSAGES = 4 };

static void receive_and_vanish(int socket, uint32_t length)
{
	struct device device = device_open();
	struct endpoint endpoint = endpoint_create(&device, (struct options){.type = IBV_QPT_RC});
	struct area inbox = area_create(device.pd, length, 1, 0);
	endpoint_connect_over(&endpoint, socket);
	for (int i = 0; i < MESSAGES; i++)
		post_receive(&endpoint, i, &inbox);
	write_all(socket, "", 1);
	for (int i = 0; i < MESSAGES; i++)
		queue_expect(&endpoint.receives, i, IBV_WC_SUCCESS);
	_exit(0);
}

static void send_all(int socket, uint32_t length)
{
	struct device device = device_open();
	struct endpoint endpoint = endpoint_create(&device, (struct options){.type = IBV_QPT_RC});
	struct area source = area_create(device.pd, length, 1, 0);
	endpoint_connect_over(&endpoint, socket);
	read_all(socket, &(char){0}, 1);
	for (int i = 0; i < MESSAGES; i++) {
		struct ibv_send_wr request = request_for(&endpoint, i, IBV_WR_SEND, &source, (struct remote){0});
		post_send(&endpoint, &request);
	}
	for (int i = 0; i < MESSAGES; i++)
		queue_expect(&endpoint.sends, i, IBV_WC_SUCCESS);
	endpoint_destroy(&endpoint);
	area_destroy(&source);
	device_close(&device);
}

// A NIC sends the last ACK whether or not the process is still there. It is a race, hence the rounds.
void receiver_exits_at_once(void)
{
	for (int round = 0; round < 40; round++) {
		doing("round %d", round);
		uint32_t length = round % 2 ? 50000 : 8;
		int sockets[2];
		CHECK_EQ(socketpair(AF_UNIX, SOCK_STREAM, 0, sockets), 0);
		pid_t child = fork();
		CHECK(child >= 0);
		close(sockets[child != 0]);
		if (child == 0)
			receive_and_vanish(sockets[1], length);
		send_all(sockets[0], length);
		check_child_passed(child);
		close(sockets[0]);
	}
}

// The parent is the run's command, so its exit ends the host. The child carries on as the program.
void outlive_the_run(void)
{
	int ready[2];
	CHECK_EQ(pipe(ready), 0);
	pid_t child = fork();
	CHECK(child >= 0);
	if (child) {
		close(ready[1]);
		read_all(ready[0], &(char){0}, 1);
		_exit(0);
	}
	struct device device = device_open();
	struct pair pair = pair_create(&device, (struct options){.type = IBV_QPT_RC});
	device_check_no_event(&device);
	write_all(ready[1], "", 1);
	CHECK_EQ(device_next_event(&device).event_type, IBV_EVENT_DEVICE_FATAL);

	doing("that a dead device can still be put away");
	pair_destroy(&pair);
	device_close(&device);
}
