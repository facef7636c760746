// Checks the rules on objects that only a C program can break, and the C forms of the rarer verbs.
//
//   objects [--list | CASE...]
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>

#include "../common/check.h"
#include "../common/post.h"
#include "completions.h"

static char bytes[4096];

// With its handle changed, `use` must fail and so must destroying it. Then both must work.
#define CHECK_HANDLE(object, use, destroy)          \
	do {                                        \
		(object)->handle ^= 0x5555;         \
		CHECK(!(use));                      \
		CHECK_EQ(destroy(object), ENOENT);  \
		(object)->handle ^= 0x5555;         \
		CHECK_EQ(destroy(object), 0);       \
	} while (0)

static void damaged_handles_are_refused(void)
{
	struct device device = device_open();
	struct ibv_pd *pd = ibv_alloc_pd(device.context), made_up = *pd;
	struct ibv_cq *cq = ibv_create_cq(device.context, 1, NULL, NULL, 0);
	struct ibv_qp_init_attr init = {.qp_type = IBV_QPT_RC, .send_cq = cq, .recv_cq = cq};
	struct ibv_srq_init_attr srq_init = {.attr.max_wr = 1};
	struct ibv_qp *qp = ibv_create_qp(pd, &init);
	struct ibv_srq *srq = ibv_create_srq(pd, &srq_init);
	struct ibv_mr *mr = ibv_reg_mr(pd, bytes, 1, 0);
	struct ibv_mw *mw = ibv_alloc_mw(pd, IBV_MW_TYPE_1);
	struct ibv_qp_attr attr;

	// rxe's provider keeps nothing behind a PD, so a copy works there.
	if (!ON_SOFT_ROCE) {
		CHECK_REFUSED(ibv_reg_mr(&made_up, bytes, 1, 0), EINVAL);
		CHECK_REFUSED(ibv_reg_mr((struct ibv_pd *)cq, bytes, 1, 0), EINVAL);
		CHECK_EQ(ibv_dealloc_pd(&made_up), ENOENT);
	}
	CHECK_HANDLE(qp, !ibv_query_qp(qp, &attr, 0, &init), ibv_destroy_qp);
	CHECK_HANDLE(srq, !ibv_query_srq(srq, &srq_init.attr), ibv_destroy_srq);
	CHECK_HANDLE(mr, !ibv_rereg_mr(mr, IBV_REREG_MR_CHANGE_PD, pd, NULL, 0, 0), ibv_dereg_mr);
	CHECK_HANDLE(mw, false, ibv_dealloc_mw);
	CHECK_HANDLE(cq, ibv_create_qp(pd, &init), ibv_destroy_cq);
	CHECK_HANDLE(pd, ibv_alloc_mw(pd, IBV_MW_TYPE_2), ibv_dealloc_pd);
}

static struct ibv_xrcd *new_xrcd(struct device *device)
{
	struct ibv_xrcd_init_attr init = {IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS, -1, O_CREAT};
	return ibv_open_xrcd(device->context, &init);
}

static struct ibv_srq *new_xrc_srq(struct ibv_pd *pd, struct ibv_xrcd *xrcd, struct ibv_cq *cq)
{
	struct ibv_srq_init_attr_ex init = {.attr.max_wr = 1, .comp_mask = 15, .srq_type = IBV_SRQT_XRC, .pd = pd, .xrcd = xrcd, .cq = cq};
	return ibv_create_srq_ex(pd->context, &init);
}

