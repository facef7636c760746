/*
 * Prints "ready", then the number of each signal that arrives, and exits after SIGTERM or SIGHUP.
 * With an argument, it first moves to a process group of its own.
 */
#include <signal.h>
#include <stdio.h>
#include <unistd.h>

int main(int argc, char **argv)
{
	struct timespec patience = { .tv_sec = 60 };
	sigset_t all;

	sigfillset(&all);
	sigdelset(&all, SIGCONT);
	sigprocmask(SIG_SETMASK, &all, NULL);
	if (argc > 1)
		setpgid(0, 0);
	setlinebuf(stdout);
	puts("ready");
	for (;;) {
		int signal = sigtimedwait(&all, NULL, &patience);

		if (signal < 0)
			return 1;
		printf("%d\n", signal);
		if (signal == SIGTERM || signal == SIGHUP)
			return 0;
	}
}
