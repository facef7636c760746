// Control verbs that must refuse.
#include "../common/check.h"
#include "../common/endpoint.h"
#include "cases.h"

void bad_queries(void)
{
	struct device device = device_open();
	struct ibv_port_attr port;
	CHECK_EQ(ibv_query_port(device.context, 0, &port), EINVAL);
	CHECK_EQ(ibv_query_port(device.context, 9, &port), EINVAL);
	CHECK_EQ(ibv_query_port(device.context, PORT, &port), 0);

	union ibv_gid gid;
	struct ibv_gid_entry entry;
	__be16 pkey;
	CHECK_EQ(ibv_query_gid(device.context, 9, 0, &gid), -1);
	CHECK_EQ(ibv_query_gid(device.context, PORT, port.gid_tbl_len, &gid), -1);
	CHECK_EQ(ibv_query_gid_ex(device.context, PORT, port.gid_tbl_len, &entry, 0), EINVAL);
	CHECK_EQ(ibv_query_pkey(device.context, PORT, port.pkey_tbl_len, &pkey), -1);

	// The two GID queries report an empty entry differently.
	CHECK_EQ(ibv_query_gid_ex(device.context, PORT, port.gid_tbl_len - 1, &entry, 0), ENODATA);
	CHECK_EQ(ibv_query_gid(device.context, PORT, port.gid_tbl_len - 1, &gid), 0);
	CHECK(!gid.global.subnet_prefix && !gid.global.interface_id);

	struct ibv_async_event event;
	set_nonblocking(device.context->async_fd);
	CHECK_EQ(ibv_get_async_event(device.context, &event), -1);
	CHECK_EQ(errno, EAGAIN);
	device_close(&device);
}

static struct ibv_qp *create_qp(struct device *device, struct ibv_cq *cq, enum ibv_qp_type type, struct ibv_qp_cap cap)
{
	return ibv_create_qp(device->pd, &(struct ibv_qp_init_attr){.send_cq = cq, .recv_cq = cq, .cap = cap, .qp_type = type});
}

static struct ibv_srq *create_srq(struct device *device, uint32_t depth, uint32_t pieces)
{
	return ibv_create_srq(device->pd, &(struct ibv_srq_init_attr){.attr = {depth, pieces, 0}});
}

void bad_creations(void)
{
	struct device device = device_open();
	struct ibv_device_attr limits;
	CHECK_EQ(ibv_query_device(device.context, &limits), 0);

	char bytes[64] = {0};
	CHECK_REFUSED(ibv_reg_mr(device.pd, bytes, sizeof bytes, IBV_ACCESS_REMOTE_WRITE), EINVAL);
	CHECK_REFUSED(ibv_reg_mr(device.pd, bytes, sizeof bytes, IBV_ACCESS_REMOTE_ATOMIC), EINVAL);

	CHECK_REFUSED(ibv_create_cq(device.context, 0, NULL, NULL, 0), EINVAL);
	CHECK_REFUSED(ibv_create_cq(device.context, limits.max_cqe + 1, NULL, NULL, 0), EINVAL);
	CHECK_REFUSED(ibv_create_cq(device.context, 1, NULL, NULL, device.context->num_comp_vectors), EINVAL);

	CHECK_REFUSED(create_srq(&device, limits.max_srq_wr + 1, 1), EINVAL);
	CHECK_REFUSED(create_srq(&device, 1, limits.max_srq_sge + 1), EINVAL);

	// RoCE has no LIDs, so an address needs its global route.
	struct ibv_ah_attr path = {.port_num = PORT, .grh = {.dgid = device.gid, .sgid_index = GID_INDEX}};
	CHECK_REFUSED(ibv_create_ah(device.pd, &path), EINVAL);
	path.is_global = 1;
	path.port_num = 9;
	CHECK_REFUSED(ibv_create_ah(device.pd, &path), EINVAL);

	struct ibv_cq *cq = queue_create(&device, 1, false, NULL).cq;
	const struct ibv_qp_cap small = {1, 1, 1, 1, 0}, oversized[] = {
		{limits.max_qp_wr + 1, 1, 1, 1, 0},
		{1, limits.max_qp_wr + 1, 1, 1, 0},
		{1, 1, limits.max_sge + 1, 1, 0},
		{1, 1, 1, limits.max_sge + 1, 0},
		{1, 1, 1, 1, MAX_INLINE + 1},
		{1, 1, 1, 1, 1 << 30},
	};
	for (size_t i = 0; i < COUNT(oversized); i++) {
		doing("oversized capacity %zu", i);
		CHECK_REFUSED(create_qp(&device, cq, IBV_QPT_RC, oversized[i]), EINVAL);
	}
	doing("QPs with no CQ, or of an unsupported type");
	// libibverbs crashes on this.
	if (!ON_SOFT_ROCE)
		CHECK_REFUSED(create_qp(&device, NULL, IBV_QPT_RC, small), EINVAL);
	// The tests run without CAP_NET_RAW.
	CHECK_REFUSED(create_qp(&device, cq, IBV_QPT_RAW_PACKET, small), EPERM);

	// These succeed only if no refused creation kept a hold on the CQ or the PD.
	CHECK_EQ(ibv_destroy_cq(cq), 0);
	device_close(&device);
}

