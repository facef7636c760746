// Preloaded into Debian 12's rping, which otherwise may close its channel under its own event thread.

void rdma_destroy_event_channel(void *channel)
{
	(void)channel;
}
