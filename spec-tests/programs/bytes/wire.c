// A short exchange with every opcode and every amount of padding, for a capture.
// tests/stock/wire.rs knows these lengths, and that the seed is 0.
#include "cases.h"
#include "workload.h"

void wire_sample(void)
{
	const uint32_t lengths[] = {61, 62, 63, 64, 3501};
	struct device device = device_open();
	for (size_t i = 0; i < COUNT(all_types); i++) {
		enum ibv_qp_type type = all_types[i];
		struct pair pair = pair_create(&device, (struct options){.type = type, .mtu = IBV_MTU_1024});
		for (int opcode = 0; opcode < opcode_count(type); opcode++) {
			// The plain SEND takes every length; the others take one packet and several.
			for (size_t length = 0; length < COUNT(lengths); length += opcode ? COUNT(lengths) - 1 : 1)
				transfer(&pair, (struct message){.opcode = all_opcodes[opcode], .length = lengths[length]});
		}
		pair_destroy(&pair);
	}
	device_close(&device);
}
