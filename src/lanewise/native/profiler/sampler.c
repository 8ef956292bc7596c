/* Records launches, and samples where the threads that run them are. profiler/native.py is the twin.
 *
 * Each thread that works on a profiled kernel has a timer, which is set again only as long as it
 * finds the thread at work. So the rest of the program gets at most one signal after a launch.
 * Timers of CPU time would be simpler, but they are only as fine as the scheduler's tick. */
#define _GNU_SOURCE
#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/syscall.h>
#include <time.h>
#include <ucontext.h>
#include <unistd.h>

#include "../launch.h"

#define LW_EXPORT __attribute__((visibility("default")))

enum {
    SEATS = 512, /* Further threads share one more row of counters, and are not sampled. */
    PERIOD_NS = 800000,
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
    _Atomic int64_t launches, ticks; /* Of those that the log had no room for. */
} tally;

typedef struct {
    int64_t number, start, end;
} span;

/* A thread keeps its seat until it ends. */
typedef struct {
    _Alignas(64) tally *_Atomic running;
    _Atomic int is_taken, is_timer_set;
    int timer; /* The system's own number for it, or -1. Older C libraries have timers in librt. */
    uint32_t random;
} seat;

static seat seats[SEATS + 1];
static pthread_key_t seat_key;
static _Atomic int is_sampling;
static struct sigaction earlier_action;
static span *log_spans;
static int64_t log_capacity;
static _Atomic int64_t log_length;

static void set_timer(seat *own, long ns) {
    own->is_timer_set = 1;
    syscall(SYS_timer_settime, own->timer, 0, &(struct itimerspec){.it_value.tv_nsec = ns}, NULL);
}

static long random_ns(seat *own, long most) {
    own->random = own->random * 1664525 + 1013904223;
    return 1 + (long)(own->random >> 8) % most;
}

static seat *take_seat(void) {
    seat *own = seats;
    while (own < seats + SEATS && atomic_exchange(&own->is_taken, 1)) own++;
    pthread_setspecific(seat_key, own);
    if (own == seats + SEATS) return own;
    struct sigevent event = {.sigev_notify = SIGEV_THREAD_ID, .sigev_signo = SAMPLE_SIGNAL, .sigev_value.sival_ptr = own};
    own->random = (uint32_t)(event._sigev_un._tid = (pid_t)syscall(SYS_gettid));
    own->is_timer_set = 0;
    if (syscall(SYS_timer_create, CLOCK_MONOTONIC, &event, &own->timer)) own->timer = -1;
    sigset_t ours; /* The pool's threads start with all signals blocked. */
    sigemptyset(&ours);
    sigaddset(&ours, SAMPLE_SIGNAL);
    pthread_sigmask(SIG_UNBLOCK, &ours, NULL);
    return own;
}

static void leave_seat(void *argument) {
    seat *own = argument;
    if (own == seats + SEATS) return;
    syscall(SYS_timer_delete, own->timer);
    own->is_taken = 0;
}

static void begin_work(lw_observer *observer, lw_worker *worker) {
    tally *of = (tally *)observer;
    seat *own = pthread_getspecific(seat_key);
    if (!own) own = take_seat();
    worker->counters = of->counters + (own - seats) * of->row_words;
    atomic_store_explicit(&own->running, of, memory_order_relaxed);
    atomic_signal_fence(memory_order_seq_cst);
    /* It starts anywhere in a period, so that a short launch has its fair chance of a sample. */
    if (!own->is_timer_set && own < seats + SEATS && is_sampling) set_timer(own, random_ns(own, PERIOD_NS));
}

static void end_work(void) {
    seat *own = pthread_getspecific(seat_key);
    if (own) atomic_store_explicit(&own->running, NULL, memory_order_relaxed);
}

/* In ticks of a steady length. Asking the system twice would be a fifth of a short launch. */
LW_EXPORT int64_t lw_profiler_clock(void) {
#if defined(__x86_64__)
    return (int64_t)__builtin_ia32_rdtsc();
#else
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * INT64_C(1000000000) + time.tv_nsec;
#endif
}

static void note_launch(lw_observer *observer, int64_t start) {
    tally *of = (tally *)observer;
    int64_t end = lw_profiler_clock(), place = log_length++;
    if (place < log_capacity) {
        log_spans[place] = (span){of->number, start, end};
        return;
    }
    of->launches++;
    of->ticks += end - start;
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

static void pass_on(int number, siginfo_t *info, void *context) {
    if (earlier_action.sa_handler == SIG_DFL || earlier_action.sa_handler == SIG_IGN) return;
    if (earlier_action.sa_flags & SA_SIGINFO) earlier_action.sa_sigaction(number, info, context);
    else earlier_action.sa_handler(number);
}

static void take_sample(int number, siginfo_t *info, void *context) {
    seat *own = info->si_value.sival_ptr;
    if (info->si_code != SI_TIMER || (uintptr_t)own - (uintptr_t)seats >= sizeof seats) {
        pass_on(number, info, context);
        return;
    }
    tally *of = own->running;
    own->is_timer_set = 0;
    if (!of || !is_sampling) return;
    uintptr_t offset = interrupted_address(context) - of->text;
    if (offset < of->text_bytes) of->hits[offset]++;
    else of->call_hits[of->counters[(own - seats) * of->row_words]]++;
    int earlier_errno = errno;
    /* The period varies, or it could keep step with a loop. */
    set_timer(own, PERIOD_NS - PERIOD_NS / 8 + random_ns(own, PERIOD_NS / 4));
    errno = earlier_errno;
}

/* A forked child has only the thread that forked, and no timers. */
static void leave_to_parent(void) {
    for (seat *each = seats; each < seats + SEATS; each++) each->is_taken = 0;
    pthread_setspecific(seat_key, NULL);
    if (atomic_exchange(&is_sampling, 0)) sigaction(SAMPLE_SIGNAL, &earlier_action, NULL);
}

LW_EXPORT void lw_profiler_observe(tally *of) {
    of->observer = (lw_observer){begin_work, end_work, lw_profiler_clock, note_launch};
}

/* The log must stay allocated for good, since a launch may outlast the profile. Gives 0 or an errno. */
LW_EXPORT int lw_profiler_start(span *spans, int64_t capacity) {
    if (!log_spans) {
        int refused = pthread_key_create(&seat_key, leave_seat);
        if (refused || (refused = pthread_atfork(NULL, NULL, leave_to_parent))) return refused;
    }
    log_spans = spans, log_capacity = capacity, log_length = 0;
    struct sigaction action = {.sa_sigaction = take_sample, .sa_flags = SA_SIGINFO | SA_RESTART};
    if (sigaction(SAMPLE_SIGNAL, &action, &earlier_action)) return errno;
    for (seat *each = seats; each < seats + SEATS; each++) each->is_timer_set = 0;
    is_sampling = 1;
    return 0;
}

/* Gives the number of spans in the log. */
LW_EXPORT int64_t lw_profiler_stop(void) {
    if (atomic_exchange(&is_sampling, 0)) {
        for (seat *each = seats; each < seats + SEATS; each++)
            if (each->is_taken && each->is_timer_set) set_timer(each, 0);
        struct sigaction current;
        sigaction(SAMPLE_SIGNAL, NULL, &current);
        /* Meanwhile the program may have set a handler of its own. */
        if (current.sa_sigaction == take_sample) sigaction(SAMPLE_SIGNAL, &earlier_action, NULL);
    }
    return log_length < log_capacity ? log_length : log_capacity;
}
