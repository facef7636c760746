// ibv_query_port, ibv_query_port_speed, sysfs and PortInfo, side by side.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <infiniband/mad.h>
#include <stdio.h>
#include <string.h>

#include "cases.h"

#define EXTENDED (1u << 31)
#define FIELD(name) mad_get_field(info, 0, IB_PORT_##name##_F)
#define SET(name, value) mad_set_field(info, 0, IB_PORT_##name##_F, value)

static const struct {
	const char *name;
	unsigned code, hundreds_of_mbps, legacy, extended;
} speeds[] = {
	{"SDR", 1, 25, 1, 0},	 {"DDR", 2, 50, 2, 0},	{"QDR", 4, 100, 4, 0}, {"FDR10", 8, 100, 4, 0},
	{"FDR", 16, 140, 4, 1}, {"EDR", 32, 250, 4, 2}, {"HDR", 64, 500, 4, 4}, {"NDR", 128, 1000, 4, 8},
};
static const unsigned lanes[] = {[1] = 1, [2] = 4, [4] = 8, [8] = 12, [16] = 2};

static struct ibmad_port *agent;
static ib_portid_t self; // a directed route with no hops

static void open_agent(void)
{
	int classes[] = {IB_SMI_DIRECT_CLASS};
	CHECK(agent = mad_rpc_open_port("emu0", PORT, classes, COUNT(classes)));
}

static void get(uint8_t *info, unsigned modifier)
{
	memset(info, 0, IB_SMP_DATA_SIZE);
	CHECK(smp_query_via(info, &self, IB_ATTR_PORT_INFO, modifier, 0, agent));
}

static void check_file(const char *name, const char *expected)
{
	char path[99], text[99] = "";
	snprintf(path, sizeof path, "/sys/class/infiniband/emu0/ports/1/%s", name);
	FILE *file = fopen(path, "r");
	CHECK(file && fgets(text, sizeof text, file) && fclose(file) == 0);
	if (strncmp(text, expected, strlen(expected)))
		FAIL("%s holds %s and not %s", name, text, expected);
}

#define CHECK_FILE(name, ...) (snprintf(text, sizeof text, __VA_ARGS__), check_file(name, text))

// Returns the port's state.
static unsigned compare(struct ibv_context *context)
{
	int (*query_speed)(struct ibv_context *, uint32_t, uint64_t *) = dlvsym(RTLD_DEFAULT, "ibv_query_port_speed", "IBVERBS_1.16");
	uint8_t info[IB_SMP_DATA_SIZE];
	struct ibv_port_attr port;
	uint64_t effective;
	char text[99];
	get(info, EXTENDED);
	CHECK_EQ(ibv_query_port(context, PORT, &port), 0);
	CHECK_EQ(query_speed(context, PORT, &effective), 0);
	size_t speed = __builtin_ctz(port.active_speed);
	unsigned rate = speeds[speed].hundreds_of_mbps * lanes[port.active_width];

	CHECK_EQ(effective, port.state == IBV_PORT_DOWN ? 0 : rate);
	CHECK(FIELD(STATE) == port.state && FIELD(PHYS_STATE) == port.phys_state);
	CHECK(FIELD(LID) == port.lid && FIELD(LMC) == port.lmc);
	CHECK(FIELD(SMLID) == port.sm_lid && FIELD(SMSL) == port.sm_sl);
	CHECK(FIELD(NEIGHBOR_MTU) == port.active_mtu && FIELD(MTU_CAP) == port.max_mtu);
	CHECK(FIELD(LINK_WIDTH_ACTIVE) == port.active_width && FIELD(SUBN_TIMEOUT) == port.subnet_timeout);
	CHECK(FIELD(LINK_SPEED_ACTIVE) == speeds[speed].legacy && FIELD(LINK_SPEED_EXT_ACTIVE) == speeds[speed].extended);
	CHECK(FIELD(CAPMASK) == (port.port_cap_flags & ~IBV_PORT_IP_BASED_GIDS) && FIELD(CAPMASK2) == port.port_cap_flags2);
	CHECK_FILE("state", "%u: ", port.state);
	CHECK_FILE("phys_state", "%u: ", port.phys_state);
	CHECK_FILE("lid", "0x%x\n", port.lid);
	CHECK_FILE("sm_lid", "0x%x\n", port.sm_lid);
	CHECK_FILE("sm_sl", "%u\n", port.sm_sl);
	CHECK_FILE("lid_mask_count", "%u\n", port.lmc);
	CHECK_FILE("cap_mask", "0x%08x\n", FIELD(CAPMASK));
	CHECK_FILE("rate", "%g Gb/sec (%uX %s)\n", rate / 10.0, lanes[port.active_width], speeds[speed].name);
	return port.state;
}

