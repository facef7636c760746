// A series of verbs: its objects, and how often each step is drawn.
#include "verbs.h"

#include <stdio.h>
#include <sys/mman.h>

uint8_t *memory;
struct ibv_context *context;
union ibv_gid own_gid;
struct ibv_pd *pds[2];
struct ibv_comp_channel *channels[2];
struct cq cqs[3];
struct region regions[5];
struct window windows[3];
struct ibv_ah *ahs[3];
struct srq srqs[2];
struct qp qps[6];

size_t next_buffer(enum area area)
{
	static unsigned taken[AREAS];
	return (area * BUFFERS + taken[area]++ % BUFFERS) * BUFFER;
}

// Every element starts with the pointer to its object.
static const void *object_at(const void *array, size_t index, size_t size)
{
	return *(void *const *)((const char *)array + index * size);
}

void *random_slot(void *array, size_t count, size_t size, bool live)
{
	for (size_t first = below(count), i = first; i < first + count; i++)
		if ((object_at(array, i % count, size) != NULL) == live)
			return (char *)array + i % count * size;
	return NULL;
}

int slot_index(const void *array, size_t count, size_t size, const void *object)
{
	for (size_t i = 0; object && i < count; i++)
		if (object_at(array, i, size) == object)
			return i;
	return -1;
}

bool done(int error)
{
	say(" -> %s", outcome(error));
	return !error;
}

bool made(const void *object)
{
	CHECK(object || errno);
	return done(object ? 0 : errno);
}

static void begin(void)
{
	struct ibv_device **list = ibv_get_device_list(NULL);
	CHECK(list && list[0]);
	CHECK(context = ibv_open_device(list[0]));
	ibv_free_device_list(list);
	CHECK_EQ(ibv_query_gid(context, 1, GID, &own_gid), 0);

	memory = mmap(NULL, MEMORY, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);
	CHECK(memory != MAP_FAILED);
	// The source and the target start with words that all differ.
	for (uint64_t i = 0; i < RESULT * BUFFERS * BUFFER / 8; i++)
		((uint64_t *)memory)[i] = (i + 1) * 0x9e3779b97f4a7c15;
	begin_observing();
}

static void step(void)
{
	static const struct weighted_step steps[] = {
		{2, step_query_device},	  {4, step_query_port},	     {3, step_lacking_verb},
		{5, step_alloc_pd},	  {4, step_dealloc_pd},	     {8, step_create_ah},
		{4, step_destroy_ah},	  {6, step_reply_path},	     {10, step_reg_mr},
		{5, step_dereg_mr},	  {2, step_rereg_mr},	     {5, step_odd_region},
		{2, step_memlock},	  {4, step_alloc_mw},	     {3, step_dealloc_mw},
		{20, step_bind},	  {8, step_invalidate},	     {3, step_create_channel},
		{3, step_destroy_channel}, {7, step_create_cq},	     {5, step_destroy_cq},
		{5, step_resize_cq},	  {16, step_arm},	     {5, step_create_srq},
		{4, step_destroy_srq},	  {8, step_modify_srq},	     {8, step_create_qp},
		{8, step_destroy_qp},	  {16, step_connect},	     {14, step_advance},
		{22, step_change_qp},	  {12, step_query_qp},	     {5, step_multicast},
		{20, step_receive},	  {160, step_send},	     {6, step_fill_queue},
		{2, step_early_send},	  {1, step_unanswered},	     {1, step_not_ready},
		{1, step_overrun},	  {6, drain_all},	     {3, step_unchecked_change},
	};
	run_one_of(steps, COUNT(steps));
}

#define DESTROY_EACH(array, member, destroy)          \
	for (size_t i = 0; i < COUNT(array); i++)     \
		if (array[i] member)                  \
			put(" %s", outcome(destroy(array[i] member)));

static void end(void)
{
	drain_all();
	// This may end the process, so it comes last.
	if (chance(3))
		step_unrequested_field();
	put("destroy all ->");
	DESTROY_EACH(windows, .it, ibv_dealloc_mw)
	DESTROY_EACH(qps, .it, ibv_destroy_qp)
	DESTROY_EACH(srqs, .it, ibv_destroy_srq)
	DESTROY_EACH(ahs, , ibv_destroy_ah)
	DESTROY_EACH(regions, .it, ibv_dereg_mr)
	DESTROY_EACH(cqs, .it, ibv_destroy_cq)
	DESTROY_EACH(channels, , ibv_destroy_comp_channel)
	DESTROY_EACH(pds, , ibv_dealloc_pd)
	say(" close=%d", ibv_close_device(context));
}

const struct kind verbs_series = {"verbs", 50, begin, step, end};