static void check_modify_refused(struct endpoint *endpoint, struct ibv_qp_attr attributes, int mask)
{
	enum ibv_qp_state before = endpoint_state(endpoint);
	doing("state %d to %d with mask %#x", before, attributes.qp_state, mask);
	CHECK_EQ(ibv_modify_qp(endpoint->qp, &attributes, mask), EINVAL);
	CHECK_EQ(endpoint_state(endpoint), before);
}

static void check_each_bit_required(struct endpoint *endpoint, struct ibv_qp_attr attributes, int mask)
{
	for (int bit = IBV_QP_STATE << 1; bit <= mask; bit <<= 1)
		if (mask & bit)
			check_modify_refused(endpoint, attributes, mask & ~bit);
}

void bad_transitions(void)
{
	struct device device = device_open();
	struct endpoint endpoint = endpoint_create(&device, (struct options){.type = IBV_QPT_RC});
	struct address self = endpoint_address(&endpoint);
	const struct ibv_qp_attr init = endpoint_attributes(&endpoint, self, IBV_QPS_INIT),
				 rtr = endpoint_attributes(&endpoint, self, IBV_QPS_RTR);

	check_modify_refused(&endpoint, rtr, RC_RTR_MASK);
	check_each_bit_required(&endpoint, init, INIT_MASK);
	check_modify_refused(&endpoint, init, INIT_MASK | IBV_QP_QKEY);
	struct ibv_qp_attr wrong = init;
	wrong.port_num = 9;
	check_modify_refused(&endpoint, wrong, INIT_MASK);
	endpoint_move(&endpoint, self, IBV_QPS_INIT);

	check_each_bit_required(&endpoint, rtr, RC_RTR_MASK);
	check_modify_refused(&endpoint, rtr, RC_RTR_MASK | IBV_QP_SQ_PSN);
	wrong = rtr;
	wrong.ah_attr.is_global = 0;
	check_modify_refused(&endpoint, wrong, RC_RTR_MASK);
	wrong = rtr;
	wrong.path_mtu = IBV_MTU_4096 + 1;
	check_modify_refused(&endpoint, wrong, RC_RTR_MASK);

	// The valid attributes of a refused modify must not take effect either.
	wrong.qp_access_flags = 0;
	check_modify_refused(&endpoint, wrong, RC_RTR_MASK | IBV_QP_ACCESS_FLAGS);
	struct ibv_qp_attr kept;
	struct ibv_qp_init_attr initial;
	CHECK_EQ(ibv_query_qp(endpoint.qp, &kept, IBV_QP_ACCESS_FLAGS, &initial), 0);
	CHECK(kept.qp_access_flags & IBV_ACCESS_REMOTE_WRITE);

	endpoint_move(&endpoint, self, IBV_QPS_RTR);
	check_modify_refused(&endpoint, init, INIT_MASK);
	endpoint_move(&endpoint, self, IBV_QPS_RESET);
	check_modify_refused(&endpoint, (struct ibv_qp_attr){.qp_state = IBV_QPS_ERR}, IBV_QP_STATE);
	endpoint_destroy(&endpoint);
	device_close(&device);
}

void objects_in_use(void)
{
	struct device device = device_open();
	char bytes[64] = {0};
	struct ibv_mr *mr = ibv_reg_mr(device.pd, bytes, sizeof bytes, 0);
	CHECK(mr);
	CHECK_EQ(ibv_dealloc_pd(device.pd), EBUSY);
	CHECK_EQ(ibv_dereg_mr(mr), 0);

	struct ibv_ah *ah = ibv_create_ah(device.pd, &(struct ibv_ah_attr){.is_global = 1, .port_num = PORT,
									   .grh = {.dgid = device.gid, .sgid_index = GID_INDEX}});
	CHECK(ah);
	CHECK_EQ(ibv_dealloc_pd(device.pd), EBUSY);
	CHECK_EQ(ibv_destroy_ah(ah), 0);

	struct endpoint endpoint = endpoint_create(&device, (struct options){.type = IBV_QPT_RC});
	CHECK_EQ(ibv_dealloc_pd(device.pd), EBUSY);
	CHECK_EQ(ibv_destroy_cq(endpoint.sends.cq), EBUSY);
	CHECK_EQ(ibv_destroy_cq(endpoint.receives.cq), EBUSY);
	endpoint_destroy(&endpoint);

	struct ibv_comp_channel *channel = ibv_create_comp_channel(device.context);
	struct ibv_srq *srq = create_srq(&device, 1, 1);
	CHECK(channel && srq);
	CHECK_EQ(ibv_dealloc_pd(device.pd), EBUSY);
	endpoint = endpoint_create(&device, (struct options){IBV_QPT_RC, .srq = srq, .channel = channel});
	CHECK_EQ(ibv_destroy_srq(srq), EBUSY);
	CHECK_EQ(ibv_destroy_comp_channel(channel), EBUSY);
	endpoint_destroy(&endpoint);
	CHECK_EQ(ibv_destroy_srq(srq), 0);
	CHECK_EQ(ibv_destroy_comp_channel(channel), 0);
	device_close(&device);
}
