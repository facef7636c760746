// Threads that are blocked in the library.
#pragma once
#include <pthread.h>

// Starts a thread in a call that waits for an event, and returns once it sleeps on the descriptor.
pthread_t sleeper_start(void *(*wait)(void *), void *argument);
// Cancels a thread, which must not have returned.
void sleeper_cancel(pthread_t thread);
