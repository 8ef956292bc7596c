/* Records launches, and samples where the threads that run them are. profiler/native.py is the twin.
 *
 * A thread holds a seat while it works on a profiled kernel. The sampler is a thread of its own,
 * which signals only those that hold one, so the rest of the program is not interrupted. */
#define _GNU_SOURCE
#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <time.h>
#include <ucontext.h>
#include <unistd.h>

#include "../launch.h"

#define LW_EXPORT __attribute__((visibility("default")))

enum {
    SEATS = 512, /* Further threads share one more row of counters, and are not sampled. */
    MEAN_PERIOD_NS = 500000,
    SAMPLE_SIGNAL = SIGURG, /* Programs hardly use it, and by default a late one is ignored. */
};

/* What is known of one piece of compiled code. Python owns the memory. */
typedef struct {
    lw_observer observer;
    int64_t number;
    uintptr_t text, text_bytes;
    _Atomic uint32_t *hits;      /* For each byte of the text. */
    _Atomic uint32_t *call_hits; /* For each site: the samples in what it called. */
    /* A row for each seat. The first word is the site that last left the text. */
    int64_t *counters, row_words;
    _Atomic int64_t launches, ns; /* Of those that the log had no room for. */
} tally;

typedef struct {
    int64_t number, start_ns, end_ns;
} span;

typedef struct {
    _Alignas(64) tally *_Atomic running;
    _Atomic pid_t thread;
} seat;

static seat seats[SEATS];
static _Atomic int seats_used, is_sampling;
static pthread_t sampler;
static pid_t process;
static struct sigaction earlier_action;
static span *log_spans;
static int64_t log_capacity;
static _Atomic int64_t log_length;

static _Thread_local struct {
    pid_t id;
    int last_seat;
} this_thread;

static void begin_work(lw_observer *observer, lw_worker *worker) {
    tally *of = (tally *)observer;
    if (!this_thread.id) { /* The pool's threads start with all signals blocked. */
        sigset_t ours;
        sigemptyset(&ours);
        sigaddset(&ours, SAMPLE_SIGNAL);
        pthread_sigmask(SIG_UNBLOCK, &ours, NULL);
        this_thread.id = (pid_t)syscall(SYS_gettid);
    }
    int place = this_thread.last_seat;
    for (; place < SEATS; place++) {
        tally *nobody = NULL;
        if (atomic_compare_exchange_strong(&seats[place].running, &nobody, of)) break;
    }
    worker->counters = of->counters + place * of->row_words;
    if (place == SEATS) return;
    this_thread.last_seat = place;
    atomic_store_explicit(&seats[place].thread, this_thread.id, memory_order_release);
    for (int used = seats_used; used <= place && !atomic_compare_exchange_weak(&seats_used, &used, place + 1);) {}
}

static void end_work(lw_observer *observer, lw_worker *worker) {
    tally *of = (tally *)observer;
    int64_t place = this_thread.last_seat;
    if (worker->counters != of->counters + place * of->row_words) place = (worker->counters - of->counters) / of->row_words;
    if (place == SEATS) return;
    atomic_store_explicit(&seats[place].thread, 0, memory_order_relaxed);
    atomic_store_explicit(&seats[place].running, NULL, memory_order_release);
}

static void note_launch(lw_observer *observer, int64_t start_ns, int64_t end_ns) {
    tally *of = (tally *)observer;
    int64_t place = log_length++;
    if (place < log_capacity) {
        log_spans[place] = (span){of->number, start_ns, end_ns};
        return;
    }
    of->launches++;
    of->ns += end_ns - start_ns;
}

static uintptr_t interrupted_address(const ucontext_t *context) {
#if defined(__x86_64__)
    return (uintptr_t)context->uc_mcontext.gregs[REG_RIP];
#elif defined(__aarch64__)
    return (uintptr_t)context->uc_mcontext.pc;
#else
    return 0;
#endif
}

/* It finds its seat by the thread's id, since a handler may not touch thread-local variables. */
static void take_sample(int number, siginfo_t *info, void *context) {
    if (info->si_code != SI_TKILL || info->si_pid != process) {
        if (earlier_action.sa_handler == SIG_DFL || earlier_action.sa_handler == SIG_IGN) return;
        if (earlier_action.sa_flags & SA_SIGINFO) earlier_action.sa_sigaction(number, info, context);
        else earlier_action.sa_handler(number);
        return;
    }
    pid_t thread = (pid_t)syscall(SYS_gettid);
    for (int place = 0; place < seats_used; place++) {
        if (seats[place].thread != thread) continue;
        tally *of = seats[place].running;
        uintptr_t offset = interrupted_address(context) - of->text;
        if (offset < of->text_bytes) of->hits[offset]++;
        else of->call_hits[of->counters[place * of->row_words]]++;
        return;
    }
}

/* The period varies, or it could keep step with a loop of launches. */
static void *sample(void *unused) {
    for (unsigned seed = 1; is_sampling;) {
        nanosleep(&(struct timespec){0, MEAN_PERIOD_NS / 2 + rand_r(&seed) % MEAN_PERIOD_NS}, NULL);
        for (int place = 0; place < seats_used; place++) {
            pid_t thread = seats[place].thread;
            if (thread) syscall(SYS_tgkill, process, thread, SAMPLE_SIGNAL);
        }
    }
    return unused;
}

/* A forked child has only the thread that forked, under another id. */
static void leave_to_parent(void) {
    for (int place = 0; place < seats_used; place++) seats[place].thread = 0, seats[place].running = NULL;
    this_thread.id = 0;
    log_capacity = 0;
    if (atomic_exchange(&is_sampling, 0)) sigaction(SAMPLE_SIGNAL, &earlier_action, NULL);
}

LW_EXPORT void lw_profiler_observe(tally *of) { of->observer = (lw_observer){begin_work, end_work, note_launch}; }

/* The log must stay allocated for good, since a launch may outlast the profile. Gives 0 or an errno. */
LW_EXPORT int lw_profiler_start(span *spans, int64_t capacity) {
    if (!process && pthread_atfork(NULL, NULL, leave_to_parent)) return ENOMEM;
    process = getpid();
    log_spans = spans, log_capacity = capacity, log_length = 0;
    struct sigaction action = {.sa_sigaction = take_sample, .sa_flags = SA_SIGINFO | SA_RESTART};
    if (sigaction(SAMPLE_SIGNAL, &action, &earlier_action)) return errno;
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    is_sampling = 1;
    int refused = pthread_create(&sampler, NULL, sample, NULL);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (refused) {
        is_sampling = 0;
        sigaction(SAMPLE_SIGNAL, &earlier_action, NULL);
    }
    return refused;
}

/* Gives the number of spans in the log. */
LW_EXPORT int64_t lw_profiler_stop(void) {
    if (atomic_exchange(&is_sampling, 0)) {
        pthread_join(sampler, NULL);
        struct sigaction current;
        sigaction(SAMPLE_SIGNAL, NULL, &current);
        /* Meanwhile the program may have set a handler of its own. */
        if (current.sa_sigaction == take_sample) sigaction(SAMPLE_SIGNAL, &earlier_action, NULL);
    }
    return log_length < log_capacity ? log_length : log_capacity;
}
