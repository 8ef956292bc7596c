/* system.h for each system: first Windows, then what Linux and macOS share, then each of those.
 * Last come the alarms of Windows and macOS. */
#define _GNU_SOURCE
#include "system.h"

#include <errno.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define NS_PER_S INT64_C(1000000000)

#ifdef _WIN32

#define WIN32_LEAN_AND_MEAN
#include <malloc.h>
#include <process.h>
#include <windows.h>

_Static_assert(sizeof(SRWLOCK) == sizeof(lw_mutex) && sizeof(CONDITION_VARIABLE) == sizeof(lw_condition), "");

static DWORD whole_ms(int64_t ns) { return (DWORD)((ns + 999999) / 1000000); }

int64_t lw_now_ns(void) {
    LARGE_INTEGER count, frequency;
    QueryPerformanceCounter(&count);
    QueryPerformanceFrequency(&frequency);
    int64_t ticks = count.QuadPart, per_second = frequency.QuadPart;
    return ticks / per_second * NS_PER_S + ticks % per_second * NS_PER_S / per_second;
}

/* `Sleep` waits for the scheduler's next tick, which may be 16 ms away. */
void lw_sleep_ns(int64_t ns) {
    HANDLE timer = CreateWaitableTimerExW(NULL, NULL, CREATE_WAITABLE_TIMER_HIGH_RESOLUTION, TIMER_ALL_ACCESS);
    LARGE_INTEGER from_now = {.QuadPart = -(ns / 100 + 1)};
    if (timer && SetWaitableTimer(timer, &from_now, 0, NULL, NULL, FALSE)) WaitForSingleObject(timer, INFINITE);
    else Sleep(whole_ms(ns));
    if (timer) CloseHandle(timer);
}

void lw_yield(void) { SwitchToThread(); }

typedef struct {
    void *(*run)(void *), *argument;
} errand;

static unsigned __stdcall run_errand(void *allocated) {
    errand own = *(errand *)allocated;
    free(allocated);
    own.run(own.argument);
    return 0;
}

int lw_start_thread(lw_system_thread *thread, int64_t stack_bytes, void *(*run)(void *), void *argument) {
    errand *given = malloc(sizeof *given);
    if (!given) return 1;
    *given = (errand){run, argument};
    *thread = (HANDLE)_beginthreadex(NULL, (unsigned)stack_bytes, run_errand, given, STACK_SIZE_PARAM_IS_A_RESERVATION, NULL);
    if (!*thread) free(given);
    return !*thread;
}

void lw_join_thread(lw_system_thread thread) {
    WaitForSingleObject(thread, INFINITE);
    CloseHandle(thread);
}

int64_t lw_stack_left(void) {
    ULONG_PTR low, high;
    GetCurrentThreadStackLimits(&low, &high);
    return (int64_t)((ULONG_PTR)&low - low);
}

void lw_mutex_reset(lw_mutex *mutex) { InitializeSRWLock((SRWLOCK *)mutex); }
void lw_lock(lw_mutex *mutex) { AcquireSRWLockExclusive((SRWLOCK *)mutex); }
void lw_unlock(lw_mutex *mutex) { ReleaseSRWLockExclusive((SRWLOCK *)mutex); }

void lw_condition_reset(lw_condition *condition) { InitializeConditionVariable((CONDITION_VARIABLE *)condition); }
void lw_wake_all(lw_condition *condition) { WakeAllConditionVariable((CONDITION_VARIABLE *)condition); }

void lw_await(lw_condition *condition, lw_mutex *held) {
    SleepConditionVariableSRW((CONDITION_VARIABLE *)condition, (SRWLOCK *)held, INFINITE, 0);
}

void lw_await_at_most(lw_condition *condition, lw_mutex *held, int64_t ns) {
    SleepConditionVariableSRW((CONDITION_VARIABLE *)condition, (SRWLOCK *)held, whole_ms(ns), 0);
}

int64_t lw_process_id(void) { return GetCurrentProcessId(); }
int lw_at_fork(void (*before)(void), void (*in_parent)(void), void (*in_child)(void)) { return 0; }

void *lw_aligned_allocate(size_t bytes, size_t alignment) { return _aligned_malloc(bytes, alignment); }
void lw_aligned_free(void *memory) { _aligned_free(memory); }

void lw_memory_info(int64_t *free_bytes, int64_t *total_bytes) {
    MEMORYSTATUSEX status = {.dwLength = sizeof status};
    GlobalMemoryStatusEx(&status);
    *free_bytes = (int64_t)status.ullAvailPhys;
    *total_bytes = (int64_t)status.ullTotalPhys;
}

