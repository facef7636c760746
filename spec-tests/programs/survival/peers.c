// A peer that goes away in the middle of traffic.
#include <sched.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "cases.h"

enum { LENGTH = 100000, IN_FLIGHT = 8 };

struct stream {
	struct endpoint endpoint;
	struct area area;
	struct remote remote;
	pid_t child;
	int socket;
};

// Connects to a new child, in which this returns too, with `child` 0. Each side can WRITE to the other.
static struct stream stream_open(struct device *device)
{
	int sockets[2];
	CHECK_EQ(socketpair(AF_UNIX, SOCK_STREAM, 0, sockets), 0);
	struct stream stream = {.child = fork()};
	CHECK(stream.child >= 0);
	stream.socket = sockets[!stream.child];
	close(sockets[!!stream.child]);
	// 17 ms, where the usual 67 would make each death take half a second to notice.
	stream.endpoint = endpoint_create(device, (struct options){.type = IBV_QPT_RC, .timeout = 12});
	stream.area = area_create(device->pd, LENGTH, 1, 1);
	endpoint_connect_over(&stream.endpoint, stream.socket);
	struct remote own = remote_of(&stream.area);
	write_all(stream.socket, &own, sizeof own);
	read_all(stream.socket, &stream.remote, sizeof stream.remote);
	return stream;
}

static void stream_close(struct stream *stream)
{
	kill(stream->child, SIGKILL);
	CHECK_EQ(waitpid(stream->child, NULL, 0), stream->child);
	endpoint_destroy(&stream->endpoint);
	area_destroy(&stream->area);
	close(stream->socket);
}

// Keeps WRITEs in flight, and calls `act` after `count` of them. Returns the status of the first to fail.
static enum ibv_wc_status stream_run(struct stream *stream, int count, void (*act)(struct stream *))
{
	struct ibv_send_wr request = request_for(&stream->endpoint, 0, IBV_WR_RDMA_WRITE, &stream->area, stream->remote);
	struct ibv_wc completion = {0};
	double start = now();
	for (int posted = 0, done = 0; completion.status == IBV_WC_SUCCESS; CHECK(now() - start < TIMEOUT_SECONDS)) {
		if (posted - done < IN_FLIGHT) {
			post_send(&stream->endpoint, &request);
			if (posted++ == count)
				act(stream);
		} else if (queue_poll(&stream->endpoint.sends, &completion)) {
			done++;
		} else {
			sched_yield();
		}
	}
	return completion.status;
}

static void lose_peers(int rounds, void (*parent_acts)(struct stream *), void (*child_acts)(struct stream *))
{
	struct device device = device_open();
	for (int round = 0; round < rounds; round++) {
		doing("round %d", round);
		struct stream stream = stream_open(&device);
		int moment = mix(round) % 200;
		if (!stream.child) {
			stream_run(&stream, child_acts ? moment : -1, child_acts);
			pause();
		}
		CHECK_EQ(stream_run(&stream, parent_acts ? moment : -1, parent_acts), IBV_WC_RETRY_EXC_ERR);
		stream_close(&stream);
	}
	device_close(&device);
}

static void kill_child(struct stream *stream)
{
	CHECK_EQ(kill(stream->child, SIGKILL), 0);
}

void a_peer_is_killed_at_any_moment(void)
{
	lose_peers(12, kill_child, NULL);
}

// Twice the retry budget.
#define STOP_MICROSECONDS 270000

// Stops the child, and posts more than its socket holds.
static void stop_under_load(struct stream *stream)
{
	struct ibv_send_wr request = request_for(&stream->endpoint, 0, IBV_WR_RDMA_WRITE, &stream->area, stream->remote);
	stop_process(stream->child);
	for (int i = IN_FLIGHT; i < DEPTH; i++)
		post_send(&stream->endpoint, &request);
	usleep(STOP_MICROSECONDS);
}

void a_peer_is_stopped_at_any_moment(void)
{
	struct device device = device_open();
	for (int round = 0; round < 4; round++) {
		doing("round %d", round);
		struct stream stream = stream_open(&device);
		if (!stream.child) {
			stream_run(&stream, -1, NULL);
			FAIL("a WRITE failed in the process that was stopped");
		}
		usleep(mix(round) % 2000);
		stop_under_load(&stream);
		CHECK_EQ(kill(stream.child, SIGCONT), 0);
		for (int i = IN_FLIGHT; i < DEPTH; i++)
			queue_expect(&stream.endpoint.sends, 0, IBV_WC_SUCCESS);
		stream_close(&stream);
	}
	device_close(&device);
}

static void stop_and_kill_child(struct stream *stream)
{
	stop_under_load(stream);
	kill_child(stream);
}

void a_peer_is_killed_while_it_is_stopped(void)
{
	lose_peers(2, stop_and_kill_child, NULL);
}

static void exec_sleep(struct stream *stream)
{
	CHECK_EQ(stream->child, 0);
	execlp("sleep", "sleep", "60", NULL);
	FAIL("cannot run sleep");
}

static void exit_now(struct stream *stream)
{
	exit(stream->child);
}

void a_peer_execs_or_exits_with_live_objects(void)
{
	lose_peers(3, NULL, exec_sleep);
	lose_peers(3, NULL, exit_now);
}
