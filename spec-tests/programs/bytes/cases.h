// Every case, under the name of the file that holds it.
#pragma once

// operations.c
void rc_operations(void);
void uc_operations(void);
void ud_operations(void);
void path_mtus(void);
void zero_length(void);
void uneven_sges(void);
void large_messages(void);
void mixed_batches(void);

// flags.c
void inline_data(void);
void inline_resent(void);
void fence(void);
void unsignaled(void);

// events.c
void solicited_events(void);
void blocking_events(void);

// srq.c
void shared_receives(void);

// threads.c
void threads_own_qps(void);
void threads_one_qp(void);

// processes.c
void two_processes(void);
// Runs the same exchange with another instance. Without a `server` address, this one listens.
void two_instances(int port, const char *server);

// fork.c
void fork_in_traffic(void);

// wire.c
void wire_sample(void);
// RC between two processes for this long, in flat memory. It needs to be the command of its run.
void soak(double seconds);