// Some of the values are invalid, and the others must take effect all the same.
static void set_at_random(uint64_t seed)
{
	static const unsigned states[][2] = {{0, 0}, {0, 0}, {1, 0}, {3, 0}, {4, 0}, {0, 1}, {0, 2}, {0, 2}, {0, 3}, {4, 2}};
	uint8_t info[IB_SMP_DATA_SIZE];
	const unsigned *state = states[mix(seed++) % COUNT(states)];
	get(info, EXTENDED);
	SET(STATE, state[0]);
	SET(PHYS_STATE, state[1]);
	SET(LID, mix(seed++) % 0x10000);
	SET(LMC, mix(seed++) % 8);
	SET(SMLID, mix(seed++) % 0x10000);
	SET(SMSL, mix(seed++) % 16);
	SET(NEIGHBOR_MTU, mix(seed++) % 7);
	SET(SUBN_TIMEOUT, mix(seed++) % 32);
	SET(LINK_WIDTH_ENABLED, mix(seed++) % 20);
	SET(LINK_SPEED_ENABLED, mix(seed++) % 16);
	SET(LINK_SPEED_EXT_ENABLED, mix(seed++) % 32);
	smp_set_via(info, &self, IB_ATTR_PORT_INFO, EXTENDED, 0, agent);
}

void all_views_agree(void)
{
	static const char *const widths[] = {"1x", "2x", "4x", "8x", "12x"};
	struct device device = device_open();
	unsigned states_seen = 0;
	open_agent();
	for (uint64_t step = 0; step < 600; step++) {
		uint64_t choice = mix(step);
		char command[99];
		doing("step %lu", step);
		if (choice % 8) {
			set_at_random(choice);
		} else if (choice % 3) {
			snprintf(command, sizeof command, "rdma-emu port emu0 speed %s %s", widths[choice % COUNT(widths)],
				 speeds[mix(choice) % COUNT(speeds)].name);
			RUN(command);
		} else {
			RUN(choice % 5 ? "rdma-emu port emu0 up" : "rdma-emu port emu0 down");
		}
		states_seen |= 1 << compare(device.context);
	}
	// Its test runs it with no manager, so that a port rests in each state.
	CHECK_EQ(states_seen, 0x1e);
}

void extended_speeds_follow_the_modifier(void)
{
	uint8_t info[IB_SMP_DATA_SIZE];
	open_agent();
	get(info, EXTENDED | PORT);
	CHECK(FIELD(LINK_SPEED_EXT_ACTIVE) == 2 && FIELD(LINK_SPEED_EXT_SUPPORTED) == 3 && FIELD(LINK_SPEED_EXT_ENABLED) == 3);
	get(info, PORT);
	CHECK(!FIELD(LINK_SPEED_EXT_ACTIVE) && !FIELD(LINK_SPEED_EXT_SUPPORTED) && !FIELD(LINK_SPEED_EXT_ENABLED));
	CHECK(FIELD(LINK_SPEED_ACTIVE) == 4 && FIELD(CAPMASK) & IBV_PORT_EXTENDED_SPEEDS_SUP);

	for (unsigned bit = 0; bit < 2; bit++) {
		SET(LID, 1);
		SET(SMLID, 1);
		SET(STATE, 0);
		SET(PHYS_STATE, 2);
		SET(LINK_SPEED_EXT_ENABLED, 1);
		CHECK(smp_set_via(info, &self, IB_ATTR_PORT_INFO, bit * EXTENDED, 0, agent));
		get(info, EXTENDED);
		CHECK_EQ(FIELD(LINK_SPEED_EXT_ACTIVE), bit ? 1 : 2);
	}

	RUN("rdma-emu port emu0 speed qdr");
	get(info, EXTENDED);
	CHECK(!FIELD(LINK_SPEED_EXT_SUPPORTED) && !(FIELD(CAPMASK) & IBV_PORT_EXTENDED_SPEEDS_SUP));
	// There are no traps, and no tables of service levels or lanes.
	CHECK_EQ(FIELD(CAPMASK) & (IBV_PORT_NOTICE_SUP | IBV_PORT_TRAP_SUP | IBV_PORT_SL_MAP_SUP | IBV_PORT_LED_INFO_SUP), 0);
}
