// A completion queue, plain or extended, read as `struct ibv_wc` either way.
#pragma once
#include <stdbool.h>

#include "device.h"

struct queue {
	struct ibv_cq *cq;
	struct ibv_cq_ex *extended;
};

struct queue queue_create(struct device *device, int capacity, bool extended, struct ibv_comp_channel *channel);
bool queue_poll(struct queue *queue, struct ibv_wc *completion);

// Waits for the next completion, which must be this request's and have this status.
struct ibv_wc queue_expect(struct queue *queue, uint64_t wr_id, enum ibv_wc_status status);
void queue_check_empty(struct queue *queue);
