// Processes that send a MAD and leave without waiting. The port counts each, for its M_Key is wrong.
#include <fcntl.h>
#include <infiniband/mad.h>
#include <rdma/ib_user_mad.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "cases.h"

#define SENDERS 30

enum farewell { EXITS, UNREGISTERS, CLOSES_WITH_A_RESPONSE_UNREAD, EXITS_AT_ONCE, EXECS, LEAVES_MANY_UNREAD, FAREWELLS };

static _Noreturn void send_and_leave(enum farewell farewell)
{
	struct ib_user_mad_reg_req agent = {0};
	int file = open("/dev/infiniband/umad0", O_RDWR);
	CHECK_EQ(ioctl(file, IB_USER_MAD_REGISTER_AGENT, &agent), 0);
	// A Get of NodeInfo, by a directed route with no hops.
	struct {
		struct ib_user_mad_hdr_old header;
		uint8_t body[IB_MAD_SIZE];
	} message = {{.id = agent.id, .lid = 0xffff}, {1, 0x81, 1, 1, [17] = 0x11, [32] = 0xff, 0xff, 0xff, 0xff}};
	__auto_type answered = message;
	answered.header.timeout_ms = 1000;
	mad_set_field64(answered.body, 0, IB_MAD_MKEY_F, 7);
	for (int left = farewell == LEAVES_MANY_UNREAD ? 400 : farewell == CLOSES_WITH_A_RESPONSE_UNREAD; left; left--) {
		write_all(file, &answered, sizeof answered);
		CHECK(readable_within(file, TIMEOUT_SECONDS * 1000));
	}
	write_all(file, &message, sizeof message);
	if (farewell == UNREGISTERS)
		CHECK_EQ(ioctl(file, IB_USER_MAD_UNREGISTER_AGENT, &agent.id), 0);
	if (farewell == CLOSES_WITH_A_RESPONSE_UNREAD)
		CHECK_EQ(close(file), 0);
	if (farewell == EXECS)
		execlp("true", "true", NULL);
	(farewell == EXITS_AT_ONCE ? _exit : exit)(0);
	abort();
}

void a_mad_is_sent_though_its_sender_leaves_at_once(void)
{
	RUN("ibportstate -D 0 1 mkey 7 mkeyprot 2 >/dev/null");
	for (int sender = 0; sender < SENDERS; sender++) {
		int status;
		pid_t child = fork();
		if (!child)
			send_and_leave(sender % FAREWELLS);
		CHECK(waitpid(child, &status, 0) == child && status == 0);
	}
	uint8_t info[IB_SMP_DATA_SIZE] = {0};
	struct ibmad_port *agent = mad_rpc_open_port("emu0", PORT, (int[]){IB_SMI_DIRECT_CLASS}, 1);
	CHECK(agent);
	smp_mkey_set(agent, 7);
	CHECK(smp_query_via(info, &(ib_portid_t){0}, IB_ATTR_PORT_INFO, 0, 0, agent));
	CHECK_EQ(mad_get_field(info, 0, IB_PORT_MKEY_VIOL_F), SENDERS);
	mad_rpc_close_port(agent);
}
