// Verified traffic among a cluster's nodes. Run it on each. They meet over TCP, by their hostnames.
//
//   nodes all-to-all   every node sends to every other over RC
//   nodes multicast    node1 sends to a group, which every other node has joined
//   nodes flood        every other node sends datagrams to node1 as fast as it can, after a partition and its healing
#include <netdb.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "../common/check.h"
#include "../common/post.h"

#define MOST_NODES 250
#define MESSAGE 20000
#define GRH 40
#define DATAGRAM 4096
#define FLOOD 8000

static int rank, count = 1, sockets[MOST_NODES];
static struct device device;

static int dial(int other)
{
	char name[16];
	struct addrinfo *found;
	snprintf(name, sizeof name, "node%d", other + 1);
	CHECK_EQ(getaddrinfo(name, "7000", &(struct addrinfo){.ai_socktype = SOCK_STREAM}, &found), 0);
	for (;; usleep(20 * 1000)) {
		int fd = socket(AF_INET, SOCK_STREAM, 0);
		if (connect(fd, found->ai_addr, found->ai_addrlen) == 0)
			return freeaddrinfo(found), fd;
		close(fd);
	}
}

// Every node listens on the same port number.
static void meet(void)
{
	rank = atoi(getenv("RDMA_EMU_RANK"));
	for (const char *letter = getenv("RDMA_EMU_NODES"); *letter; letter++)
		count += *letter == ' ';
	int listener = socket(AF_INET, SOCK_STREAM, 0);
	struct sockaddr_in any = {.sin_family = AF_INET, .sin_port = htons(7000)};
	CHECK(bind(listener, (struct sockaddr *)&any, sizeof any) == 0 && listen(listener, MOST_NODES) == 0);
	for (int other = 0; other < rank; other++)
		write_all(sockets[other] = dial(other), &rank, sizeof rank);
	for (int left = count - rank - 1, other; left > 0; left--) {
		int fd = accept(listener, NULL, NULL);
		read_all(fd, &other, sizeof other);
		sockets[other] = fd;
	}
}

#define FOR_OTHERS(other) for (int other = 0; other < count; other++) if (other != rank)

static void barrier(void)
{
	char byte = 0;
	FOR_OTHERS(other)
		write_all(sockets[other], &byte, 1);
	FOR_OTHERS(other)
		read_all(sockets[other], &byte, 1);
}

// Sleeps between polls, since there are far more nodes than cores.
static void await_success(struct queue *queue)
{
	struct ibv_wc completion;
	for (double deadline = now() + 3 * TIMEOUT_SECONDS; !queue_poll(queue, &completion); usleep(1000))
		CHECK(now() < deadline);
	CHECK_EQ(completion.status, IBV_WC_SUCCESS);
}

static void all_to_all(void)
{
	static struct endpoint ends[MOST_NODES];
	static struct area inboxes[MOST_NODES], outboxes[MOST_NODES];
	FOR_OTHERS(other) {
		ends[other] = endpoint_create(&device, (struct options){.type = IBV_QPT_RC});
		inboxes[other] = area_create(device.pd, MESSAGE, 1, other);
		outboxes[other] = area_create(device.pd, MESSAGE, 1, other);
		area_fill(&outboxes[other], rank * count + other);
		endpoint_connect_over(&ends[other], sockets[other]);
		post_receive(&ends[other], 1, &inboxes[other]);
	}
	barrier();
	FOR_OTHERS(other) {
		struct ibv_send_wr wr = request_for(&ends[other], 2, IBV_WR_SEND, &outboxes[other], (struct remote){0});
		post_send(&ends[other], &wr);
	}
	FOR_OTHERS(other) {
		await_success(&ends[other].sends);
		await_success(&ends[other].receives);
		area_expect_pattern(&inboxes[other], 0, other * count + rank, MESSAGE);
		area_check(&inboxes[other]);
	}
}

