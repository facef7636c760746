// Traffic between two processes, which take turns as the requester.
#include <arpa/inet.h>
#include <netinet/tcp.h>
#include <sys/socket.h>
#include <unistd.h>

#include "cases.h"
#include "workload.h"

static void request(struct batch *batch, struct endpoint *endpoint, int socket)
{
	read_all(socket, batch->remotes, sizeof batch->remotes);
	batch_post_sends(batch, endpoint);
	batch_check_requester(batch, endpoint);
	write_all(socket, "", 1);
}

// Sleeps in read() while the requests arrive, so the device has to serve them by itself.
static void respond(struct batch *batch, struct endpoint *endpoint, int socket)
{
	batch_create_targets(batch, endpoint);
	batch_post_receives(batch, endpoint);
	write_all(socket, batch->remotes, sizeof batch->remotes);
	read_all(socket, &(char){0}, 1);
	batch_check_responder(batch, endpoint);
}

static void exchange(int socket, int side, size_t type_count)
{
	struct device device = device_open();
	for (size_t type = 0; type < type_count; type++) {
		struct endpoint endpoint = endpoint_create(&device, (struct options){all_types[type], IBV_MTU_4096,
										     .extended_post = side, .extended_cq = side});
		endpoint_connect_over(&endpoint, socket);
		struct batch batch = {0};
		for (int round = 0; round < 60; round++) {
			batch_randomize(&batch, all_types[type], round);
			(round % 2 == side ? request : respond)(&batch, &endpoint, socket);
		}
		endpoint_destroy(&endpoint);
	}
	device_close(&device);
	close(socket);
}

void two_processes(void)
{
	int sockets[2];
	CHECK_EQ(socketpair(AF_UNIX, SOCK_STREAM, 0, sockets), 0);
	pid_t child = fork();
	CHECK(child >= 0);
	int side = child == 0;
	close(sockets[!side]);
	exchange(sockets[side], side, COUNT(all_types));
	if (child == 0)
		_exit(0);
	check_child_passed(child);
}

void two_instances(int port, const char *server)
{
	struct sockaddr_in address = {.sin_family = AF_INET, .sin_port = htons(port)};
	CHECK_EQ(inet_pton(AF_INET, server ? server : "127.0.0.1", &address.sin_addr), 1);
	int connection = socket(AF_INET, SOCK_STREAM, 0);
	CHECK(connection >= 0);
	if (server) {
		CHECK_EQ(connect(connection, (struct sockaddr *)&address, sizeof address), 0);
	} else {
		int listener = connection;
		CHECK_EQ(bind(listener, (struct sockaddr *)&address, sizeof address), 0);
		CHECK_EQ(listen(listener, 1), 0);
		CHECK((connection = accept(listener, NULL, NULL)) >= 0);
		close(listener);
	}
	CHECK_EQ(setsockopt(connection, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int)), 0);
	// The instances may be on different hosts, where only RC promises to deliver a burst.
	exchange(connection, server != NULL, 1);
}
