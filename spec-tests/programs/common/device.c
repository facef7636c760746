#include "device.h"

#include "check.h"

struct device device_open(void)
{
	struct device device;
	struct ibv_device **list = ibv_get_device_list(NULL);
	CHECK(list && list[0]);
	CHECK(device.context = ibv_open_device(list[0]));
	ibv_free_device_list(list);
	CHECK(device.pd = ibv_alloc_pd(device.context));
	CHECK_EQ(ibv_query_gid(device.context, PORT, GID_INDEX, &device.gid), 0);
	return device;
}

void device_close(struct device *device)
{
	CHECK_EQ(ibv_dealloc_pd(device->pd), 0);
	CHECK_EQ(ibv_close_device(device->context), 0);
}

struct ibv_async_event device_next_event(struct device *device)
{
	struct ibv_async_event event;
	CHECK(readable_within(device->context->async_fd, TIMEOUT_SECONDS * 1000));
	CHECK_EQ(ibv_get_async_event(device->context, &event), 0);
	ibv_ack_async_event(&event);
	return event;
}

void device_check_no_event(struct device *device)
{
	if (readable_within(device->context->async_fd, 20))
		FAIL("unexpected event: %s", ibv_event_type_str(device_next_event(device).event_type));
}
