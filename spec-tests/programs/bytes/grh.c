#include "grh.h"

#include <netinet/in.h>
#include <string.h>

#include "../common/check.h"
#include "../common/device.h"

enum { IPV4 = 20, UDP = 8, BTH = 12, DETH = 8, IMMEDIATE = 4, ICRC = 4 };

static unsigned word_at(const uint8_t *bytes)
{
	return bytes[0] << 8 | bytes[1];
}

static void check_ipv4(const uint8_t *header, const union ibv_gid *from, const union ibv_gid *to, uint32_t udp_length)
{
	CHECK_EQ(header[0], 0x45);
	CHECK_EQ(word_at(header + 2), IPV4 + udp_length);
	CHECK_EQ(header[9], IPPROTO_UDP);
	CHECK(!memcmp(header + 12, from->raw + 12, 4));
	CHECK(!memcmp(header + 16, to->raw + 12, 4));
	unsigned sum = 0;
	for (int i = 0; i < IPV4; i += 2)
		sum += word_at(header + i);
	// rxe fills in no checksum when it loops a packet back.
	if (!ON_SOFT_ROCE)
		CHECK_EQ(sum % 0xffff, 0);
}

static void check_ipv6(const uint8_t *header, const union ibv_gid *from, const union ibv_gid *to, uint32_t udp_length)
{
	CHECK_EQ(header[0] >> 4, 6);
	CHECK_EQ(word_at(header + 4), udp_length);
	CHECK_EQ(header[6], IPPROTO_UDP);
	CHECK(!memcmp(header + 8, from->raw, 16));
	CHECK(!memcmp(header + 24, to->raw, 16));
}

void grh_check(const uint8_t *grh, const union ibv_gid *from, const union ibv_gid *to, uint32_t payload, bool immediate)
{
	static const uint8_t ipv4_mapped[12] = {[10] = 0xff, [11] = 0xff};
	uint32_t udp_length = UDP + BTH + DETH + (immediate ? IMMEDIATE : 0) + (payload + 3) / 4 * 4 + ICRC;
	// RoCEv2 puts an IPv4 header in the last 20 bytes, and leaves the first 20 undefined.
	if (!memcmp(to->raw, ipv4_mapped, sizeof ipv4_mapped))
		check_ipv4(grh + GRH_LENGTH - IPV4, from, to, udp_length);
	else
		check_ipv6(grh, from, to, udp_length);
}