static void send_datagram(struct endpoint *end, struct area *area)
{
	struct ibv_send_wr wr = request_for(end, 2, IBV_WR_SEND, area, (struct remote){0});
	post_send(end, &wr);
	queue_expect(&end->sends, 2, IBV_WC_SUCCESS);
}

static void check_datagram(const struct area *area)
{
	static uint8_t bytes[GRH + DATAGRAM];
	uint8_t *wanted = pattern(7, DATAGRAM);
	area_gather(area, bytes, sizeof bytes);
	CHECK_EQ(memcmp(bytes + GRH, wanted, DATAGRAM), 0);
	free(wanted);
}

static void multicast(void)
{
	struct address group = {.gid.raw = {[10] = 0xff, 0xff, 239, 1, 1, 1}, .qpn = 0xffffff};
	struct endpoint end = endpoint_create(&device, (struct options){.type = IBV_QPT_UD});
	struct area area = area_create(device.pd, rank ? GRH + DATAGRAM : DATAGRAM, 1, 1);
	endpoint_connect(&end, group);
	if (rank) {
		CHECK_EQ(ibv_attach_mcast(end.qp, &group.gid, 0), 0);
		post_receive(&end, 1, &area);
	}
	barrier();
	if (rank) {
		CHECK_EQ(queue_expect(&end.receives, 1, IBV_WC_SUCCESS).byte_len, GRH + DATAGRAM);
		check_datagram(&area);
	} else {
		area_fill(&area, 7);
		send_datagram(&end, &area);
	}
}

static void receive_flood(void)
{
	int total = FLOOD * (count - 1);
	struct ibv_srq *srq = ibv_create_srq(device.pd, &(struct ibv_srq_init_attr){.attr = {total, 1, 0}});
	struct queue queue = queue_create(&device, total, false, NULL);
	struct ibv_qp_init_attr init = {NULL, queue.cq, queue.cq, srq, {1, 0, 1, 0, 0}, IBV_QPT_UD, 0};
	struct endpoint end = {&device, {.type = IBV_QPT_UD, .srq = srq}, .qp = ibv_create_qp(device.pd, &init)};
	struct address own = endpoint_address(&end);
	struct area area = area_create(device.pd, GRH + DATAGRAM, 1, 1);
	endpoint_connect(&end, own);
	for (int posted = 0; posted < total; posted++)
		post_receive(&end, 1, &area);
	FOR_OTHERS(other)
		write_all(sockets[other], &own, sizeof own);
	barrier();
	// The others each send once meanwhile, and tell us through the directory that we share.
	CHECK_EQ(system("rdma-emu partition node1; touch cut; for node in ${RDMA_EMU_NODES#* }; do "
			"until test -e $node; do sleep 0.02; done; done; rdma-emu heal"), 0);
	queue_check_empty(&queue);
	barrier();
	for (int received = 0; received < total; received++)
		await_success(&queue);
	check_datagram(&area);
}

static void send_flood(void)
{
	struct address first;
	struct endpoint end = endpoint_create(&device, (struct options){.type = IBV_QPT_UD});
	struct area area = area_create(device.pd, DATAGRAM, 1, 1);
	area_fill(&area, 7);
	read_all(sockets[0], &first, sizeof first);
	endpoint_connect(&end, first);
	barrier();
	CHECK_EQ(system("until test -e cut; do sleep 0.02; done"), 0);
	send_datagram(&end, &area);
	CHECK_EQ(system("touch $RDMA_EMU_NODE"), 0);
	barrier();
	for (int sent = 0; sent < FLOOD; sent++)
		send_datagram(&end, &area);
}

int main(int argc, char **argv)
{
	CHECK_EQ(argc, 2);
	meet();
	device = device_open();
	if (!strcmp(argv[1], "all-to-all"))
		all_to_all();
	else if (!strcmp(argv[1], "multicast"))
		multicast();
	else
		rank ? send_flood() : receive_flood();
	barrier();
	printf("verified\n");
	return 0;
}
