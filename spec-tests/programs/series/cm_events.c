// Printing events, addresses and QP attributes, without their accidental values.
#include <arpa/inet.h>
#include <string.h>

#include "cm.h"

#define FIRST_EPHEMERAL_PORT 32768

static void put_qpn(const char *field, uint32_t qpn)
{
	const struct end *owner = end_with_qp(qpn);
	if (owner)
		put(" %s=id%d's", field, (int)(owner - ends));
	else if (qpn == 0 || qpn >= FIRST_MADE_UP_QPN)
		put(" %s=%#x", field, qpn);
	else
		put(" %s=destroyed", field);
}

static void put_address(const char *field, const struct sockaddr *address)
{
	const struct sockaddr_in *v4 = (const struct sockaddr_in *)address;
	const void *ip = address->sa_family == AF_INET ? (const void *)&v4->sin_addr : &((const struct sockaddr_in6 *)address)->sin6_addr;
	char text[INET6_ADDRSTRLEN] = "none";
	if (address->sa_family == AF_INET && v4->sin_addr.s_addr == own_address.s_addr)
		strcpy(text, "own");
	else if (address->sa_family)
		inet_ntop(address->sa_family, ip, text, sizeof text);
	if (ntohs(v4->sin_port) >= FIRST_EPHEMERAL_PORT)
		put(" %s=%s:ephemeral", field, text);
	else
		put(" %s=%s:%d", field, text, ntohs(v4->sin_port));
}

void show_addresses(struct end *end)
{
	put_call(" ", end);
	put_address("local", rdma_get_local_addr(end->id));
	put_address("peer", rdma_get_peer_addr(end->id));
	say(" device=%d port=%d paths=%d", end->id->verbs != NULL, end->id->port_num, end->id->route.num_paths);
}

// Linux makes a flow label from the active side's port and the passive side's.
static const char *name_flow_label(struct rdma_cm_id *id, uint32_t label)
{
	uint32_t own = ntohs(rdma_get_src_port(id)), peer = ntohs(rdma_get_dst_port(id));
	if (!label)
		return "0";
	return label == ((own * 31 + peer) & 0xfffff) || label == ((peer * 31 + own) & 0xfffff) ? "from the ports" : "other";
}

static const char *name_gid(const union ibv_gid *gid)
{
	return !memcmp(gid->raw + 12, &own_address, sizeof own_address) ? "own" : gid->raw[12] == 239 ? "group" : "other";
}

static void put_path(struct rdma_cm_id *id, const struct ibv_ah_attr *path)
{
	put(" is_global=%d dgid=%s sgid_index=%d hop_limit=%d traffic_class=%#x flow_label=%s sl=%d static_rate=%d port=%d",
	    path->is_global, name_gid(&path->grh.dgid), path->grh.sgid_index, path->grh.hop_limit, path->grh.traffic_class,
	    name_flow_label(id, path->grh.flow_label), path->sl, path->static_rate, path->port_num);
}

static void show_route(struct rdma_cm_id *id)
{
	const struct ibv_sa_path_rec *path = id->route.path_rec;
	if (id->route.num_paths)
		say("  path sgid=%s dgid=%s mtu=%d rate=%d packet_life_time=%d hop_limit=%d traffic_class=%#x pkey=%#x sl=%d",
		    name_gid(&path->sgid), name_gid(&path->dgid), path->mtu, path->rate, path->packet_life_time, path->hop_limit,
		    path->traffic_class, path->pkey, path->sl);
}

static void put_attributes(struct rdma_cm_id *id, const struct ibv_qp_attr *attr, int mask)
{
	put(" state=%d", attr->qp_state);
#define FIELD(bit, name) if (mask & (bit)) put(" " #name "=%#x", attr->name)
	FIELD(IBV_QP_ACCESS_FLAGS, qp_access_flags);
	FIELD(IBV_QP_PKEY_INDEX, pkey_index);
	FIELD(IBV_QP_PORT, port_num);
	FIELD(IBV_QP_QKEY, qkey);
	FIELD(IBV_QP_PATH_MTU, path_mtu);
	FIELD(IBV_QP_MAX_DEST_RD_ATOMIC, max_dest_rd_atomic);
	FIELD(IBV_QP_MIN_RNR_TIMER, min_rnr_timer);
	FIELD(IBV_QP_TIMEOUT, timeout);
	FIELD(IBV_QP_RETRY_CNT, retry_cnt);
	FIELD(IBV_QP_RNR_RETRY, rnr_retry);
	FIELD(IBV_QP_MAX_QP_RD_ATOMIC, max_rd_atomic);
	if (mask & IBV_QP_DEST_QPN)
		put_qpn("dest_qp_num", attr->dest_qp_num);
	if (mask & IBV_QP_AV)
		put_path(id, &attr->ah_attr);
}

void call_init_qp_attr(struct end *end)
{
	struct ibv_qp_attr attr = {.qp_state = mistake() ? PICK(IBV_QPS_RESET, IBV_QPS_ERR, 9) : PICK(IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS)};
	int mask;
	put_call("init_qp_attr", end);
	put(" state=%d", attr.qp_state);
	if (!called(rdma_init_qp_attr(end->id, &attr, &mask)))
		return;
	put("  mask=%#x", mask);
	put_attributes(end->id, &attr, mask);
	say(".");
}

