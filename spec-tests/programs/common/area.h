// Registered memory with a model of what each of its bytes should hold.
//
// The payload lies in uneven pieces, with guard bytes before, between and after them.
// The guards are registered too, so a stray write lands on them and fails the comparison.
#pragma once
#include "device.h"

struct area {
	uint8_t *bytes, *model;
	size_t size;
	struct ibv_mr *mr;
	struct ibv_sge pieces[MAX_SGE];
	int piece_count;
	uint32_t length; // of all the pieces
};

// A well-mixed function of `seed`, so that two processes can make the same choices.
uint64_t mix(uint64_t seed);
// Returns `length` bytes that depend only on `seed`. The caller frees them.
uint8_t *pattern(uint64_t seed, size_t length);

// Uses fewer pieces when there are too few bytes. A lone piece of eight bytes is aligned, for atomics.
struct area area_create(struct ibv_pd *pd, uint32_t length, int piece_count, uint64_t seed);
void area_destroy(struct area *area);

// Stores the pattern of `seed` in the pieces.
void area_fill(struct area *area, uint64_t seed);
// Reads the first `length` bytes of the pieces.
void area_gather(const struct area *area, void *bytes, uint32_t length);

// These record what the device should have written, from `offset` bytes into the pieces.
void area_expect(struct area *area, uint32_t offset, const void *bytes, uint32_t length);
void area_expect_pattern(struct area *area, uint32_t offset, uint64_t seed, uint32_t length);

// Compares every byte with the model, guards included.
void area_check(const struct area *area);
