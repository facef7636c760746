// A library that finds the inline limit as it is loaded, by asking for less until a QP is made.
#include <infiniband/verbs.h>
#include <stdlib.h>
#include <unistd.h>

__attribute__((constructor)) static void probe(void)
{
	struct ibv_context *context = ibv_open_device(ibv_get_device_list(NULL)[0]);
	struct ibv_pd *pd = ibv_alloc_pd(context);
	struct ibv_cq *cq = ibv_create_cq(context, 1, NULL, NULL, 0);
	struct ibv_qp_init_attr init = {.send_cq = cq, .recv_cq = cq, .cap = {1, 1, 1, 1, 1 << 15}, .qp_type = IBV_QPT_RC};
	while (!ibv_create_qp(pd, &init))
		init.cap.max_inline_data /= 2;
}
