#pragma once
#include <sys/mman.h>
#include <unistd.h>

#include "../common/check.h"
#include "../common/post.h"

#define PAGE ((size_t)getpagesize())

// Anonymous, writable pages. `kind` is MAP_PRIVATE or MAP_SHARED.
uint8_t *map_pages(size_t count, int kind);

#define CASES(each) \
	each(every_call_reads_the_limit) \
	each(regions_add_up_in_pages) \
	each(a_limit_of_zero_forbids_registering) \
	each(the_limit_is_checked_before_the_pages) \
	each(a_child_counts_from_zero) \
	each(only_a_soft_limit_can_be_raised_again) \
	each(what_pins_nothing_is_free) \
	each(reregistering_charges_only_new_pages) \
	each(bad_pages_are_refused) \
	each(read_only_pages_can_be_read) \
	each(an_empty_region_is_refused) \
	each(a_region_pinned_for_reading_stays_so) \
	each(a_peer_does_not_reach_a_childs_copy) \
	each(a_childs_own_work_does_not_reach_its_copy) \
	each(shared_pages_are_the_region_in_a_child) \
	each(a_child_can_register_its_copy) \
	each(a_child_shares_device_memory) \
	each(a_child_deregisters_its_parents_region) \
	each(a_child_destroys_its_parents_qp)

#define DECLARE(name) void name(void);
CASES(DECLARE)
