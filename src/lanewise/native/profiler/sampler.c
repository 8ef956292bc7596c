/* Records launches, and samples where the threads that run them are. profiler/native.py is the twin.
 *
 * Each thread that works on a profiled kernel has an alarm, which is set again only as long as it
 * finds the thread at work. So the rest of the program is interrupted at most once after a launch. */
#include <stdatomic.h>

#include "../launch.h"

enum {
    SEATS = LW_ALARMS, /* Further threads share one more row of counters, and are not sampled. */
    PERIOD_NS = 800000,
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
    _Atomic int is_taken, is_alarm_set;
    uint32_t random;
} seat;

static seat seats[SEATS + 1];
static lw_key seat_key;
static _Atomic int is_sampling;
static span *log_spans;
static int64_t log_capacity;
static _Atomic int64_t log_length;

static void set_alarm(seat *own, int64_t ns) {
    own->is_alarm_set = 1;
    lw_set_alarm((int)(own - seats), ns);
}

static int64_t random_ns(seat *own, int64_t most) {
    own->random = own->random * 1664525 + 1013904223;
    return 1 + (int64_t)(own->random >> 8) % most;
}

static seat *take_seat(void) {
    seat *own = seats;
    while (own < seats + SEATS && atomic_exchange(&own->is_taken, 1)) own++;
    lw_set_key(seat_key, own);
    if (own == seats + SEATS) return own;
    own->random = (uint32_t)lw_now_ns();
    own->is_alarm_set = 0;
    lw_open_alarm((int)(own - seats));
    return own;
}

static void leave_seat(void *argument) {
    seat *own = argument;
    if (own == seats + SEATS) return;
    lw_close_alarm((int)(own - seats));
    own->is_taken = 0;
}

static void begin_work(lw_observer *observer, lw_worker *worker) {
    tally *of = (tally *)observer;
    seat *own = lw_get_key(seat_key);
    if (!own) own = take_seat();
    worker->counters = of->counters + (own - seats) * of->row_words;
    atomic_store_explicit(&own->running, of, memory_order_relaxed);
    atomic_signal_fence(memory_order_seq_cst);
    /* It starts anywhere in a period, so that a short launch has its fair chance of a sample. */
    if (!own->is_alarm_set && own < seats + SEATS && is_sampling) set_alarm(own, random_ns(own, PERIOD_NS));
}

static void end_work(void) {
    seat *own = lw_get_key(seat_key);
    if (own) atomic_store_explicit(&own->running, NULL, memory_order_relaxed);
}

/* In ticks of a steady length. Asking the system twice would be a fifth of a short launch. */
LW_EXPORT int64_t lw_profiler_clock(void) {
#if defined(__x86_64__)
    return (int64_t)__builtin_ia32_rdtsc();
#else
    return lw_now_ns();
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

static void take_sample(int alarm, uintptr_t address) {
    seat *own = &seats[alarm];
    tally *of = own->running;
    own->is_alarm_set = 0;
    if (!of || !is_sampling) return;
    uintptr_t offset = address - of->text;
    if (offset < of->text_bytes) of->hits[offset]++;
    else of->call_hits[of->counters[(own - seats) * of->row_words]]++;
    /* The period varies, or it could keep step with a loop. */
    set_alarm(own, PERIOD_NS - PERIOD_NS / 8 + random_ns(own, PERIOD_NS / 4));
}

/* A forked child has only the thread that forked, and no alarms. */
static void leave_to_parent(void) {
    for (seat *each = seats; each < seats + SEATS; each++) each->is_taken = 0;
    lw_set_key(seat_key, NULL);
    if (atomic_exchange(&is_sampling, 0)) lw_stop_alarms();
}

LW_EXPORT void lw_profiler_observe(tally *of) {
    of->observer = (lw_observer){begin_work, end_work, lw_profiler_clock, note_launch};
}

/* The log must stay allocated for good, since a launch may outlast the profile. Gives 0 or an errno. */
LW_EXPORT int lw_profiler_start(span *spans, int64_t capacity) {
    if (!log_spans) {
        int refused = lw_create_key(&seat_key, leave_seat);
        if (refused || (refused = lw_at_fork(NULL, NULL, leave_to_parent))) return refused;
    }
    log_spans = spans, log_capacity = capacity, log_length = 0;
    int refused = lw_start_alarms(take_sample);
    if (refused) return refused;
    for (seat *each = seats; each < seats + SEATS; each++) each->is_alarm_set = 0;
    is_sampling = 1;
    return 0;
}

/* Gives the number of spans in the log. */
LW_EXPORT int64_t lw_profiler_stop(void) {
    if (atomic_exchange(&is_sampling, 0)) {
        for (seat *each = seats; each < seats + SEATS; each++)
            if (each->is_taken && each->is_alarm_set) set_alarm(each, 0);
        lw_stop_alarms();
    }
    return log_length < log_capacity ? log_length : log_capacity;
}
