// Errors that the responder finds. Each ends both QPs.
#include "cases.h"
#include "scene.h"

enum flaw { WRONG_KEY, STALE_KEY, BEFORE_REGION, PAST_REGION, NO_RIGHT, OTHER_PD, FLAWS };

static const struct {
	enum ibv_wr_opcode opcode;
	uint32_t length;
	int right;
} accesses[] = {
	{IBV_WR_RDMA_WRITE, 3000, IBV_ACCESS_REMOTE_WRITE},
	{IBV_WR_RDMA_READ, 3000, IBV_ACCESS_REMOTE_READ},
	{IBV_WR_ATOMIC_FETCH_AND_ADD, 8, IBV_ACCESS_REMOTE_ATOMIC},
};

static void check_rejected(struct scene *scene, struct ibv_send_wr request, enum ibv_wc_status status,
			   enum ibv_event_type event)
{
	post_spare_receives(&scene->pair.responder);
	scene_check_failure(scene, request, status);
	check_receives_flushed(&scene->pair.responder);
	check_qp_event(&scene->pair.responder, event);
}

static void check_access_error(size_t access, enum flaw flaw)
{
	doing("opcode %d with flaw %d", accesses[access].opcode, flaw);
	struct scene scene;
	scene_open(&scene, (struct options){IBV_QPT_RC, .extended_post = flaw % 2, .extended_cq = flaw % 2},
		   accesses[access].length);
	struct ibv_pd *other = ibv_alloc_pd(scene.far.context);
	CHECK(other);
	// This region misses the access by one byte when the flaw is in its bounds.
	uint64_t address = scene.target.pieces[0].addr;
	struct ibv_mr *mr = ibv_reg_mr(flaw == OTHER_PD ? other : scene.far.pd, (char *)address + (flaw == BEFORE_REGION),
				       scene.target.length - (flaw == PAST_REGION),
				       FULL_ACCESS & ~(flaw == NO_RIGHT ? accesses[access].right : 0));
	CHECK(mr);
	struct remote remote = {address, flaw == WRONG_KEY ? ~mr->rkey : mr->rkey};
	if (flaw == STALE_KEY)
		CHECK_EQ(ibv_dereg_mr(mr), 0);

	struct ibv_send_wr request = request_for(&scene.pair.requester, FAILING, accesses[access].opcode, &scene.source, remote);
	if (is_atomic(request.opcode))
		request.wr.atomic.compare_add = 1;
	check_rejected(&scene, request, IBV_WC_REM_ACCESS_ERR, IBV_EVENT_QP_ACCESS_ERR);

	if (flaw != STALE_KEY)
		CHECK_EQ(ibv_dereg_mr(mr), 0);
	CHECK_EQ(ibv_dealloc_pd(other), 0);
	scene_close(&scene);
}

void remote_access_errors(void)
{
	for (size_t access = 0; access < COUNT(accesses); access++)
		for (enum flaw flaw = 0; flaw < FLAWS; flaw++)
			check_access_error(access, flaw);
}

void invalid_requests(void)
{
	struct scene scene;
	doing("a misaligned atomic");
	scene_open(&scene, (struct options){.type = IBV_QPT_RC}, 8);
	struct ibv_send_wr request = scene_request(&scene, IBV_WR_ATOMIC_FETCH_AND_ADD);
	request.wr.atomic.remote_addr += 4;
	check_rejected(&scene, request, IBV_WC_REM_INV_REQ_ERR, IBV_EVENT_QP_REQ_ERR);
	scene_close(&scene);
}

// The error belongs to a receive, so the responder gets a completion and no event.
static void check_receive_error(struct scene *scene, struct area receive, enum ibv_wc_status sender,
				enum ibv_wc_status receiver)
{
	post_receive(&scene->pair.responder, FAILING, &receive);
	post_spare_receives(&scene->pair.responder);
	scene_check_failure(scene, scene_request(scene, IBV_WR_SEND), sender);
	queue_expect(&scene->pair.responder.receives, FAILING, receiver);
	check_receives_flushed(&scene->pair.responder);
}

void receive_too_small(void)
{
	for (uint32_t length = 100; length <= 10000; length *= 100) {
		doing("a SEND of %u bytes", length);
		struct scene scene;
		scene_open(&scene, (struct options){.type = IBV_QPT_RC}, length);
		struct area receive = scene.target;
		receive.pieces[0].length--;
		check_receive_error(&scene, receive, IBV_WC_REM_INV_REQ_ERR, IBV_WC_LOC_LEN_ERR);
		// What a failed receive holds is undefined, but the byte after it must be untouched.
		area_expect(&scene.target, 0, (void *)receive.pieces[0].addr, receive.pieces[0].length);
		scene_close(&scene);
	}
}

void bad_receive_key(void)
{
	struct scene scene;
	scene_open(&scene, (struct options){.type = IBV_QPT_RC}, 100);
	struct area receive = scene.target;
	receive.pieces[0].lkey = ~receive.pieces[0].lkey;
	check_receive_error(&scene, receive, IBV_WC_REM_OP_ERR, IBV_WC_LOC_PROT_ERR);
	scene_close(&scene);
}
