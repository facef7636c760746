// Every case, under the name of the file that holds it.
#pragma once

// arguments.c
void bad_queries(void);
void bad_creations(void);
void bad_transitions(void);
void objects_in_use(void);

// posting.c
void early_posts(void);
void bad_requests(void);
void full_queues(void);

// remote.c
void remote_access_errors(void);
void invalid_requests(void);
void receive_too_small(void);
void bad_receive_key(void);

// local.c
void bad_send_key(void);
void oversized_datagram(void);
void wrong_qkey(void);
void retries_exhausted(void);
void rnr_retries_exhausted(void);
void flush_and_reuse(void);
void last_wqe_reached(void);

// cancel.c
void cancel_cq_wait(void);
void cancel_event_wait(void);
void waits_outlast_their_objects(void);

// lifetimes.c
void close_stops_what_is_left(void);
void receiver_stops_after_its_completion(void);
void fork_among_busy_threads(void);
void packet_lost_in_the_kernel(void);

// migration.c
void path_migration(void);

// exits.c
void receiver_exits_at_once(void);
void outlive_the_run(void);
