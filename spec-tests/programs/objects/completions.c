// The fields of completions, as a C program reads them.
#include <signal.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "../common/check.h"
#include "../common/post.h"
#include "completions.h"

void a_send_with_immediate_data_says_so_in_its_completion(void)
{
	struct device device = device_open();
	struct pair pair = pair_create(&device, (struct options){.type = IBV_QPT_RC});
	for (int has_immediate = 0; has_immediate < 2; has_immediate++) {
		enum ibv_wr_opcode opcode = has_immediate ? IBV_WR_SEND_WITH_IMM : IBV_WR_SEND;
		post_receive(&pair.responder, 1, &(struct area){0});
		post_send(&pair.requester, &(struct ibv_send_wr){.opcode = opcode, .send_flags = IBV_SEND_SIGNALED});
		CHECK_EQ(queue_expect(&pair.requester.sends, 0, IBV_WC_SUCCESS).wc_flags, has_immediate * IBV_WC_WITH_IMM);
	}
}

// Returns the wait status of a process that reads byte_len from a CQ with these fields.
static int read_length(uint64_t fields)
{
	pid_t child = fork();
	CHECK(child >= 0);
	if (!child) {
		CHECK_EQ(setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0}), 0);
		struct device device = device_open();
		struct ibv_cq_ex *cq = ibv_create_cq_ex(device.context, &(struct ibv_cq_init_attr_ex){.cqe = 1, .wc_flags = fields});
		struct ibv_qp_init_attr init = {.qp_type = IBV_QPT_RC, .send_cq = ibv_cq_ex_to_cq(cq), .recv_cq = ibv_cq_ex_to_cq(cq), .cap.max_recv_wr = 1};
		struct ibv_qp *qp = ibv_create_qp(device.pd, &init);
		struct ibv_recv_wr *bad;
		CHECK_EQ(ibv_modify_qp(qp, &(struct ibv_qp_attr){.qp_state = IBV_QPS_INIT, .port_num = PORT}, INIT_MASK), 0);
		CHECK_EQ(ibv_post_recv(qp, &(struct ibv_recv_wr){0}, &bad), 0);
		CHECK_EQ(ibv_modify_qp(qp, &(struct ibv_qp_attr){.qp_state = IBV_QPS_ERR}, IBV_QP_STATE), 0);
		for (double start = now(); ibv_start_poll(cq, &(struct ibv_poll_cq_attr){0});)
			CHECK(now() - start < TIMEOUT_SECONDS);
		ibv_wc_read_byte_len(cq);
		_exit(0);
	}
	int status;
	CHECK_EQ(waitpid(child, &status, 0), child);
	return status;
}

void reading_a_field_that_was_not_asked_for_crashes(void)
{
	CHECK_EQ(read_length(IBV_WC_EX_WITH_BYTE_LEN), 0);
	CHECK_EQ(WTERMSIG(read_length(IBV_WC_EX_WITH_QP_NUM)), SIGSEGV);
}