int lw_probe_page(void *page, size_t bytes, int flags) {
    MEMORY_BASIC_INFORMATION region;
    if (!VirtualQuery(page, &region, sizeof region) || region.State != MEM_COMMIT) return -1;
    return region.Protect & (PAGE_NOACCESS | PAGE_GUARD) ? -1 : 0;
}

int lw_create_key(lw_key *key, void (*at_exit)(void *)) {
    *key = FlsAlloc(at_exit);
    return *key == FLS_OUT_OF_INDEXES ? EAGAIN : 0;
}

void *lw_get_key(lw_key key) { return FlsGetValue(key); }
void lw_set_key(lw_key key, void *value) { FlsSetValue(key, value); }

/* For the watcher of alarms, at the end of this file. */
typedef HANDLE watched;

static watched watch_this_thread(void) {
    return OpenThread(THREAD_SUSPEND_RESUME | THREAD_GET_CONTEXT, FALSE, GetCurrentThreadId());
}

static void stop_watching(watched thread) { CloseHandle(thread); }
static void raise_own_priority(void) { SetThreadPriority(GetCurrentThread(), THREAD_PRIORITY_TIME_CRITICAL); }

static void ring_while_suspended(watched thread, int alarm, lw_ring *ring) {
    CONTEXT context = {.ContextFlags = CONTEXT_CONTROL};
    if (SuspendThread(thread) == (DWORD)-1) return;
    if (GetThreadContext(thread, &context)) ring(alarm, context.Rip); /* It waits for the stop. */
    ResumeThread(thread);
}

/* With _GNU_SOURCE this is mingw's own. Microsoft's would write `-nan(ind)`. */
int lw_format(char *text, size_t room, const char *format, va_list values) {
    return vsnprintf(text, room, format, values);
}

#else /* Linux and macOS */

#include <sched.h>
#include <signal.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

enum { LARGEST_PAGE_BYTES = 64 << 10 };

void lw_sleep_ns(int64_t ns) { nanosleep(&(struct timespec){0, ns}, NULL); }
void lw_yield(void) { sched_yield(); }

int lw_start_thread(lw_system_thread *thread, int64_t stack_bytes, void *(*run)(void *), void *argument) {
    pthread_attr_t attributes;
    sigset_t all, before;
    pthread_attr_init(&attributes);
    /* macOS takes only whole pages. */
    int64_t pages = (stack_bytes + LARGEST_PAGE_BYTES - 1) / LARGEST_PAGE_BYTES;
    pthread_attr_setstacksize(&attributes, (size_t)pages * LARGEST_PAGE_BYTES);
    sigfillset(&all);
    sigdelset(&all, SIGSEGV);
    sigdelset(&all, SIGBUS);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    int refused = pthread_create(thread, &attributes, run, argument);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    pthread_attr_destroy(&attributes);
    return refused;
}

void lw_join_thread(lw_system_thread thread) { pthread_join(thread, NULL); }

void lw_mutex_reset(lw_mutex *mutex) { pthread_mutex_init(mutex, NULL); }
void lw_lock(lw_mutex *mutex) { pthread_mutex_lock(mutex); }
void lw_unlock(lw_mutex *mutex) { pthread_mutex_unlock(mutex); }

void lw_condition_reset(lw_condition *condition) { pthread_cond_init(condition, NULL); }
void lw_wake_all(lw_condition *condition) { pthread_cond_broadcast(condition); }
void lw_await(lw_condition *condition, lw_mutex *held) { pthread_cond_wait(condition, held); }

void lw_await_at_most(lw_condition *condition, lw_mutex *held, int64_t ns) {
    struct timespec until;
    clock_gettime(CLOCK_REALTIME, &until);
    until.tv_nsec += ns;
    until.tv_sec += until.tv_nsec / NS_PER_S;
    until.tv_nsec %= NS_PER_S;
    pthread_cond_timedwait(condition, held, &until);
}

int64_t lw_process_id(void) { return getpid(); }

int lw_at_fork(void (*before)(void), void (*in_parent)(void), void (*in_child)(void)) {
    return pthread_atfork(before, in_parent, in_child);
}

void *lw_aligned_allocate(size_t bytes, size_t alignment) { return aligned_alloc(alignment, bytes); }
void lw_aligned_free(void *memory) { free(memory); }

