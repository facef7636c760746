// The library's own answers in rdma-core 65, which are the same for every provider.
//
//   buffers [--list | CASE...]
#include <string.h>
#include <unistd.h>

#include "../common/check.h"
#include "../common/post.h"

enum { SIZE = 10000, IOVA = 1 << 20 };

// WRITEs a word to `remote`, and checks that it lands at `address`.
static void check_reaches(struct device *device, struct remote remote, const uint8_t *address)
{
	struct pair pair = pair_create(device, (struct options){.type = IBV_QPT_RC});
	struct area source = area_create(device->pd, 8, 1, remote.rkey);
	struct ibv_send_wr request = request_for(&pair.requester, 1, IBV_WR_RDMA_WRITE, &source, remote);
	area_fill(&source, remote.address);
	post_send(&pair.requester, &request);
	queue_expect(&pair.requester.sends, 1, IBV_WC_SUCCESS);
	CHECK(!memcmp(address, (void *)source.pieces[0].addr, 8));
}

static void a_buffer_can_be_registered_in_part(void)
{
	struct device device = device_open();
	struct ibv_buf *buffer;
	uint8_t *start = ibv_alloc_buf(device.pd, SIZE, &buffer);
	CHECK(start && (uintptr_t)start % getpagesize() == 0);
	CHECK(ibv_export_buf_dmabuf_fd(buffer) == -1 && errno == ENODATA);

	struct ibv_mr *mr = ibv_reg_buf_mr(device.pd, buffer, start + 8, SIZE - 8, FULL_ACCESS);
	CHECK(mr && mr->addr == start + 8 && mr->length == SIZE - 8 && mr->pd == device.pd);
	check_reaches(&device, (struct remote){(uintptr_t)mr->addr, mr->rkey}, mr->addr);
	CHECK_EQ(ibv_dereg_mr(mr), 0);

	CHECK_REFUSED(ibv_reg_buf_mr(device.pd, buffer, start + 8, SIZE - 7, FULL_ACCESS), EINVAL);
	CHECK_REFUSED(ibv_reg_buf_mr(device.pd, buffer, start - 1, 8, FULL_ACCESS), EINVAL);
	CHECK_REFUSED(ibv_reg_buf_mr(ibv_alloc_pd(device.context), buffer, start, 8, FULL_ACCESS), EINVAL);
	ibv_free_buf(buffer);
	CHECK_REFUSED(ibv_alloc_buf(device.pd, SIZE_MAX / 2, &buffer), ENOMEM);
}

static void the_extended_call_registers_by_address(void)
{
	const int address = IBV_REG_MR_MASK_ADDR, file = IBV_REG_MR_MASK_FD | IBV_REG_MR_MASK_FD_OFFSET;
	struct device device = device_open();
	struct ibv_mr_init_attr attributes = {.length = SIZE, .access = FULL_ACCESS, .iova = IOVA, .fd = -1};
	CHECK(attributes.addr = ibv_alloc_buf(device.pd, SIZE, &attributes.buf));

	const int good[] = {address, address | IBV_REG_MR_MASK_IOVA, address | IBV_REG_MR_MASK_BUF};
	for (size_t i = 0; i < COUNT(good); i++) {
		attributes.comp_mask = good[i];
		struct ibv_mr *mr = ibv_reg_mr_ex(device.pd, &attributes);
		CHECK(mr && mr->addr == attributes.addr);
		uint64_t first = good[i] & IBV_REG_MR_MASK_IOVA ? IOVA : (uintptr_t)mr->addr;
		check_reaches(&device, (struct remote){first, mr->rkey}, mr->addr);
	}
	const struct {
		int mask, error;
	} bad[] = {
		{0, EINVAL},
		{IBV_REG_MR_MASK_BUF, EINVAL},
		{address | file, EINVAL},
		{file, EINVAL},
		{file | IBV_REG_MR_MASK_IOVA, EOPNOTSUPP},
		{address | IBV_REG_MR_MASK_DMAH, EOPNOTSUPP},
	};
	for (size_t i = 0; i < COUNT(bad); i++) {
		doing("comp_mask %#x", bad[i].mask);
		attributes.comp_mask = bad[i].mask;
		CHECK_REFUSED(ibv_reg_mr_ex(device.pd, &attributes), bad[i].error);
	}
}

static void a_domain_for_a_confidential_guest_gives_ordinary_buffers(void)
{
	struct device device = device_open();
	struct ibv_parent_domain_init_attr attributes = {
		.pd = device.pd, .comp_mask = IBV_PARENT_DOMAIN_INIT_ATTR_ALLOW_CC_UNPROTECTED_ALLOC};
	struct ibv_pd *parent = ibv_alloc_parent_domain(device.context, &attributes);
	struct ibv_buf *buffer;
	CHECK(parent);
	uint8_t *start = ibv_alloc_buf(parent, SIZE, &buffer);
	struct ibv_mr *mr = ibv_reg_buf_mr(parent, buffer, start, SIZE, FULL_ACCESS);
	CHECK(mr);
	check_reaches(&device, (struct remote){(uintptr_t)start, mr->rkey}, start);
}

static void any_struct_has_its_name(void)
{
	struct ibv_device own = {.name = "mine"};
	CHECK(ibv_get_device_name(&own) == own.name);
}

#define CASE(name) {#name, name}

static const struct test_case cases[] = {
	CASE(a_buffer_can_be_registered_in_part),
	CASE(the_extended_call_registers_by_address),
	CASE(a_domain_for_a_confidential_guest_gives_ordinary_buffers),
	CASE(any_struct_has_its_name),
};

int main(int argc, char **argv)
{
	return run_cases(cases, COUNT(cases), argc, argv);
}
