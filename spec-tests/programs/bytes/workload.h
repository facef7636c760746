// What each QP type can carry, and repeatable mixes of it.
#pragma once
#include "batch.h"

#define UD_MTU 4096

// RC, UC and UD, unless --rc-only has made them all RC.
extern enum ibv_qp_type all_types[3];

// The operations of `type` are the first `opcode_count(type)` of these.
extern const enum ibv_wr_opcode all_opcodes[7];
int opcode_count(enum ibv_qp_type type);

// Mixes operations, lengths, lists and flags. The same seed gives the same batch.
void batch_randomize(struct batch *batch, enum ibv_qp_type type, uint64_t seed);
void run_random_batches(struct pair *pair, int count, uint64_t seed);
