// Traffic between two processes, which take turns as the requester.
#include <arpa/inet.h>
#include <netinet/tcp.h>
#include <stdio.h>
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

// `goes_on` is asked before each round, and must tell both sides the same.
static void exchange(int socket, int side, size_t type_count, bool (*goes_on)(int round, int socket, int side))
{
	struct device device = device_open();
	for (size_t type = 0; type < type_count; type++) {
		struct endpoint endpoint = endpoint_create(&device, (struct options){all_types[type], IBV_MTU_4096,
										     .extended_post = side, .extended_cq = side});
		endpoint_connect_over(&endpoint, socket);
		struct batch batch = {0};
		for (int round = 0; goes_on(round, socket, side); round++) {
			batch_randomize(&batch, all_types[type], round);
			(round % 2 == side ? request : respond)(&batch, &endpoint, socket);
		}
		endpoint_destroy(&endpoint);
	}
	device_close(&device);
	close(socket);
}

static bool sixty_rounds(int round, int socket, int side)
{
	(void)socket, (void)side;
	return round < 60;
}

static void exchange_with_child(size_t type_count, bool (*goes_on)(int, int, int))
{
	int sockets[2];
	CHECK_EQ(socketpair(AF_UNIX, SOCK_STREAM, 0, sockets), 0);
	pid_t child = fork();
	CHECK(child >= 0);
	int side = child == 0;
	close(sockets[!side]);
	exchange(sockets[side], side, type_count, goes_on);
	if (child == 0)
		_exit(0);
	check_child_passed(child);
}

void two_processes(void)
{
	exchange_with_child(COUNT(all_types), sixty_rounds);
}

static double soak_start, soak_seconds;
static pid_t host;

// Each side holds its peak in the second half against that in the first, and the parent the host's too.
static bool soak_goes_on(int round, int socket, int side)
{
	static long peaks[2][2];
	// In quarters.
	char progress = 4 * (now() - soak_start) / soak_seconds;
	if (side)
		read_all(socket, &progress, 1);
	else
		write_all(socket, &progress, 1);
	for (int whose = 0; whose <= !side; whose++) {
		// The pages of files and of the host's tables come in as they are first touched.
		long *peak = peaks[whose], size = memory_of(whose ? host : getpid()).anonymous;
		if (size > peak[progress >= 2])
			peak[progress >= 2] = size;
		if (progress < 4)
			continue;
		fprintf(stderr, "%d rounds: the %s peaked at %ld KiB and then at %ld KiB\n", round,
			whose ? "host" : side ? "child" : "parent", peak[0], peak[1]);
		CHECK(peak[1] < peak[0] + (whose ? 1024 : 8192));
	}
	return progress < 4;
}

void soak(double seconds)
{
	soak_start = now(), soak_seconds = seconds, host = getppid();
	exchange_with_child(1, soak_goes_on);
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
	exchange(connection, server != NULL, 1, sixty_rounds);
}
