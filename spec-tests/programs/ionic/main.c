// A program for rdma-core 65, linked with -lionic.
//
//   ionic [--list | CASE...]
#include <infiniband/ionic_dv.h>
#include <stdio.h>

#include "../common/check.h"
#include "../common/post.h"

static long counter(int pipeline, const char *direction)
{
	char path[99];
	long value;
	snprintf(path, sizeof path, "/sys/class/infiniband/emu0/ports/1/hw_counters/udma%d_%s_packets", pipeline, direction);
	FILE *file = fopen(path, "r");
	CHECK(file && fscanf(file, "%ld", &value) == 1 && fclose(file) == 0);
	return value;
}

static void steers_qps(void)
{
	struct device device = device_open();
	CHECK(ionic_dv_ctx_get_udma_count(device.context) == 2 && ionic_dv_ctx_get_udma_mask(device.context) == 3);
	CHECK_EQ(ionic_dv_pd_get_udma_mask(device.pd), 3);
	for (int pipeline = 0; pipeline < 2; pipeline++) {
		CHECK_EQ(ionic_dv_pd_set_udma_mask(device.pd, 1 << pipeline), 0);
		struct pair pair = pair_create(&device, (struct options){.type = IBV_QPT_RC});
		post_send(&pair.requester, &(struct ibv_send_wr){.opcode = IBV_WR_RDMA_WRITE, .send_flags = IBV_SEND_SIGNALED});
		queue_expect(&pair.requester.sends, 0, IBV_WC_SUCCESS);
		pair_destroy(&pair);
		// The WRITE and its ACK.
		CHECK(counter(0, "tx") == 2 && counter(0, "rx") == 2);
		CHECK(counter(1, "tx") == 2 * pipeline && counter(1, "rx") == 2 * pipeline);
	}
	CHECK_EQ(ionic_dv_pd_set_udma_mask(device.pd, 4), EINVAL);
	CHECK_EQ(ionic_dv_pd_get_udma_mask(device.pd), 2);
	CHECK_EQ(ionic_dv_pd_set_sqcmb(device.pd, true, true, false), 0);
	CHECK_EQ(ionic_dv_pd_set_rqcmb(device.pd, true, true, true), EINVAL);
	device_close(&device);
}

static void parent_domains_bind_cqs(void)
{
	struct device device = device_open();
	struct ibv_td *thread = ibv_alloc_td(device.context, &(struct ibv_td_init_attr){0});
	CHECK_EQ(ionic_dv_pd_set_udma_mask(device.pd, 2), 0);
	struct ibv_pd *parent = ibv_alloc_parent_domain(device.context, &(struct ibv_parent_domain_init_attr){.pd = device.pd, .td = thread});
	CHECK(thread && parent && ionic_dv_pd_get_udma_mask(parent) == 2);
	struct ibv_cq_init_attr_ex bound = {.cqe = 1, .comp_mask = IBV_CQ_INIT_ATTR_MASK_PD, .parent_domain = parent};
	struct ibv_cq *cq = ibv_cq_ex_to_cq(ibv_create_cq_ex(device.context, &bound));
	CHECK(cq);

	struct ibv_qp_init_attr init = {.qp_type = IBV_QPT_RC, .send_cq = cq, .recv_cq = cq};
	CHECK_EQ(ionic_dv_pd_set_udma_mask(device.pd, 1), 0);
	CHECK_REFUSED(ibv_create_qp(device.pd, &init), EINVAL);
	struct ibv_qp *qp = ibv_create_qp(parent, &init);
	CHECK(qp && ibv_destroy_qp(qp) == 0);

	CHECK(ibv_dealloc_pd(parent) == EBUSY && ibv_dealloc_pd(device.pd) == EBUSY && ibv_dealloc_td(thread) == EBUSY);
	CHECK(ibv_destroy_cq(cq) == 0 && ibv_dealloc_pd(parent) == 0 && ibv_dealloc_td(thread) == 0);
	device_close(&device);
}

static void other_vendors_refuse(void)
{
	struct device device = device_open();
	CHECK(!ionic_dv_ctx_get_udma_count(device.context) && !ionic_dv_ctx_get_udma_mask(device.context));
	CHECK_EQ(ionic_dv_pd_get_udma_mask(device.pd), 0);
	CHECK_EQ(ionic_dv_pd_set_udma_mask(device.pd, 1), EPERM);
	CHECK_EQ(ionic_dv_pd_set_sqcmb(device.pd, true, false, false), EPERM);
	CHECK_EQ(ionic_dv_pd_set_rqcmb(device.pd, false, false, false), EPERM);
}

#define CASE(name) {#name, name}

static const struct test_case cases[] = {CASE(steers_qps), CASE(parent_domains_bind_cqs), CASE(other_vendors_refuse)};

int main(int argc, char **argv)
{
	return run_cases(cases, COUNT(cases), argc, argv);
}
