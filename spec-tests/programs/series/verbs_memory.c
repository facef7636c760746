// Steps on memory regions and windows.
#include <sys/mman.h>
#include <sys/resource.h>

#include "verbs.h"

#define PAGE 4096

static void register_memory(struct region *region, struct ibv_pd *pd, int access, uint64_t iova)
{
	put("reg_mr mr%td pd%d access=%#x%s", region - regions, INDEX(pds, pd), access, iova == (uintptr_t)memory ? "" : " with an iova");
	struct ibv_mr *mr = ibv_reg_mr_iova2(pd, memory, MEMORY, iova, access);
	if (made(mr))
		*region = (struct region){mr, pd, mr->lkey, mr->rkey, iova, access};
}

static void deregister(struct region *region)
{
	// Left out: region-in-use.
	for (struct qp *qp = qps; qp < qps + COUNT(qps); qp++)
		if (qp->it && qp->waiting)
			return;
	put("dereg_mr mr%td", region - regions);
	if (done(ibv_dereg_mr(region->it)))
		region->it = NULL;
}

// The first regions have every right, one for each protection domain.
struct region *usual_region(struct ibv_pd *pd)
{
	struct region *region = &regions[INDEX(pds, pd)];
	if (!region->it)
		register_memory(region, pd, ALL_RIGHTS, (uintptr_t)memory);
	CHECK(region->it);
	return region;
}

struct region *some_region(struct ibv_pd *pd)
{
	struct region *region = usual_region(pd), *other = &regions[below(COUNT(regions))];
	return other->pd && (mistake() || (other->it && other->pd == pd && other->access == ALL_RIGHTS)) ? other : region;
}

void step_reg_mr(void)
{
	struct region *region = &regions[COUNT(pds) + below(COUNT(regions) - COUNT(pds))];
	if (region->it)
		return;
	struct ibv_pd *pd = some_pd();
	int access = chance(40) ? ALL_RIGHTS : ALL_RIGHTS & below(0x200);
	if (chance(20))
		access |= PICK(IBV_ACCESS_RELAXED_ORDERING, IBV_ACCESS_ON_DEMAND, IBV_ACCESS_ZERO_BASED, 1 << 12);
	register_memory(region, pd, access, chance(70) ? (uintptr_t)memory : (uint64_t)PICK(0, 0x7000000));
}

void step_dereg_mr(void)
{
	struct region *region = LIVE(regions);
	if (region)
		deregister(region);
}

void step_rereg_mr(void)
{
	struct ibv_pd *pd = some_pd();
	struct ibv_mr *mr = ibv_reg_mr(pd, memory, PAGE, IBV_ACCESS_LOCAL_WRITE);
	CHECK(mr);
	int flags = PICK(IBV_REREG_MR_CHANGE_TRANSLATION, IBV_REREG_MR_CHANGE_PD, IBV_REREG_MR_CHANGE_ACCESS, 1 << 5);
	int access = PICK(0, IBV_ACCESS_LOCAL_WRITE);
	int result = ibv_rereg_mr(mr, flags, pd, memory + PAGE, PAGE, access);
	say("rereg_mr flags=%#x access=%d -> %d %s", flags, access, result, outcome(result ? errno : 0));
	CHECK_EQ(ibv_dereg_mr(mr), 0);
}

static void try_region(struct ibv_mr *mr)
{
	if (made(mr))
		CHECK_EQ(ibv_dereg_mr(mr), 0);
}

