// Gives paths to ibv_create_ah and ibv_modify_qp, and prints what became of each.
//
//   addresses SGID_INDEX DGID...   a line for each: the errno of both calls, or the hop limit that the QP got
//   addresses reply                the hop limits of a datagram, and of the path that answers it
//
// Every path asks for a hop limit of 3.
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "../common/check.h"
#include "../common/post.h"

enum { HOPS = 3, GRH_LENGTH = 40, TTL_IN_GRH = 28 };

static void try_path(struct device *device, int index, const char *text)
{
	struct endpoint endpoint = endpoint_create(device, (struct options){.type = IBV_QPT_RC});
	struct address peer = {.qpn = 2};
	CHECK_EQ(inet_pton(AF_INET6, text, &peer.gid), 1);
	endpoint_move(&endpoint, peer, IBV_QPS_INIT);
	struct ibv_qp_attr attributes = endpoint_attributes(&endpoint, peer, IBV_QPS_RTR);
	attributes.ah_attr.grh.sgid_index = index;
	attributes.ah_attr.grh.hop_limit = HOPS;

	doing("the path to %s", text);
	double start = now();
	struct ibv_ah *ah = ibv_create_ah(device->pd, &attributes.ah_attr);
	int error = ah ? 0 : errno;
	CHECK_EQ(ibv_modify_qp(endpoint.qp, &attributes, RC_RTR_MASK), error);
	CHECK(error != ETIMEDOUT || now() - start >= 1.99);
	CHECK_EQ(ibv_query_qp(endpoint.qp, &attributes, IBV_QP_STATE | IBV_QP_AV, &(struct ibv_qp_init_attr){0}), 0);
	CHECK_EQ(attributes.qp_state, error ? IBV_QPS_INIT : IBV_QPS_RTR);
	if (error)
		printf("%s %s\n", text, strerrorname_np(error));
	else
		printf("%s %d hops\n", text, attributes.ah_attr.grh.hop_limit);
	endpoint.ah = ah;
	endpoint_destroy(&endpoint);
}

static void reply(struct device *device)
{
	struct pair pair = pair_create(device, (struct options){.type = IBV_QPT_UD});
	struct area source = area_create(device->pd, 8, 1, 1), inbox = area_create(device->pd, GRH_LENGTH + 8, 1, 2);
	post_receive(&pair.responder, 1, &inbox);
	struct ibv_send_wr request = request_for(&pair.requester, 2, IBV_WR_SEND, &source, (struct remote){0});
	post_send(&pair.requester, &request);
	struct ibv_wc completion = queue_expect(&pair.responder.receives, 1, IBV_WC_SUCCESS);

	struct ibv_grh grh;
	struct ibv_ah_attr path;
	area_gather(&inbox, &grh, sizeof grh);
	CHECK_EQ(ibv_init_ah_from_wc(device->context, PORT, &completion, &grh, &path), 0);
	printf("datagram %d hops, reply %d hops\n", ((uint8_t *)&grh)[TTL_IN_GRH], path.grh.hop_limit);
}

int main(int argc, char **argv)
{
	struct device device = device_open();
	if (argc == 2 && !strcmp(argv[1], "reply"))
		reply(&device);
	for (int i = 2; i < argc; i++)
		try_path(&device, atoi(argv[1]), argv[i]);
	return 0;
}
