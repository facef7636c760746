#include "area.h"

#include <stdlib.h>
#include <string.h>

#include "check.h"

#define GUARD 64

uint64_t mix(uint64_t seed)
{
	for (int round = 0; round < 2; round++) {
		seed = (seed + 1) * 0x9e3779b97f4a7c15;
		seed ^= seed >> 29;
	}
	return seed;
}

uint8_t *pattern(uint64_t seed, size_t length)
{
	size_t count = length / 8 + 1;
	uint64_t *words = malloc(count * 8), start = mix(seed);
	CHECK(words);
	for (size_t i = 0; i < count; i++)
		words[i] = mix(start + i);
	return (uint8_t *)words;
}

// One piece in four is a single byte. The others take up to twice their share.
static uint32_t piece_length(uint32_t bytes_left, int pieces_left, uint64_t choice)
{
	if (pieces_left == 1)
		return bytes_left;
	uint32_t spare = bytes_left - pieces_left;
	return 1 + (choice % 4 ? (choice >> 8) % (2 * (uint64_t)spare / pieces_left + 1) : 0);
}

struct area area_create(struct ibv_pd *pd, uint32_t length, int piece_count, uint64_t seed)
{
	struct area area = {.length = length, .piece_count = length < (uint32_t)piece_count ? (int)length : piece_count};
	area.size = length + (area.piece_count + 1) * (GUARD + 8);
	area.bytes = pattern(~seed, area.size);
	area.model = pattern(~seed, area.size);
	CHECK(area.mr = ibv_reg_mr(pd, area.bytes, area.size, FULL_ACCESS));

	bool aligned = length == 8 && piece_count == 1;
	size_t offset = 0;
	for (int i = 0; i < area.piece_count; i++) {
		uint64_t choice = mix(mix(seed) + i);
		uint32_t taken = piece_length(length, area.piece_count - i, choice);
		offset += GUARD + (aligned ? 0 : choice >> 61);
		area.pieces[i] = (struct ibv_sge){(uintptr_t)area.bytes + offset, taken, area.mr->lkey};
		offset += taken;
		length -= taken;
	}
	return area;
}

void area_destroy(struct area *area)
{
	CHECK_EQ(ibv_dereg_mr(area->mr), 0);
	free(area->bytes);
	free(area->model);
}

static size_t offset_of(const struct area *area, int piece)
{
	return area->pieces[piece].addr - (uintptr_t)area->bytes;
}

void area_fill(struct area *area, uint64_t seed)
{
	area_expect_pattern(area, 0, seed, area->length);
	for (int i = 0; i < area->piece_count; i++)
		memcpy(area->bytes + offset_of(area, i), area->model + offset_of(area, i), area->pieces[i].length);
}

void area_gather(const struct area *area, void *bytes, uint32_t length)
{
	CHECK(length <= area->length);
	for (uint32_t i = 0, done = 0; done < length; i++) {
		uint32_t taken = area->pieces[i].length < length - done ? area->pieces[i].length : length - done;
		memcpy((uint8_t *)bytes + done, area->bytes + offset_of(area, i), taken);
		done += taken;
	}
}

void area_expect(struct area *area, uint32_t offset, const void *bytes, uint32_t length)
{
	CHECK(offset + length <= area->length);
	for (uint32_t i = 0, done = 0; done < length; i++) {
		if (offset >= area->pieces[i].length) {
			offset -= area->pieces[i].length;
			continue;
		}
		uint32_t room = area->pieces[i].length - offset, taken = room < length - done ? room : length - done;
		memcpy(area->model + offset_of(area, i) + offset, (const uint8_t *)bytes + done, taken);
		done += taken;
		offset = 0;
	}
}

void area_expect_pattern(struct area *area, uint32_t offset, uint64_t seed, uint32_t length)
{
	uint8_t *bytes = pattern(seed, length);
	area_expect(area, offset, bytes, length);
	free(bytes);
}

void area_check(const struct area *area)
{
	if (!memcmp(area->bytes, area->model, area->size))
		return;
	size_t at = 0, before = 0;
	while (at < area->size - 1 && area->bytes[at] == area->model[at])
		at++;
	for (int i = 0; i < area->piece_count && at >= offset_of(area, i); i++) {
		if (at < offset_of(area, i) + area->pieces[i].length)
			FAIL("byte %zu of %u (in piece %d of %d) is %#x, expected %#x", before + at - offset_of(area, i),
			     area->length, i, area->piece_count, area->bytes[at], area->model[at]);
		before += area->pieces[i].length;
	}
	FAIL("a guard after %zu of %u payload bytes was overwritten", before, area->length);
}
