// Becomes a daemon of the user with this number, and only then opens the device.
//
//   drop-privileges UID
#include <grp.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "../common/check.h"
#include "../common/post.h"

int main(int argc, char **argv)
{
	CHECK(argc == 2);
	int user = atoi(argv[1]);
	CHECK(!daemon(1, 1) && !setgroups(0, NULL) && !setgid(user) && !setuid(user));
	struct device device = device_open();
	struct pair pair = working_pair(&device);
	pair_destroy(&pair);
	FILE *state = fopen("/sys/class/infiniband/emu0/ports/1/state", "r");
	CHECK(state && fgetc(state) == '4');
	printf("the daemon works as %d\n", getuid());
	return 0;
}
