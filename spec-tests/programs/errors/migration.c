// Path migration through the C ABI. Its test gives the device two ports.
#include "cases.h"
#include "scene.h"

static struct ibv_qp_attr query(struct endpoint *endpoint)
{
	struct ibv_qp_attr attributes;
	CHECK_EQ(ibv_query_qp(endpoint->qp, &attributes, IBV_QP_ALT_PATH | IBV_QP_PATH_MIG_STATE, &(struct ibv_qp_init_attr){0}), 0);
	return attributes;
}

static void load_alternate_path(struct endpoint *endpoint)
{
	struct ibv_qp_attr attributes = {
		.path_mig_state = IBV_MIG_REARM,
		.alt_ah_attr = {.is_global = 1, .port_num = 2, .static_rate = IBV_RATE_40_GBPS, .grh.hop_limit = 3},
		.alt_port_num = 1,
		.alt_pkey_index = 1,
		.alt_timeout = 15,
	};
	CHECK_EQ(ibv_query_gid(endpoint->device->context, 2, 0, &attributes.alt_ah_attr.grh.dgid), 0);
	CHECK_EQ(ibv_modify_qp(endpoint->qp, &attributes, IBV_QP_ALT_PATH | IBV_QP_PATH_MIG_STATE), EINVAL);
	attributes.alt_port_num = 2;
	CHECK_EQ(ibv_modify_qp(endpoint->qp, &attributes, IBV_QP_ALT_PATH | IBV_QP_PATH_MIG_STATE), 0);
	attributes = query(endpoint);
	CHECK(attributes.alt_port_num == 2 && attributes.alt_pkey_index == 1 && attributes.alt_timeout == 15);
	CHECK(attributes.alt_ah_attr.static_rate == IBV_RATE_40_GBPS && attributes.alt_ah_attr.grh.hop_limit == 3);
}

// The run drops every WRITE on port 1 but the first.
void path_migration(void)
{
	struct scene scene;
	scene_open(&scene, (struct options){.type = IBV_QPT_RC}, 0);
	struct endpoint *ends[] = {&scene.pair.requester, &scene.pair.responder};
	load_alternate_path(ends[0]);
	load_alternate_path(ends[1]);
	struct ibv_send_wr request = {.opcode = IBV_WR_RDMA_WRITE, .send_flags = IBV_SEND_SIGNALED};
	for (int migrated = 0; migrated < 2; migrated++) {
		post_send(ends[0], &request);
		queue_expect(&ends[0]->sends, 0, IBV_WC_SUCCESS);
		for (size_t i = 0; i < COUNT(ends); i++) {
			CHECK_EQ(query(ends[i]).path_mig_state, migrated ? IBV_MIG_MIGRATED : IBV_MIG_ARMED);
			CHECK_EQ(query(ends[i]).port_num, 1 + migrated);
		}
	}
	check_qp_event(ends[0], IBV_EVENT_PATH_MIG);
	check_qp_event(ends[1], IBV_EVENT_PATH_MIG);
	scene_close(&scene);
}
