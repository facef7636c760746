// For each of PortInfo's 512 bits, prints the field that libibmad finds it in and its value there.
#include <infiniband/mad.h>
#include <stdio.h>

int main(void)
{
	static const int runs[][2] = {
		{IB_PORT_FIRST_F, IB_PORT_LAST_F},
		{IB_PORT_CAPMASK2_F, IB_PORT_LINK_SPEED_EXT_LAST_F},
		{IB_PORT_LINK_SPEED_EXT_ACTIVE_2_F, IB_PORT_LINK_SPEED_EXT_2_LAST_F},
	};
	for (int bit = 0; bit < 512; bit++) {
		uint8_t info[64] = {0};
		info[bit / 8] = 0x80 >> bit % 8;
		for (int run = 0; run < 3; run++) {
			for (int field = runs[run][0]; field < runs[run][1]; field++) {
				uint64_t value = field < IB_PORT_LID_F ? mad_get_field64(info, 0, field) : mad_get_field(info, 0, field);
				if (value)
					printf("%s %lu", mad_field_name(field), value);
			}
		}
		putchar('\n');
	}
}