void show_qp(struct end *end)
{
	// The rest depends on the driver more than on the connection manager.
	int mask = IBV_QP_ACCESS_FLAGS | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_AV | IBV_QP_MIN_RNR_TIMER | IBV_QP_TIMEOUT |
		   IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC | IBV_QP_MAX_DEST_RD_ATOMIC;
	struct ibv_qp_attr attr;
	struct ibv_qp_init_attr init;
	if (!end->id->qp)
		return;
	CHECK_EQ(ibv_query_qp(end->id->qp, &attr, mask | IBV_QP_STATE | IBV_QP_QKEY, &init), 0);
	put_call("  QP of", end);
	put_attributes(end->id, &attr, attr.qp_state != IBV_QPS_RTS ? 0 : init.qp_type == IBV_QPT_UD ? IBV_QP_QKEY : mask);
	say(".");
}

static void put_data(const uint8_t *data, int length)
{
	uint32_t hash = 0;
	for (int i = 0; i < length; i++)
		hash = hash * 31 + data[i];
	put(" data=%d/%#x", length, hash);
}

static void show_parameters(const struct rdma_cm_event *event)
{
	const struct rdma_conn_param *conn = &event->param.conn;
	const struct rdma_ud_param *ud = &event->param.ud;
	if (event->id->qp_type == IBV_QPT_UD) {
		put_data(ud->private_data, ud->private_data_len);
		put_qpn("qp_num", ud->qp_num);
		put(" qkey=%#x", ud->qkey);
		if (ud->ah_attr.is_global)
			put_path(event->id, &ud->ah_attr);
	} else {
		put_data(conn->private_data, conn->private_data_len);
		put_qpn("qp_num", conn->qp_num);
		put(" responder_resources=%d initiator_depth=%d flow_control=%d retry_count=%d rnr_retry_count=%d srq=%d",
		    conn->responder_resources, conn->initiator_depth, conn->flow_control, conn->retry_count, conn->rnr_retry_count, conn->srq);
	}
	say(".");
}

static void follow(struct end *end, const struct rdma_cm_event *event)
{
	// An identifier may still have the events of its resolution unread.
	end->awaits_answer &= event->event == RDMA_CM_EVENT_ADDR_RESOLVED || event->event == RDMA_CM_EVENT_ROUTE_RESOLVED;
	switch (event->event) {
	case RDMA_CM_EVENT_ADDR_RESOLVED:
		end->stage = ADDRESSED;
		return show_addresses(end);
	case RDMA_CM_EVENT_ROUTE_RESOLVED:
	case RDMA_CM_EVENT_CONNECT_REQUEST:
		end->stage = event->listen_id ? REQUESTED : ROUTED;
		show_addresses(end);
		return show_route(end->id);
	case RDMA_CM_EVENT_CONNECT_RESPONSE:
		end->stage = RESPONDED;
		return;
	case RDMA_CM_EVENT_ESTABLISHED:
		end->stage = CONNECTED;
		if (end->id->qp_type == IBV_QPT_UD) {
			end->path = event->param.ud.ah_attr;
			end->peer_qpn = event->param.ud.qp_num;
			end->peer_qkey = event->param.ud.qkey;
		}
		// librdmacm may have sent an RTU.
		settle_cm();
		return show_qp(end);
	case RDMA_CM_EVENT_DISCONNECTED:
		end->stage = end->stage == CONNECTED ? PEER_LEFT : OVER;
		return show_qp(end);
	case RDMA_CM_EVENT_MULTICAST_JOIN:
		return;
	default:
		end->stage = OVER;
		// A confirmation that fails sends a REJ.
		if (event->event == RDMA_CM_EVENT_CONNECT_ERROR)
			settle_cm();
		return show_qp(end);
	}
}

static struct end *end_for_request(struct rdma_cm_id *id)
{
	for (struct end *end = ends + ENDS - 1; end >= ends; end--) {
		if (end->id)
			continue;
		*end = (struct end){.id = id, .wants_qp = chance(80)};
		return id->context = end;
	}
	return NULL;
}

bool take_event(struct rdma_event_channel *channel)
{
	struct rdma_cm_event *event;
	int failed;
	// Left out: time-wait.
	while (!(failed = rdma_get_cm_event(channel, &event)) && event->event == RDMA_CM_EVENT_TIMEWAIT_EXIT)
		rdma_ack_cm_event(event);
	if (failed) {
		put("get_cm_event");
		return called(failed);
	}
	struct rdma_cm_id *id = event->id;
	struct end *end = event->listen_id ? end_for_request(id) : id->context;
	put_call(rdma_event_str(event->event), end ?: id->context);
	put(" status=%d", event->status);
	show_parameters(event);
	if (end)
		follow(end, event);
	rdma_ack_cm_event(event);
	if (!end) {
		put("destroy_id of a request that has no room");
		called(rdma_destroy_id(id));
		settle_cm();
	}
	return true;
}
