// The first device, with a protection domain.
#pragma once
#include <infiniband/verbs.h>

#define PORT 1
#define MAX_SGE 32

// Define these when compiling to try the programs on another device.
#ifndef GID_INDEX
#define GID_INDEX 0
#endif
#ifndef MAX_INLINE
#define MAX_INLINE 1024
#endif
// Leaves out the single checks that Soft-RoCE's own faults would fail, so that the rest of a case can run there.
#ifndef ON_SOFT_ROCE
#define ON_SOFT_ROCE 0
#endif

#define FULL_ACCESS \
	(IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC)

struct device {
	struct ibv_context *context;
	struct ibv_pd *pd;
	union ibv_gid gid;
};

struct device device_open(void);
void device_close(struct device *device);

// Waits for the next asynchronous event, and acknowledges it.
struct ibv_async_event device_next_event(struct device *device);
void device_check_no_event(struct device *device);