void step_odd_region(void)
{
	struct ibv_pd *pd = some_pd();
	int access = PICK(0, IBV_ACCESS_LOCAL_WRITE, IBV_ACCESS_REMOTE_READ, IBV_ACCESS_MW_BIND);
	uint8_t *pages = mmap(NULL, 3 * PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	CHECK(pages != MAP_FAILED);
	put("reg_mr access=%#x", access);
	switch (below(9)) {
	case 0:
		put(" of no bytes");
		try_region(ibv_reg_mr(pd, pages + PICK(0, 100), 0, access));
		break;
	case 1:
		put(" at NULL");
		try_region(ibv_reg_mr(pd, NULL, PAGE, access));
		break;
	case 2:
		put(" over a hole");
		CHECK_EQ(munmap(pages + PAGE, PAGE), 0);
		try_region(ibv_reg_mr(pd, pages, 3 * PAGE, access));
		break;
	case 3:
		put(" over a read-only page");
		CHECK_EQ(mprotect(pages + PAGE, PAGE, PROT_READ), 0);
		try_region(ibv_reg_mr(pd, pages, 3 * PAGE, access));
		break;
	case 4:
		put(" over a guard page");
		CHECK_EQ(mprotect(pages + PAGE, PAGE, PROT_NONE), 0);
		try_region(ibv_reg_mr(pd, pages, 3 * PAGE, access));
		break;
	case 5:
		put(" of a negative length");
		try_region(ibv_reg_mr(pd, pages, -PAGE, access));
		break;
	case 6:
		put(" with an iova at another offset");
		try_region(ibv_reg_mr_iova2(pd, pages + 8, PAGE, 0x10000, access));
		break;
	case 7:
		access = PICK(IBV_ACCESS_HUGETLB, IBV_ACCESS_FLUSH_PERSISTENT);
		put(" and %s", access == IBV_ACCESS_HUGETLB ? "HUGETLB" : "FLUSH_PERSISTENT");
		try_region(ibv_reg_mr(pd, pages, PAGE, access));
		break;
	default:
		put(" of one odd byte");
		try_region(ibv_reg_mr(pd, pages + 4095, 1, access));
	}
	// A hole may be another's by now, so the pages stay.
}

void step_memlock(void)
{
	struct ibv_pd *pd = some_pd();
	struct rlimit before, lowered;
	CHECK_EQ(getrlimit(RLIMIT_MEMLOCK, &before), 0);
	lowered = (struct rlimit){below(3 * MEMORY / PAGE) * PAGE, before.rlim_max};
	size_t offset = PICK(0, 100);
	size_t length = PICK(1, PAGE, 20 * PAGE);
	CHECK_EQ(setrlimit(RLIMIT_MEMLOCK, &lowered), 0);
	struct ibv_mr *mrs[4];
	size_t count = 0;
	while (count < COUNT(mrs) && (mrs[count] = ibv_reg_mr(pd, memory + offset, length, IBV_ACCESS_LOCAL_WRITE)))
		count++;
	say("reg_mr %zu+%zu with RLIMIT_MEMLOCK at %d pages -> %zu times, then %s", offset, length, (int)(lowered.rlim_cur / PAGE), count,
	    outcome(count < COUNT(mrs) ? errno : 0));
	while (count)
		CHECK_EQ(ibv_dereg_mr(mrs[--count]), 0);
	CHECK_EQ(setrlimit(RLIMIT_MEMLOCK, &before), 0);
}

static struct window *alloc_window(struct ibv_pd *pd)
{
	struct window *window = VACANT(windows);
	if (!window)
		return NULL;
	int type = mistake() ? 3 : PICK(IBV_MW_TYPE_1, IBV_MW_TYPE_2);
	put("alloc_mw mw%td pd%d type=%d", window - windows, INDEX(pds, pd), type);
	*window = (struct window){.it = ibv_alloc_mw(pd, type)};
	return made(window->it) ? window : NULL;
}

void step_alloc_mw(void)
{
	alloc_window(some_pd());
}

void step_dealloc_mw(void)
{
	struct window *window = LIVE(windows);
	if (!window)
		return;
	put("dealloc_mw mw%td", window - windows);
	if (done(ibv_dealloc_mw(window->it)))
		*window = (struct window){0};
}

// Whether a request that is posted now will be carried out now.
static bool is_prompt(struct qp *qp)
{
	return qp && qp->it && qp->state == IBV_QPS_RTS && may_send(qp) && !qp->is_stuck;
}

void step_bind(void)
{
	struct qp *qp = ready_qp(mistake() ? 0 : PICK(IBV_QPT_RC, IBV_QPT_RC, IBV_QPT_UC));
	if (!is_prompt(qp))
		return;
	struct window *window = LIVE(windows);
	if (!window || ((window->it->pd != qp->it->pd || (window->is_bound && window->it->type == IBV_MW_TYPE_2)) && !mistake()))
		window = alloc_window(qp->it->pd);
	struct region *region = some_region(qp->it->pd);
	if (!window || !region->it)
		return;

	size_t offset = TARGET * BUFFERS * BUFFER, length = BUFFERS * BUFFER;
	int access = chance(80) ? REMOTE_RIGHTS : REMOTE_RIGHTS & below(0x10);
	if (mistake())
		length = PICK(0, MEMORY);
	else if (chance(window->it->type == IBV_MW_TYPE_2 ? 30 : 3))
		access |= IBV_ACCESS_ZERO_BASED;
	struct ibv_mw_bind_info info = {region->it, region->iova + offset, length, access};
	uint32_t old_key = window->it->rkey;
	uint64_t id = next_wr_id(false);
	put("bind #%d mw%td to mr%td length=%zu access=%#x: ", (int)id, window - windows, region - regions, length, access);
	bool is_posted;
	if (window->it->type == IBV_MW_TYPE_1) {
		put("bind_mw qp%d", qp_name(qp->it->qp_num));
		qp->sends++;
		is_posted = done(ibv_bind_mw(qp->it, window->it, &(struct ibv_mw_bind){id, IBV_SEND_SIGNALED, info}));
	} else {
		struct request request = {.wr = {.wr_id = id, .opcode = IBV_WR_BIND_MW, .send_flags = IBV_SEND_SIGNALED}};
		request.wr.bind_mw.mw = window->it;
		request.wr.bind_mw.rkey = ibv_inc_rkey(old_key);
		request.wr.bind_mw.bind_info = info;
		is_posted = post_requests(qp, &request, 1);
	}
	settle(0);
	drain_all();
	observe();
	window->it->rkey = old_key;
	if (is_posted && status_of(id) == IBV_WC_SUCCESS) {
		window->it->rkey = ibv_inc_rkey(old_key);
		window->iova = access & IBV_ACCESS_ZERO_BASED ? -offset : region->iova;
		window->is_bound = length > 0;
		window->binder = qp;
	}
}

void step_invalidate(void)
{
	struct window *window = LIVE(windows);
	struct qp *qp = window && chance(70) ? window->binder : ready_qp(mistake() ? 0 : IBV_QPT_RC);
	// Left out: invalidating-twice.
	if (!is_prompt(qp) || !window || !window->is_bound || (window->it->type == IBV_MW_TYPE_1 && !chance(20)))
		return;
	struct request request = {.wr = {.opcode = IBV_WR_LOCAL_INV, .send_flags = IBV_SEND_SIGNALED}};
	request.wr.invalidate_rkey = window->it->rkey;
	const char *key = "its key";
	if (mistake()) {
		bool is_regions = chance(50);
		key = is_regions ? "a region's key" : "a wrong key";
		request.wr.invalidate_rkey = is_regions ? some_region(qp->it->pd)->rkey : window->it->rkey ^ 0x80;
	} else if (window->it->type == IBV_MW_TYPE_2) {
		window->is_bound = false;
	}
	if (chance(50) && qp->peer && is_prompt(qp->peer) && qp->it->qp_type != IBV_QPT_UD) {
		post_receives(qp, 1);
		request.wr.opcode = IBV_WR_SEND_WITH_INV;
		qp = qp->peer;
	}
	request.wr.wr_id = next_wr_id(false);
	request.wr.wr.ud.ah = qp->it->qp_type == IBV_QPT_UD ? some_ah(qp->it->pd) : NULL;
	if (qp->it->qp_type == IBV_QPT_UD && !request.wr.wr.ud.ah)
		return;
	put("invalidate #%d mw%td by %s, opcode=%d: ", (int)request.wr.wr_id, window - windows, key, request.wr.opcode);
	post_requests(qp, &request, 1);
	settle(1);
	drain_all();
	observe();
}
