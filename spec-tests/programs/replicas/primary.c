// The primary appends an entry after each disaster, and brings the backups up to date after each cure.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "../common/area.h"
#include "../common/queue.h"
#include "replicas.h"

// A request is sent four times, 67 ms apart, and fails 67 ms after the last.
#define ACK_TIMEOUT 14
#define RETRIES 3

struct peer {
	const char *name;
	struct rdma_cm_id *id;
	struct grant grant;
	struct ibv_mr *log, *scratch;
	uint64_t copy[ENTRIES];
};

static int length;

// Returns whether the next event is of this type.
static bool next_is(struct peer *peer, enum rdma_cm_event_type type)
{
	struct rdma_cm_event *event;
	CHECK(readable_within(peer->id->channel->fd, TIMEOUT_SECONDS * 1000));
	CHECK_EQ(rdma_get_cm_event(peer->id->channel, &event), 0);
	bool is_it = event->event == type;
	if (event->event == RDMA_CM_EVENT_ESTABLISHED)
		memcpy(&peer->grant, event->param.conn.private_data, sizeof peer->grant);
	rdma_ack_cm_event(event);
	return is_it;
}

static void drop(struct peer *peer)
{
	struct rdma_event_channel *channel = peer->id->channel;
	rdma_destroy_qp(peer->id);
	CHECK_EQ(ibv_dereg_mr(peer->log) | ibv_dereg_mr(peer->scratch), 0);
	CHECK_EQ(rdma_destroy_id(peer->id), 0);
	rdma_destroy_event_channel(channel);
	peer->id = NULL;
}

// A backup that is still starting rejects it.
static bool try_to_connect(struct peer *peer)
{
	struct rdma_addrinfo *found;
	uint8_t timeout = ACK_TIMEOUT;
	CHECK_EQ(rdma_getaddrinfo(peer->name, SERVICE, &(struct rdma_addrinfo){.ai_port_space = RDMA_PS_TCP}, &found), 0);
	CHECK_EQ(rdma_create_id(rdma_create_event_channel(), &peer->id, NULL, RDMA_PS_TCP), 0);
	CHECK_EQ(rdma_set_option(peer->id, RDMA_OPTION_ID, RDMA_OPTION_ID_ACK_TIMEOUT, &timeout, 1), 0);
	CHECK(!rdma_resolve_addr(peer->id, NULL, found->ai_dst_addr, 1000) && next_is(peer, RDMA_CM_EVENT_ADDR_RESOLVED));
	CHECK(!rdma_resolve_route(peer->id, 1000) && next_is(peer, RDMA_CM_EVENT_ROUTE_RESOLVED));
	rdma_freeaddrinfo(found);
	give_qp(peer->id);
	peer->log = ibv_reg_mr(peer->id->pd, entries, sizeof entries, 0);
	peer->scratch = ibv_reg_mr(peer->id->pd, peer->copy, sizeof peer->copy, IBV_ACCESS_LOCAL_WRITE);
	CHECK_EQ(rdma_connect(peer->id, &(struct rdma_conn_param){.initiator_depth = 1, .retry_count = RETRIES}), 0);
	return next_is(peer, RDMA_CM_EVENT_ESTABLISHED) || (drop(peer), false);
}

// Moves the entries from `first` on between a local region and the backup's log.
static enum ibv_wc_status transfer(struct peer *peer, enum ibv_wr_opcode opcode, struct ibv_mr *mr, int first)
{
	size_t offset = first * sizeof *entries;
	struct ibv_sge sge = {(uintptr_t)mr->addr + offset, (length - first) * sizeof *entries, mr->lkey};
	struct ibv_send_wr *bad, wr = {.sg_list = &sge, .num_sge = 1, .opcode = opcode,
				       .wr.rdma = {peer->grant.address + offset, peer->grant.rkey}};
	struct ibv_wc completion;
	CHECK_EQ(ibv_post_send(peer->id->qp, &wr, &bad), 0);
	for (double deadline = now() + TIMEOUT_SECONDS; !ibv_poll_cq(peer->id->send_cq, 1, &completion); usleep(100))
		CHECK(now() < deadline);
	return completion.status;
}

static int count_copied(struct peer *peer)
{
	CHECK_EQ(transfer(peer, IBV_WR_RDMA_READ, peer->scratch, 0), IBV_WC_SUCCESS);
	int count = 0;
	while (count < length && peer->copy[count] == entries[count])
		count++;
	return count;
}

static void catch_up(struct peer *peer)
{
	while (!try_to_connect(peer))
		usleep(20 * 1000);
	int had = count_copied(peer);
	CHECK_EQ(transfer(peer, IBV_WR_RDMA_WRITE, peer->log, had), IBV_WC_SUCCESS);
	printf("%s had %d and has %d\n", peer->name, had, count_copied(peer));
}

static void append(struct peer *peer)
{
	double start = now();
	enum ibv_wc_status status = transfer(peer, IBV_WR_RDMA_WRITE, peer->log, length - 1);
	if (status == IBV_WC_SUCCESS)
		return (void)printf("%s took it\n", peer->name);
	fprintf(stderr, "waited %.1f ms\n", (now() - start) * 1e3);
	bool was_told = readable_within(peer->id->channel->fd, 0) && next_is(peer, RDMA_CM_EVENT_DISCONNECTED);
	printf("%s: %s, with %s event\n", peer->name, ibv_wc_status_str(status), was_told ? "a DISCONNECTED" : "no");
	drop(peer);
}

int primary(int count, char **arguments)
{
	CHECK(count >= 2 && count % 2 == 0 && count < 2 * ENTRIES);
	static struct peer peers[2];
	entries[length++] = mix(1);
	for (int index = 0; index < 2; index++) {
		peers[index].name = arguments[index];
		catch_up(&peers[index]);
	}
	for (int step = 2; step < count; step += 2) {
		CHECK_EQ(system(arguments[step]), 0);
		entries[length++] = mix(step);
		for (int index = 0; index < 2; index++)
			append(&peers[index]);
		CHECK_EQ(system(arguments[step + 1]), 0);
		for (int index = 0; index < 2; index++)
			if (!peers[index].id)
				catch_up(&peers[index]);
	}
	return 0;
}
