/* What the serving tests share. Each test is a process of its own in a fresh folder, so it may change its environment,
 * fork before it opens the GPU, and choose which libraries get loaded. */
#ifndef QK_TESTS_SERVING_RIG_H
#define QK_TESTS_SERVING_RIG_H

#include "harness/gemv_trial.h"
#include "harness/mixture.h"
#include "harness/trial.h"
#include "tests/cache/support.h"
#include "tests/sim/control.h"
#include "tests/support.h"

#include <pthread.h>

/* Two batch sizes that share no kernel. The layer is thin, so tiles of 16 tokens may serve it from 1 to 128. */
enum { FEW = 1, MANY = 134 };

/* ---- Processes ---- */

typedef struct scenario {
    const char *name;
    void (*run)(void);
    bool alone; /* it measures the whole device */
} scenario;

#define DECLARE_SCENARIO(name) void name(void);
#define LIST_SCENARIO(name) {#name, name, false},
#define LIST_LONE_SCENARIO(name) {#name, name, true},

/* PROGRAM [--mma] [PATTERN...]. Those that need a device run side by side. Returns the exit status, which is 77 if
 * there is none. */
int run_scenarios(const scenario *scenarios, size_t count, bool needs_device, char **arguments);

/* The child may use cmocka's assertions, and ends through exit. */
pid_t start_process(void (*body)(void));
void run_process(void (*body)(void));
_Noreturn void skip_scenario(const char *why);

/* ---- A context and an op, with a record of what they logged ---- */

typedef struct log_line {
    qk_log_level level;
    pthread_t thread;
    char text[400];
} log_line;

typedef struct server {
    qk_context *context;
    qk_op *op;
    pthread_mutex_t mutex;
    log_line lines[256];
    int line_count;
    /* A compile logs before its kernel can be used. So the log can keep the next one unfinished, on any device. */
    atomic_int hold_next_compile, compile_is_held, release_compile;
} server;

/* Uses the file CACHE, which starts cold. */
qk_context_desc cold_desc(qk_miss_policy policy);
/* Uses the file that all tests share, and so seldom compiles. */
qk_context_desc stock_desc(void);

/* Needs no device, and uses the file CACHE. */
qk_context_desc offline_desc(void);

server *server_open(qk_context_desc desc);
void server_close(server *s);
int64_t counter(const server *s, qk_counter which);
/* A level of 0 stands for any. */
int count_logged(server *s, qk_log_level level, const char *words);
void await_logged(server *s, const char *words);
bool logged_by_this_thread(server *s, const char *words);

/* Of the launch that qk_matmul makes: how many kernels it takes, and the index of the main one. */
int kernels_at(const qk_op *op, int64_t m);
int kernel_index_at(const qk_op *op, int64_t m);

/* ---- The device, and a layer on it ---- */

typedef struct rig_state {
    const char *stock_cache;
    qk_op_desc layer_desc; /* a test may change it before it opens anything */
    qk_gpu gpu;
    qk_sim_control sim; /* valid where gpu.simulated */
    int lost_libraries; /* that the driver was told not to unload */
    server *packer;
    qk_layer layer;
    qk_trial trial;
} rig_state;

extern rig_state rig;

void open_device(int ordinal);
/* Opens the device unless it is open, and packs a layer through rig.packer. */
void rig_open_with(qk_context_desc packer);
void rig_open(void);
/* Runs by itself after each test, and demands that the simulator then holds nothing. */
void rig_close(void);

qk_status multiply(const server *s, int64_t m);
/* Poisons y. */
void clear_output(int64_t m);
/* Fetches y and demands the exact product. */
void expect_output(int64_t m);
void expect_product(const server *s, int64_t m);

/* A decode step beyond plain products: an expert layer, and a dense GEMV. Its inputs are made through rig.packer's
 * context, and its handles may be another's. */
typedef struct step_inputs {
    qk_op_desc descs[2];
    qk_bank banks[2];
    qk_mixture mixture;
    qk_gemv_trial dense;
} step_inputs;

typedef struct step_handles {
    qk_op *ops[2];
    qk_gemv *gemv;
} step_handles;

void step_open(step_inputs *inputs, int64_t tokens);
void step_close(step_inputs *inputs);
/* Makes those that are missing, so that it can be tried again. */
qk_status step_create_handles(const step_inputs *inputs, qk_context *context, step_handles *handles);
void step_destroy_handles(step_handles *handles);
qk_status step_launch(const step_inputs *inputs, const step_handles *handles);
void step_clear_outputs(step_inputs *inputs);
void step_expect_outputs(step_inputs *inputs);

/* One more stream with its own weights, activations and workspace. */
typedef struct lane {
    qk_gpu gpu;
    qk_trial trial;
} lane;

void lane_open(lane *opened, qk_op *op, uint64_t seed);
void lane_close(lane *opened);
/* For threads, which cannot use assertions: a wrong product is QK_ERR_MALFORMED. */
qk_status judge_output(qk_trial *trial, int64_t m);

#endif
