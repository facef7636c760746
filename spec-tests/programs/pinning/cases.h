#pragma once
#include <sys/mman.h>
#include <unistd.h>

#include "../common/check.h"
#include "../common/post.h"

#define PAGE ((size_t)getpagesize())

// Anonymous, writable pages. `kind` is MAP_PRIVATE or MAP_SHARED.
uint8_t *map_pages(size_t count, int kind);

enum { PEERS = 'x' };

// Moves a word over new QPs, between an address of the region and a new buffer that holds PEERS, in a new context.
// The region is the request's remote side, or else its local one. Returns whether that succeeded, and gives the
// buffer's first byte in `seen`.
bool transfer(struct device *device, enum ibv_wr_opcode opcode, bool is_remote, struct ibv_mr *region, void *address,
	      uint8_t *seen);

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
	each(a_child_destroys_its_parents_qp) \
	each(a_region_keeps_its_pages_through_any_number_of_holes) \
	each(a_call_that_fails_takes_no_page) \
	each(a_purge_ends_at_the_first_locked_page) \
	each(a_region_keeps_its_pages_when_a_hole_is_unmapped_with_them) \
	each(a_protected_page_is_reached_after_privileges_are_dropped) \
	each(a_protected_page_takes_every_operation) \
	each(lazily_freed_pages_stay_the_region) \
	each(a_trimmed_heap_is_not_the_region) \
	each(a_trimmed_thread_heap_is_not_the_region) \
	each(a_heap_trimmed_as_its_thread_ends_is_not_the_region) \
	each(a_block_that_malloc_trim_drops_is_not_the_region) \
	each(a_purged_block_is_not_the_region) \
	each(a_block_that_stays_in_the_heap_stays_the_region) \
	each(a_reallocated_block_takes_its_pages_along) \
	each(a_lowered_break_is_not_the_region) \
	each(a_live_region_is_never_stale) \
	each(random_changes_match_a_model)

#define DECLARE(name) void name(void);
CASES(DECLARE)