int lw_probe_page(void *page, size_t bytes, int flags) { return msync(page, bytes, MS_ASYNC); }

int lw_create_key(lw_key *key, void (*at_exit)(void *)) { return pthread_key_create(key, at_exit); }
void *lw_get_key(lw_key key) { return pthread_getspecific(key); }
void lw_set_key(lw_key key, void *value) { pthread_setspecific(key, value); }

int lw_format(char *text, size_t room, const char *format, va_list values) {
    return vsnprintf(text, room, format, values);
}

#ifdef __APPLE__

#ifndef __aarch64__
#error "On macOS, lanewise needs Apple silicon and a Python for arm64."
#endif

#include <mach/mach.h>
#include <pthread/qos.h>

/* CLOCK_MONOTONIC counts only microseconds here. */
int64_t lw_now_ns(void) { return (int64_t)clock_gettime_nsec_np(CLOCK_UPTIME_RAW); }

int64_t lw_stack_left(void) {
    pthread_t self = pthread_self();
    char *top = pthread_get_stackaddr_np(self);
    return (char *)&self - (top - pthread_get_stacksize_np(self));
}

/* macOS keeps few pages free, and gives up inactive ones on demand. */
void lw_memory_info(int64_t *free_bytes, int64_t *total_bytes) {
    vm_statistics64_data_t pages = {0};
    mach_msg_type_number_t count = HOST_VM_INFO64_COUNT;
    mach_port_t host = mach_host_self();
    host_statistics64(host, HOST_VM_INFO64, (host_info64_t)&pages, &count);
    mach_port_deallocate(mach_task_self(), host);
    *free_bytes = ((int64_t)pages.free_count + pages.inactive_count) * sysconf(_SC_PAGESIZE);
    *total_bytes = sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
}

/* For the watcher of alarms, at the end of this file. */
typedef mach_port_t watched;

static watched watch_this_thread(void) { return mach_thread_self(); }
static void stop_watching(watched thread) { mach_port_deallocate(mach_task_self(), thread); }
static void raise_own_priority(void) { pthread_set_qos_class_self_np(QOS_CLASS_USER_INTERACTIVE, 0); }

static void ring_while_suspended(watched thread, int alarm, lw_ring *ring) {
    arm_thread_state64_t state;
    mach_msg_type_number_t count = ARM_THREAD_STATE64_COUNT;
    if (thread_suspend(thread) != KERN_SUCCESS) return;
    if (thread_get_state(thread, ARM_THREAD_STATE64, (thread_state_t)&state, &count) == KERN_SUCCESS)
        ring(alarm, (uintptr_t)arm_thread_state64_get_pc(state));
    thread_resume(thread);
}

#else /* Linux */

#include <sys/syscall.h>
#include <ucontext.h>

enum { USUAL_STACK_BYTES = 8 << 20 };

int64_t lw_now_ns(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * NS_PER_S + time.tv_nsec;
}

/* Only the main thread's bounds are slow to find, so they are kept. Without a limit on its size,
 * they may come to hold other threads' stacks too, but never near their top. */
int64_t lw_stack_left(void) {
    static char *_Atomic main_low, *_Atomic main_high;
    pthread_attr_t attributes;
    char *here = (char *)&attributes, *top = main_high;
    if (here < top && top - here < USUAL_STACK_BYTES && here > main_low) return here - main_low;
    void *low;
    size_t size;
    if (pthread_getattr_np(pthread_self(), &attributes) != 0) return 0;
    pthread_attr_getstack(&attributes, &low, &size);
    pthread_attr_destroy(&attributes);
    if (!top && syscall(SYS_gettid) == getpid()) {
        main_low = low;
        main_high = (char *)low + size;
    }
    return here - (char *)low;
}

void lw_memory_info(int64_t *free_bytes, int64_t *total_bytes) {
    *free_bytes = sysconf(_SC_AVPHYS_PAGES) * sysconf(_SC_PAGESIZE);
    *total_bytes = sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
}

/* An alarm is a timer that signals its thread. Timers of CPU time would be simpler, but they are
 * only as fine as the scheduler's tick. */
enum { ALARM_SIGNAL = SIGURG }; /* Programs hardly use it, and by default a late one is ignored. */

static int timers[LW_ALARMS]; /* The system's own numbers, or -1. Older C libraries have timers in librt. */
static lw_ring *ring_alarm;
static struct sigaction earlier_action;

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

