// The 40 bytes that start every UD receive.
#pragma once
#include <infiniband/verbs.h>
#include <stdbool.h>

#define GRH_LENGTH 40

// Checks that `grh` holds the IP header of a datagram with `payload` bytes of data.
void grh_check(const uint8_t *grh, const union ibv_gid *from, const union ibv_gid *to, uint32_t payload, bool immediate);
