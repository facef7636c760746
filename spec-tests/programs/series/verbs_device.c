// Steps on the device itself, on protection domains and on address handles.
#include <fcntl.h>
#include <string.h>

#include "verbs.h"

void step_query_device(void)
{
	struct ibv_device_attr_ex extended;
	const struct ibv_device_attr *attr = &extended.orig_attr;
	put("query_device");
	if (!done(ibv_query_device_ex(context, NULL, &extended)))
		return;
#define FIELD(from, name) say("  " #name "=%#llx", (unsigned long long)(from).name)
	FIELD(*attr, vendor_id), FIELD(*attr, max_mr_size), FIELD(*attr, page_size_cap), FIELD(*attr, max_qp);
	FIELD(*attr, max_qp_wr), FIELD(*attr, device_cap_flags), FIELD(*attr, max_sge), FIELD(*attr, max_sge_rd);
	FIELD(*attr, max_cq), FIELD(*attr, max_cqe), FIELD(*attr, max_mr), FIELD(*attr, max_pd);
	FIELD(*attr, max_qp_rd_atom), FIELD(*attr, max_res_rd_atom), FIELD(*attr, max_qp_init_rd_atom);
	FIELD(*attr, atomic_cap), FIELD(*attr, max_mw), FIELD(*attr, max_mcast_grp), FIELD(*attr, max_mcast_qp_attach);
	FIELD(*attr, max_total_mcast_qp_attach), FIELD(*attr, max_ah), FIELD(*attr, max_srq), FIELD(*attr, max_srq_wr);
	FIELD(*attr, max_srq_sge), FIELD(*attr, max_pkeys), FIELD(*attr, local_ca_ack_delay), FIELD(*attr, phys_port_cnt);
	FIELD(extended, odp_caps.general_caps), FIELD(extended, hca_core_clock), FIELD(extended, max_dm_size);

	struct ibv_device copy = *context->device;
	strcpy(copy.name, "copy");
	say("get_device_name of a copy -> %s", ibv_get_device_name(&copy) ?: "NULL");
}

void step_query_port(void)
{
	int port = chance(25) ? PICK(0, 2) : 1;
	int index = PICK(0, 1, 1, 9, 1023, 1024, -1);
	struct ibv_port_attr attr;
	struct ibv_gid_entry entry;
	union ibv_gid gid;
	__be16 pkey;
	switch (below(5)) {
	case 0:
		put("query_port %d", port);
		if (done(ibv_query_port(context, port, &attr)))
			say("  state=%d phys_state=%d max_mtu=%d active_mtu=%d gid_tbl_len=%d max_msg_sz=%#x pkey_tbl_len=%d lid=%d link_layer=%d flags=%d",
			    attr.state, attr.phys_state, attr.max_mtu, attr.active_mtu, attr.gid_tbl_len, attr.max_msg_sz,
			    attr.pkey_tbl_len, attr.lid, attr.link_layer, attr.flags);
		break;
	case 1:
		if (ibv_query_gid(context, port, index, &gid))
			say("query_gid %d %d -> fails", port, index);
		else
			say("query_gid %d %d -> %02x%02x", port, index, gid.raw[0], gid.raw[1]);
		break;
	case 2:
		put("query_gid_ex %d %d", port, index);
		if (done(ibv_query_gid_ex(context, port, index, &entry, 0)))
			say("  type=%d index=%d", entry.gid_type, entry.gid_index);
		break;
	case 3:
		say("query_pkey %d %d -> %#x", port, index, ibv_query_pkey(context, port, index, &pkey) ? 0 : pkey);
		break;
	default:
		pkey = PICK(0xffff, 0x1234);
		say("get_pkey_index %d %#x -> %d", port, pkey, ibv_get_pkey_index(context, port, pkey));
	}
}

// Verbs that other devices have. Whatever one makes is left for ibv_close_device.
void step_lacking_verb(void)
{
	struct ibv_pd *pd = some_pd();
	uint64_t speed;
	switch (below(8)) {
	case 0:
		put("alloc_null_mr");
		made(ibv_alloc_null_mr(pd));
		break;
	case 1:
		put("alloc_parent_domain");
		made(ibv_alloc_parent_domain(context, &(struct ibv_parent_domain_init_attr){.pd = pd}));
		break;
	case 2:
		put("alloc_td");
		made(ibv_alloc_td(context, &(struct ibv_td_init_attr){0}));
		break;
	case 3:
		put("alloc_dm");
		made(ibv_alloc_dm(context, &(struct ibv_alloc_dm_attr){.length = 64}));
		break;
	case 4:
		put("open_xrcd");
		made(ibv_open_xrcd(context, &(struct ibv_xrcd_init_attr){IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS, -1, O_CREAT}));
		break;
	case 5:
		put("query_rt_values");
		done(ibv_query_rt_values_ex(context, &(struct ibv_values_ex){.comp_mask = IBV_VALUES_MASK_RAW_CLOCK}));
		break;
	case 6:
		put("query_port_speed");
		done(ibv_query_port_speed(context, 1, &speed));
		break;
	default:;
		struct region *region = some_region(pd);
		put("advise_mr");
		done(ibv_advise_mr(pd, IBV_ADVISE_MR_ADVICE_PREFETCH, 0, &(struct ibv_sge){region->iova, 64, region->lkey}, 1));
	}
}

