// The objects of a series of verbs, and the steps that use them.
//
// A comment that says "left out" names an entry of differences.toml.
#pragma once
#include <infiniband/verbs.h>

#include "series.h"

// The IPv4 address, on Soft-RoCE and under its profile.
#define GID 1
#define QKEY 0x11111111
#define REMOTE_RIGHTS (IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC)
#define ALL_RIGHTS (IBV_ACCESS_LOCAL_WRITE | REMOTE_RIGHTS | IBV_ACCESS_MW_BIND | IBV_ACCESS_FLUSH_GLOBAL)
#define MOST_SGES 5
// No series has this many completions, so only the step that means to overruns a CQ.
#define ROOMY_CQ 1000

// Every region covers the same memory. Requests take the buffers of each area in turn, so that
// the result does not depend on the order in which a device serves those that are posted together.
enum area { SOURCE, TARGET, RESULT, INBOX, AREAS };
#define BUFFER 4608
#define BUFFERS 16
#define MEMORY (AREAS * BUFFERS * BUFFER)
extern uint8_t *memory;
size_t next_buffer(enum area area);

struct cq {
	struct ibv_cq *it;
	// Only if it was made by ibv_create_cq_ex.
	struct ibv_cq_ex *extended;
};

// Its keys stay after it is deregistered, to be used by mistake.
struct region {
	struct ibv_mr *it;
	struct ibv_pd *pd;
	uint32_t lkey, rkey;
	uint64_t iova;
	int access;
};

struct window {
	struct ibv_mw *it;
	// The address that peers would give for the start of `memory`.
	uint64_t iova;
	bool is_bound;
	struct qp *binder;
};

struct srq {
	struct ibv_srq *it;
	uint32_t max_sge;
};

struct qp {
	struct ibv_qp *it;
	// Only if it was made for the ibv_wr_* calls.
	struct ibv_qp_ex *extended;
	uint64_t send_ops;
	struct ibv_qp_cap cap;
	struct qp *peer;
	// As it was last seen.
	enum ibv_qp_state state;
	enum ibv_mtu mtu;
	uint32_t first_psn;
	// How many requests it has been given since it was reset.
	uint32_t sends;
	// Requests that were posted in SQD, and have not started.
	int waiting;
	// Its requests may go unanswered.
	bool is_stuck;
	bool has_other_mtu, may_flush, has_left_srq;
};

extern struct ibv_context *context;
extern union ibv_gid own_gid;
extern struct ibv_pd *pds[2];
extern struct ibv_comp_channel *channels[2];
extern struct cq cqs[3];
extern struct region regions[5];
extern struct window windows[3];
extern struct ibv_ah *ahs[3];
extern struct srq srqs[2];
extern struct qp qps[6];

// A random element of one of those arrays that holds an object, or that holds none. NULL if there is no such element.
#define LIVE(array) ((__typeof__(&*array))random_slot(array, COUNT(array), sizeof *array, true))
#define VACANT(array) ((__typeof__(&*array))random_slot(array, COUNT(array), sizeof *array, false))
// The index of the element that holds an object, or -1.
#define INDEX(array, object) slot_index(array, COUNT(array), sizeof *array, object)
void *random_slot(void *array, size_t count, size_t size, bool live);
int slot_index(const void *array, size_t count, size_t size, const void *object);

// Ends the line of a call that returns an object, or an error number. Returns whether it succeeded.
bool made(const void *object);
bool done(int error);

// verbs_observe.c
void begin_observing(void);
// Gives a new QP its name in the transcript.
void name_qp(const struct ibv_qp *qp);
int qp_name(uint32_t qp_num);
uint64_t next_wr_id(bool is_receive);
// Waits until the device has done all that it can without a timer, which may take so many round trips.
void settle(int round_trips);
// A UC or UD QP has sent since then.
extern bool has_sent_unreliably;
// Prints the events, states and memory that have changed.
void observe(void);
// Prints all that a CQ holds.
void drain(struct cq *cq);
void drain_all(void);
// The status of a request whose completion has been printed, or -1.
int status_of(uint64_t wr_id);
// Settles and observes, and usually drains.
void finish_traffic(int round_trips);
// The last datagram that was received.
extern struct ibv_wc last_datagram;
extern struct ibv_grh last_grh;

// verbs_device.c
void step_query_device(void), step_query_port(void), step_lacking_verb(void);
struct ibv_pd *some_pd(void);
void step_alloc_pd(void), step_dealloc_pd(void);
struct ibv_ah_attr some_path(bool may_be_wrong);
struct ibv_ah *some_ah(struct ibv_pd *pd);
void step_create_ah(void), step_destroy_ah(void), step_reply_path(void);

// verbs_memory.c
// The domain's region with every right.
struct region *usual_region(struct ibv_pd *pd);
// One as good, or by mistake any other.
struct region *some_region(struct ibv_pd *pd);
void step_reg_mr(void), step_dereg_mr(void), step_rereg_mr(void), step_odd_region(void), step_memlock(void);
void step_alloc_mw(void), step_dealloc_mw(void), step_bind(void), step_invalidate(void);

// verbs_queues.c
struct cq *some_cq(void);
void step_create_channel(void), step_destroy_channel(void);
void step_create_cq(void), step_destroy_cq(void), step_resize_cq(void), step_arm(void), step_unrequested_field(void);
struct srq *some_srq(void);
void step_create_srq(void), step_destroy_srq(void), step_modify_srq(void);

// verbs_qp.c
struct qp *some_qp(void);
// One that can send, if mistakes do not prevent it. With type 0, of any type.
struct qp *ready_qp(enum ibv_qp_type type);
void destroy_qp(struct qp *qp);
// Takes a QP from RESET to RTS with no mistake, and prints nothing.
void connect_plainly(struct ibv_qp *qp, uint32_t peer, const struct ibv_qp_attr *retries);
void step_create_qp(void), step_destroy_qp(void), step_connect(void), step_advance(void), step_change_qp(void);
void step_unchecked_change(void), step_query_qp(void), step_multicast(void);

// verbs_post.c
struct request {
	struct ibv_send_wr wr;
	struct ibv_sge sges[MOST_SGES];
	uint32_t length;
	uint8_t flush_level;
};
// Posts a list in either style, and returns how many were taken.
int post_requests(struct qp *qp, struct request *requests, int count);
// Returns whether all were taken.
bool post_receives(struct qp *qp, int count);
// Whether the QP may be given a request now. It notes whether that would go unanswered.
bool may_send(struct qp *qp);
void step_receive(void), step_send(void), step_fill_queue(void), step_early_send(void);

// verbs_failures.c
void step_unanswered(void), step_not_ready(void), step_overrun(void);
