// What every kind of series uses: its random choices, and its transcript.
//
// A transcript must be the same on every right device, so it holds no address, key or QP number.
// C leaves the order of arguments and initializers open, so a statement makes one random choice at most.
#pragma once
#include "../common/check.h"

// One kind of series. Each series has a process of its own.
struct kind {
	const char *name;
	int steps;
	void (*begin)(void);
	// Each step has its own random numbers, so that a series can be run with some steps left out.
	void (*step)(void);
	void (*end)(void);
};

extern const struct kind verbs_series, cm_series;

// A random number that is less than `bound`.
uint32_t below(uint32_t bound);
bool chance(int percent);
// Whether to get the next thing wrong. Some series do that more often than others.
bool mistake(void);
#define PICK(...) ((const long long[]){__VA_ARGS__})[below(COUNT(((const long long[]){__VA_ARGS__})))]

// A kind of step, and how often it is drawn.
struct weighted_step {
	int weight;
	void (*run)(void);
};
void run_one_of(const struct weighted_step *steps, size_t count);

// Adds to the current line of the transcript.
void put(const char *format, ...) __attribute__((format(printf, 1, 2)));
// The same, and ends the line.
void say(const char *format, ...) __attribute__((format(printf, 1, 2)));
// "ok" for 0, and otherwise the name of the error number.
const char *outcome(int error);

// With --kernel, the device is a driver on a machine with one CPU.
extern bool kernel_device;
// Returns once no other thread of that machine can run. The driver then waits only for timers.
void await_idle_kernel(void);