static void objects_of_another_context_are_refused(void)
{
	struct device own = device_open(), other = device_open();
	struct ibv_cq *cq = ibv_create_cq(own.context, 1, NULL, NULL, 0);
	struct ibv_dm *dm = ibv_alloc_dm(own.context, &(struct ibv_alloc_dm_attr){.length = 8});
	struct ibv_mr *mr = ibv_reg_mr(own.pd, bytes, 1, 0);
	CHECK_REFUSED(new_xrc_srq(own.pd, new_xrcd(&other), cq), EINVAL);
	CHECK_REFUSED(new_xrc_srq(other.pd, new_xrcd(&other), cq), EINVAL);
	struct ibv_qp_init_attr_ex receiver = {.qp_type = IBV_QPT_XRC_RECV, .comp_mask = IBV_QP_INIT_ATTR_XRCD, .xrcd = new_xrcd(&own)};
	CHECK_REFUSED(ibv_create_qp_ex(other.context, &receiver), EINVAL);
	CHECK_REFUSED(ibv_reg_dm_mr(other.pd, dm, 0, 8, IBV_ACCESS_ZERO_BASED), EINVAL);
	CHECK_EQ(ibv_rereg_mr(mr, IBV_REREG_MR_CHANGE_PD, other.pd, NULL, 0, 0), IBV_REREG_MR_ERR_CMD);
	CHECK(mr->pd == own.pd);
}

static void what_others_rest_on_is_busy(void)
{
	struct device device = device_open();
	struct pair pair = pair_create(&device, (struct options){.type = IBV_QPT_RC});
	struct ibv_mr *mr = ibv_reg_mr(device.pd, bytes, 64, IBV_ACCESS_MW_BIND);
	struct ibv_mw *mw = ibv_alloc_mw(device.pd, IBV_MW_TYPE_1);
	struct ibv_mw_bind bind = {7, IBV_SEND_SIGNALED, {mr, (uintptr_t)bytes, 64, IBV_ACCESS_REMOTE_READ}};
	CHECK_EQ(ibv_bind_mw(pair.requester.qp, mw, &bind), 0);
	CHECK_EQ(queue_expect(&pair.requester.sends, 7, IBV_WC_SUCCESS).opcode, IBV_WC_BIND_MW);
	CHECK(ibv_dereg_mr(mr) == EBUSY && !ibv_dealloc_mw(mw) && !ibv_dereg_mr(mr));

	struct ibv_dm *dm = ibv_alloc_dm(device.context, &(struct ibv_alloc_dm_attr){.length = 8});
	mr = ibv_reg_dm_mr(device.pd, dm, 0, 8, IBV_ACCESS_ZERO_BASED);
	CHECK(ibv_free_dm(dm) == EBUSY && !ibv_dereg_mr(mr) && !ibv_free_dm(dm));

	struct ibv_xrcd *xrcd = new_xrcd(&device);
	struct ibv_cq *cq = ibv_create_cq(device.context, 1, NULL, NULL, 0);
	struct ibv_srq *srq = new_xrc_srq(device.pd, xrcd, cq);
	CHECK(ibv_close_xrcd(xrcd) == EBUSY && ibv_destroy_cq(cq) == EBUSY);
	CHECK(!ibv_destroy_srq(srq) && !ibv_close_xrcd(xrcd) && !ibv_destroy_cq(cq));
}

static void an_xrc_qp_lives_until_its_last_opening_ends(void)
{
	struct device device = device_open();
	struct ibv_xrcd *xrcd = new_xrcd(&device);
	struct ibv_qp_init_attr_ex init = {.qp_type = IBV_QPT_XRC_RECV, .comp_mask = IBV_QP_INIT_ATTR_XRCD, .xrcd = xrcd};
	struct ibv_qp *first = ibv_create_qp_ex(device.context, &init);
	struct ibv_qp_open_attr open = {IBV_QP_OPEN_ATTR_NUM | IBV_QP_OPEN_ATTR_XRCD | IBV_QP_OPEN_ATTR_TYPE, first->qp_num, xrcd, NULL, IBV_QPT_XRC_RECV};
	struct ibv_qp *second = ibv_open_qp(device.context, &open);
	CHECK(second && second->qp_num == first->qp_num && !ibv_destroy_qp(first));
	CHECK_EQ(ibv_modify_qp(second, &(struct ibv_qp_attr){.qp_state = IBV_QPS_INIT, .port_num = PORT}, INIT_MASK), 0);
	CHECK_EQ(ibv_destroy_qp(second), 0);
	CHECK_REFUSED(ibv_open_qp(device.context, &open), EINVAL);

	// Each opening of the QP holds the opening of the domain that it came through, and no other.
	struct ibv_xrcd_init_attr on_file = {IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS, fileno(tmpfile()), O_CREAT};
	CHECK((init.xrcd = ibv_open_xrcd(device.context, &on_file)) && (open.xrcd = ibv_open_xrcd(device.context, &on_file)));
	CHECK(first = ibv_create_qp_ex(device.context, &init));
	open.qp_num = first->qp_num;
	CHECK((second = ibv_open_qp(device.context, &open)) && ibv_close_xrcd(open.xrcd) == EBUSY);
	CHECK(!ibv_destroy_qp(first) && !ibv_close_xrcd(init.xrcd));
	CHECK(!ibv_destroy_qp(second) && !ibv_close_xrcd(open.xrcd));
}