void step_alloc_pd(void)
{
	struct ibv_pd **pd = VACANT(pds);
	if (pd) {
		put("alloc_pd pd%td", pd - pds);
		made(*pd = ibv_alloc_pd(context));
	}
}

struct ibv_pd *some_pd(void)
{
	if (!LIVE(pds))
		step_alloc_pd();
	return *LIVE(pds);
}

void step_dealloc_pd(void)
{
	struct ibv_pd **pd = LIVE(pds);
	if (!pd)
		return;
	put("dealloc_pd pd%td", pd - pds);
	if (done(ibv_dealloc_pd(*pd)))
		*pd = NULL;
}

// A path to the device itself, or a wrong one. No wrong address is on a network that either device has.
struct ibv_ah_attr some_path(bool may_be_wrong)
{
	struct ibv_ah_attr path = {.grh = {.dgid = own_gid, .sgid_index = GID}, .is_global = 1, .port_num = 1};
	path.grh.hop_limit = PICK(0, 1, 64, 255);
	path.grh.traffic_class = PICK(0, 0, 0x68);
	path.grh.flow_label = PICK(0, 0, 0x12345);
	put(" hop_limit=%d tclass=%#x flow=%#x", path.grh.hop_limit, path.grh.traffic_class, path.grh.flow_label);
	if (!may_be_wrong || !mistake())
		return path;
	// Linux waits a second for an address that nothing has, so that is rare.
	switch (chance(2) ? 3 : PICK(0, 1, 2, 4, 5)) {
	case 0:
		put(" no-grh");
		path.is_global = 0;
		break;
	case 1:
		put(" zero-dgid");
		path.grh.dgid = (union ibv_gid){0};
		break;
	case 2:
		put(" ipv6-dgid");
		path.grh.dgid = (union ibv_gid){.raw = {0x20, 0x01, 0x0d, 0xb8, [15] = 1}};
		break;
	case 3:
		put(" unroutable-dgid");
		memcpy(path.grh.dgid.raw + 12, (uint8_t[]){192, 0, 2, 1}, 4);
		break;
	case 4:
		put(" sgid_index=%d", path.grh.sgid_index = PICK(9, 255));
		break;
	default:
		put(" path-port=%d", path.port_num = PICK(0, 2));
	}
	return path;
}

static struct ibv_ah *create_ah(struct ibv_pd *pd)
{
	struct ibv_ah **ah = VACANT(ahs);
	if (!ah)
		return NULL;
	put("create_ah ah%td pd%d", ah - ahs, INDEX(pds, pd));
	struct ibv_ah_attr path = some_path(true);
	made(*ah = ibv_create_ah(pd, &path));
	return *ah;
}

void step_create_ah(void)
{
	create_ah(some_pd());
}

struct ibv_ah *some_ah(struct ibv_pd *pd)
{
	struct ibv_ah **ah = LIVE(ahs);
	if (ah && ((*ah)->pd == pd || mistake()))
		return *ah;
	return create_ah(pd);
}

void step_destroy_ah(void)
{
	struct ibv_ah **ah = LIVE(ahs);
	// Left out: handle-in-use.
	for (struct qp *qp = qps; qp < qps + COUNT(qps); qp++)
		if (qp->it && qp->waiting)
			return;
	if (!ah)
		return;
	put("destroy_ah ah%td", ah - ahs);
	if (done(ibv_destroy_ah(*ah)))
		*ah = NULL;
}

void step_reply_path(void)
{
	struct ibv_ah_attr path;
	if (!last_datagram.qp_num)
		return;
	if (ibv_init_ah_from_wc(context, 1, &last_datagram, &last_grh, &path))
		say("init_ah_from_wc -> fails");
	else
		say("init_ah_from_wc -> global=%d own_gid=%d sgid_index=%d hop_limit=%d tclass=%#x sl=%d port=%d", path.is_global,
		    !memcmp(&path.grh.dgid, &own_gid, 16), path.grh.sgid_index, path.grh.hop_limit, path.grh.traffic_class, path.sl,
		    path.port_num);
	struct ibv_ah **ah = VACANT(ahs);
	if (ah) {
		struct ibv_pd *pd = some_pd();
		put("create_ah_from_wc ah%td pd%d", ah - ahs, INDEX(pds, pd));
		made(*ah = ibv_create_ah_from_wc(pd, &last_datagram, &last_grh, 1));
	}
}
