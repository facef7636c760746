// Transfers between the QPs that the connection manager has set up. Each ends without a timer.
#include <string.h>

#include "cm.h"

#define GRH_SIZE 40
// A shorter ACK timer could expire in a guest that has lost its core.
#define SAFE_TIMEOUT 17

static uint8_t buffers[2][GRH_SIZE + 5000];
static struct ibv_mr *region;

static struct ibv_qp_attr query(const struct end *end)
{
	struct ibv_qp_attr attr;
	struct ibv_qp_init_attr init;
	CHECK_EQ(ibv_query_qp(end->id->qp, &attr, IBV_QP_STATE | IBV_QP_DEST_QPN | IBV_QP_TIMEOUT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC, &init), 0);
	return attr;
}

static bool await_success(const struct end *end)
{
	struct ibv_wc wc;
	while (!ibv_poll_cq(end->cq, 1, &wc))
		if (kernel_device)
			await_idle_kernel();
	put_call("  completion of", end);
	say(" status=%d byte_len=%d", wc.status, !wc.status && wc.opcode & IBV_WC_RECV ? (int)wc.byte_len : 0);
	return !wc.status;
}

void send_something(struct end *end)
{
	enum ibv_wr_opcode opcode = PICK(IBV_WR_SEND, IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ);
	uint32_t length = PICK(1, 100, 4096, 5000);
	bool has_receive = chance(70);
	if (!end->id->qp)
		return;
	bool is_ud = end->id->qp_type == IBV_QPT_UD;
	struct ibv_qp_attr own = query(end);
	struct end *peer = end_with_qp(is_ud ? end->peer_qpn : own.dest_qp_num);
	if (!peer || own.qp_state != IBV_QPS_RTS)
		return;
	struct ibv_qp_attr theirs = query(peer);
	if (theirs.qp_state != IBV_QPS_RTS)
		return;
	if (is_ud) {
		opcode = IBV_WR_SEND;
		length = length > 4096 ? 4096 : length;
	} else if (theirs.dest_qp_num != end->id->qp->qp_num || (own.timeout && own.timeout < SAFE_TIMEOUT) ||
		   (opcode == IBV_WR_RDMA_READ && !own.max_rd_atomic)) {
		return;
	}
	has_receive = opcode == IBV_WR_SEND && (has_receive || is_ud || own.rnr_retry);

	if (!region)
		CHECK(region = ibv_reg_mr(end->id->pd, buffers, sizeof buffers, IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ));
	memset(buffers[0], 'a', sizeof buffers[0]);
	memset(buffers[1], 'b', sizeof buffers[1]);
	struct ibv_sge from = {(uintptr_t)buffers[0], length, region->lkey}, to = {(uintptr_t)buffers[1], sizeof buffers[1], region->lkey};
	struct ibv_recv_wr receive = {.sg_list = &to, .num_sge = 1}, *bad_receive;
	struct ibv_send_wr send = {.sg_list = &from, .num_sge = 1, .opcode = opcode, .wr.rdma = {to.addr, region->rkey}}, *bad_send;
	if (is_ud) {
		CHECK(send.wr.ud.ah = ibv_create_ah(end->id->pd, &end->path));
		send.wr.ud.remote_qpn = end->peer_qpn;
		send.wr.ud.remote_qkey = end->peer_qkey;
	}
	if (has_receive)
		CHECK_EQ(ibv_post_recv(peer->id->qp, &receive, &bad_receive), 0);
	put_call("post_send", end);
	say(" opcode=%d length=%u receive=%d", opcode, length, has_receive);
	CHECK_EQ(ibv_post_send(end->id->qp, &send, &bad_send), 0);
	if (await_success(end) && has_receive)
		await_success(peer);
	say("  arrived=%d", !memcmp(buffers[0], buffers[1] + (is_ud ? GRH_SIZE : 0), length));
	if (is_ud)
		CHECK_EQ(ibv_destroy_ah(send.wr.ud.ah), 0);
}