static void a_hole_in_an_on_demand_region_fails_only_while_it_is_one(void)
{
	struct device device = device_open();
	struct pair pair = pair_create(&device, (struct options){.type = IBV_QPT_RC});
	char *page = mmap(NULL, 4096, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	struct ibv_mr *mr = ibv_reg_mr(device.pd, page, 4096, FULL_ACCESS | IBV_ACCESS_ON_DEMAND);
	struct ibv_sge whole = {(uintptr_t)page, 4096, mr->lkey}, word = {(uintptr_t) "word", 4, 0};
	struct ibv_send_wr write = {.sg_list = &word, .num_sge = 1, .opcode = IBV_WR_RDMA_WRITE,
				    .send_flags = IBV_SEND_INLINE | IBV_SEND_SIGNALED, .wr.rdma = {(uintptr_t)page, mr->rkey}};
	CHECK_EQ(ibv_advise_mr(device.pd, IBV_ADVISE_MR_ADVICE_PREFETCH_WRITE, IBV_ADVISE_MR_FLAG_FLUSH, &whole, 1), EFAULT);
	CHECK_EQ(mprotect(page, 4096, PROT_READ | PROT_WRITE), 0);
	CHECK_EQ(ibv_advise_mr(device.pd, IBV_ADVISE_MR_ADVICE_PREFETCH_WRITE, IBV_ADVISE_MR_FLAG_FLUSH, &whole, 1), 0);
	post_send(&pair.requester, &write);
	queue_expect(&pair.requester.sends, 0, IBV_WC_SUCCESS);
	CHECK(!strcmp(page, "word") && !mprotect(page, 4096, PROT_NONE));
	post_send(&pair.requester, &write);
	queue_expect(&pair.requester.sends, 0, IBV_WC_REM_ACCESS_ERR);
}

static int lent;

static void *lend(struct ibv_pd *, void *limit, size_t size, size_t alignment, uint64_t)
{
	return lent < *(int *)limit ? (lent++, aligned_alloc(alignment, size)) : NULL;
}

static void take_back(struct ibv_pd *, void *, void *memory, uint64_t)
{
	lent--;
	free(memory);
}

static void a_parent_domain_lends_the_memory_of_its_queues(void)
{
	struct device device = device_open(), parent = device;
	int limit = 4;
	struct ibv_parent_domain_init_attr init = {device.pd, NULL, 3, lend, take_back, &limit};
	parent.pd = ibv_alloc_parent_domain(device.context, &init);
	struct pair pair = pair_create(&parent, (struct options){.type = IBV_QPT_RC});
	CHECK_EQ(lent, 4);
	CHECK_REFUSED(ibv_create_srq(parent.pd, &(struct ibv_srq_init_attr){.attr.max_wr = 1}), ENOMEM);
	post_send(&pair.requester, &(struct ibv_send_wr){.opcode = IBV_WR_RDMA_WRITE, .send_flags = IBV_SEND_SIGNALED});
	queue_expect(&pair.requester.sends, 0, IBV_WC_SUCCESS);
	pair_destroy(&pair);
	CHECK_EQ(lent, 0);
}

static void the_limit_event_names_its_srq(void)
{
	struct device device = device_open();
	struct ibv_srq *srq = ibv_create_srq(device.pd, &(struct ibv_srq_init_attr){.attr.max_wr = 2});
	struct pair pair = pair_create(&device, (struct options){IBV_QPT_RC, .srq = srq});
	struct ibv_srq_attr attr = {.max_wr = 8, .srq_limit = 4};
	struct ibv_recv_wr *bad;
	CHECK_EQ(ibv_modify_srq(srq, &attr, IBV_SRQ_MAX_WR | IBV_SRQ_LIMIT), 0);
	CHECK_EQ(ibv_post_srq_recv(srq, &(struct ibv_recv_wr){0}, &bad), 0);
	post_send(&pair.requester, &(struct ibv_send_wr){.opcode = IBV_WR_SEND});
	struct ibv_async_event event = device_next_event(&device);
	CHECK(event.event_type == IBV_EVENT_SRQ_LIMIT_REACHED && event.element.srq == srq);
	CHECK(!ibv_query_srq(srq, &attr) && attr.max_wr == 8 && attr.srq_limit == 0);
	pair_destroy(&pair);
	CHECK_EQ(ibv_destroy_srq(srq), 0);
}

static void timestamps_lie_between_readings_of_their_clocks(void)
{
	struct device device = device_open();
	struct ibv_cq_init_attr_ex fields = {.cqe = 1, .wc_flags = IBV_WC_EX_WITH_COMPLETION_TIMESTAMP | IBV_WC_EX_WITH_COMPLETION_TIMESTAMP_WALLCLOCK};
	struct ibv_cq_ex *cq = ibv_create_cq_ex(device.context, &fields);
	struct ibv_qp_init_attr init = {.qp_type = IBV_QPT_RC, .send_cq = ibv_cq_ex_to_cq(cq), .recv_cq = ibv_cq_ex_to_cq(cq), .cap.max_recv_wr = 1};
	struct ibv_qp *qp = ibv_create_qp(device.pd, &init);
	struct ibv_values_ex before = {.comp_mask = IBV_VALUES_MASK_RAW_CLOCK}, after = before;
	struct ibv_recv_wr *bad;
	CHECK_EQ(ibv_modify_qp(qp, &(struct ibv_qp_attr){.qp_state = IBV_QPS_INIT, .port_num = PORT}, INIT_MASK), 0);
	CHECK(!ibv_post_recv(qp, &(struct ibv_recv_wr){0}, &bad) && !ibv_query_rt_values_ex(device.context, &before));
	time_t first = time(NULL);
	CHECK_EQ(ibv_modify_qp(qp, &(struct ibv_qp_attr){.qp_state = IBV_QPS_ERR}, IBV_QP_STATE), 0);
	CHECK(!ibv_query_rt_values_ex(device.context, &after) && !ibv_start_poll(cq, &(struct ibv_poll_cq_attr){0}));
	long ticks = ibv_wc_read_completion_ts(cq), second = ibv_wc_read_completion_wallclock_ns(cq) / 1000000000;
	CHECK(before.raw_clock.tv_nsec <= ticks && ticks <= after.raw_clock.tv_nsec);
	CHECK(first - 1 <= second && second <= time(NULL) + 1);
}

#define CASE(name) {#name, name}

static const struct test_case cases[] = {
	CASE(damaged_handles_are_refused),
	CASE(objects_of_another_context_are_refused),
	CASE(what_others_rest_on_is_busy),
	CASE(an_xrc_qp_lives_until_its_last_opening_ends),
	CASE(a_hole_in_an_on_demand_region_fails_only_while_it_is_one),
	CASE(a_parent_domain_lends_the_memory_of_its_queues),
	CASE(the_limit_event_names_its_srq),
	CASE(timestamps_lie_between_readings_of_their_clocks),
	CASE(a_send_with_immediate_data_says_so_in_its_completion),
	CASE(reading_a_field_that_was_not_asked_for_crashes),
};

int main(int argc, char **argv)
{
	return run_cases(cases, COUNT(cases), argc, argv);
}