static void handle_signal(int number, siginfo_t *info, void *context) {
    int *timer = info->si_value.sival_ptr;
    if (info->si_code != SI_TIMER || (uintptr_t)timer - (uintptr_t)timers >= sizeof timers) {
        pass_on(number, info, context);
        return;
    }
    int earlier_errno = errno;
    ring_alarm((int)(timer - timers), interrupted_address(context));
    errno = earlier_errno;
}

int lw_start_alarms(lw_ring *ring) {
    ring_alarm = ring;
    struct sigaction action = {.sa_sigaction = handle_signal, .sa_flags = SA_SIGINFO | SA_RESTART};
    return sigaction(ALARM_SIGNAL, &action, &earlier_action) ? errno : 0;
}

void lw_stop_alarms(void) {
    struct sigaction current;
    sigaction(ALARM_SIGNAL, NULL, &current);
    /* Meanwhile the program may have set a handler of its own. */
    if (current.sa_sigaction == handle_signal) sigaction(ALARM_SIGNAL, &earlier_action, NULL);
}

void lw_open_alarm(int alarm) {
    int *timer = &timers[alarm];
    struct sigevent event = {.sigev_notify = SIGEV_THREAD_ID, .sigev_signo = ALARM_SIGNAL, .sigev_value.sival_ptr = timer};
    event._sigev_un._tid = (pid_t)syscall(SYS_gettid);
    if (syscall(SYS_timer_create, CLOCK_MONOTONIC, &event, timer)) *timer = -1;
    sigset_t ours; /* The pool's threads start with all signals blocked. */
    sigemptyset(&ours);
    sigaddset(&ours, ALARM_SIGNAL);
    pthread_sigmask(SIG_UNBLOCK, &ours, NULL);
}

void lw_close_alarm(int alarm) { syscall(SYS_timer_delete, timers[alarm]); }

void lw_set_alarm(int alarm, int64_t ns) {
    syscall(SYS_timer_settime, timers[alarm], 0, &(struct itimerspec){.it_value.tv_nsec = ns}, NULL);
}

#endif
#endif

#if defined(_WIN32) || defined(__APPLE__)

/* These have no timer that signals one thread. So a watcher suspends each thread whose time has come. */
enum { WATCH_NS = 200000, WATCHER_STACK_BYTES = 256 << 10 };

static struct {
    watched thread;      /* 0 unless it is open. */
    _Atomic int64_t due; /* 0 unless it is set. */
} alarms[LW_ALARMS];
static lw_mutex alarms_lock = LW_MUTEX_AT_REST; /* Keeps an alarm open while the watcher uses it. */
static lw_ring *_Atomic ring_alarm;
static lw_system_thread watcher;
static int64_t watchers_process; /* A forked child has neither the watcher nor the watched. */

static void *watch_alarms(void *unused) {
    raise_own_priority(); /* Kernels fill all cores. */
    for (lw_ring *ring; (ring = ring_alarm); lw_sleep_ns(WATCH_NS)) {
        int64_t now = lw_now_ns();
        for (int alarm = 0; alarm < LW_ALARMS; alarm++) {
            if (!alarms[alarm].due || alarms[alarm].due > now) continue;
            alarms[alarm].due = 0;
            lw_lock(&alarms_lock);
            if (alarms[alarm].thread) ring_while_suspended(alarms[alarm].thread, alarm, ring);
            lw_unlock(&alarms_lock);
        }
    }
    return NULL;
}

int lw_start_alarms(lw_ring *ring) {
    if (watchers_process != lw_process_id()) {
        watchers_process = lw_process_id();
        lw_mutex_reset(&alarms_lock);
        memset(alarms, 0, sizeof alarms);
    }
    ring_alarm = ring;
    return lw_start_thread(&watcher, WATCHER_STACK_BYTES, watch_alarms, NULL) ? EAGAIN : 0;
}

void lw_stop_alarms(void) {
    ring_alarm = NULL;
    if (watchers_process == lw_process_id()) lw_join_thread(watcher);
}

void lw_open_alarm(int alarm) {
    lw_lock(&alarms_lock);
    alarms[alarm].thread = watch_this_thread();
    lw_unlock(&alarms_lock);
}

void lw_close_alarm(int alarm) {
    lw_lock(&alarms_lock);
    if (alarms[alarm].thread) stop_watching(alarms[alarm].thread);
    alarms[alarm].thread = 0;
    lw_unlock(&alarms_lock);
}

void lw_set_alarm(int alarm, int64_t ns) { alarms[alarm].due = ns ? lw_now_ns() + ns : 0; }

#endif
