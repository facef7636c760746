// Runs a command as if the kernel lacked some socket options: setsockopt fails on them with ENOPROTOOPT.
// The option "unshare" fails that call with EPERM, as Docker's default filter does.
//
//   refuse-option OPTION... -- COMMAND...
//
// The seccomp filter needs no privilege, and passes to every descendant.
#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <netinet/udp.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "the filter reads the low half of each argument");

static const struct option {
	const char *name;
	int level, number;
} options[] = {
	{"SO_ATTACH_REUSEPORT_CBPF", SOL_SOCKET, SO_ATTACH_REUSEPORT_CBPF},
	{"UDP_SEGMENT", SOL_UDP, UDP_SEGMENT},
	{"UDP_GRO", SOL_UDP, UDP_GRO},
};

static _Noreturn void give_up(const char *problem, const char *subject)
{
	fprintf(stderr, "refuse-option: %s %s\n", problem, subject);
	exit(2);
}

static const struct option *find(const char *name)
{
	for (size_t i = 0; i < sizeof options / sizeof *options; i++)
		if (!strcmp(options[i].name, name))
			return &options[i];
	give_up("unknown option", name);
}

#define LOAD(field) BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, field))
#define UNLESS_EQUAL_SKIP(value, count) BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, value, 0, count)

static void install(struct sock_filter *steps, unsigned short count)
{
	struct sock_fprog filter = {count, steps};
	if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) || prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter))
		give_up("cannot install the filter:", strerror(errno));
}

static void refuse(const struct option *option)
{
	struct sock_filter steps[] = {
		LOAD(nr),
		UNLESS_EQUAL_SKIP(SYS_setsockopt, 5),
		LOAD(args[1]),
		UNLESS_EQUAL_SKIP(option->level, 3),
		LOAD(args[2]),
		UNLESS_EQUAL_SKIP(option->number, 1),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | ENOPROTOOPT),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
	};
	install(steps, sizeof steps / sizeof *steps);
	// A filter that missed would let a fallback test pass on the fast path. Without it this call gives EBADF.
	if (setsockopt(-1, option->level, option->number, NULL, 0) == 0 || errno != ENOPROTOOPT)
		give_up("the filter does not catch", option->name);
}

static void refuse_unshare(void)
{
	struct sock_filter steps[] = {
		LOAD(nr),
		UNLESS_EQUAL_SKIP(SYS_unshare, 1),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
	};
	install(steps, sizeof steps / sizeof *steps);
}

int main(int argc, char **argv)
{
	int next = 1;
	for (; next < argc && strcmp(argv[next], "--"); next++)
		strcmp(argv[next], "unshare") ? refuse(find(argv[next])) : refuse_unshare();
	if (++next >= argc)
		give_up("usage:", "refuse-option OPTION... -- COMMAND...");
	execvp(argv[next], argv + next);
	give_up("cannot run", argv[next]);
}
