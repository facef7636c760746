// Preloaded into perftest, to skip its timing of the CPU.
//
// Before each report perftest spins for 0.2 s, fitting the cycle counter to gettimeofday. Losing its core
// spoils the fit, and it then exits. With a clock that moves by the same long step at each call there is
// nothing to fit, and it takes the speed in /proc/cpuinfo. It uses this clock for nothing else.

#include <sys/time.h>

int gettimeofday(struct timeval *time, void *zone)
{
	static long microseconds;
	(void)zone;
	// A power of two keeps its sums exact.
	microseconds += 4096;
	*time = (struct timeval){microseconds / 1000000, microseconds % 1000000};
	return 0;
}
