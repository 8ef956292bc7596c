/* What the runtime needs of the operating system. system.c has it for Linux, macOS and Windows,
 * and no other C file asks which of them this is. Like the pool, it does not know Python. */
#ifndef LANEWISE_SYSTEM_H
#define LANEWISE_SYSTEM_H

#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#ifdef _WIN32
#define LW_EXPORT __declspec(dllexport)
/* Each is the size of Windows' own type. <windows.h> has too many macros to include everywhere. */
typedef void *lw_mutex, *lw_condition, *lw_system_thread;
typedef unsigned long lw_key;
#define LW_MUTEX_AT_REST NULL
#else
#include <pthread.h>
#define LW_EXPORT __attribute__((visibility("default")))
typedef pthread_mutex_t lw_mutex;
typedef pthread_cond_t lw_condition;
typedef pthread_t lw_system_thread;
typedef pthread_key_t lw_key;
#define LW_MUTEX_AT_REST PTHREAD_MUTEX_INITIALIZER
#endif

/* Time. The clock never goes back. */
int64_t lw_now_ns(void);
void lw_sleep_ns(int64_t ns); /* Less than a second. */
void lw_yield(void);

/* Threads. Signals stay with the program's own. Starting gives 0 unless the system refuses. */
int lw_start_thread(lw_system_thread *thread, int64_t stack_bytes, void *(*run)(void *), void *argument);
void lw_join_thread(lw_system_thread thread);
/* The bytes of stack that the calling thread has left. */
int64_t lw_stack_left(void);

void lw_mutex_reset(lw_mutex *mutex);
void lw_lock(lw_mutex *mutex);
void lw_unlock(lw_mutex *mutex);

void lw_condition_reset(lw_condition *condition);
void lw_await(lw_condition *condition, lw_mutex *held);
void lw_await_at_most(lw_condition *condition, lw_mutex *held, int64_t ns); /* Less than a second. */
void lw_wake_all(lw_condition *condition);

/* Processes. Each handler may be NULL, and none is called where there is no `fork`. */
int64_t lw_process_id(void);
int lw_at_fork(void (*before)(void), void (*in_parent)(void), void (*in_child)(void));

/* Memory. `bytes` is a multiple of `alignment`, and `free` cannot take the result. */
void *lw_aligned_allocate(size_t bytes, size_t alignment);
void lw_aligned_free(void *memory);
void lw_memory_info(int64_t *free_bytes, int64_t *total_bytes);
/* Gives 0 if the page is mapped. It takes the place of an asynchronous `msync` in generated code. */
int lw_probe_page(void *page, size_t bytes, int flags);

/* A pointer for each thread. `at_exit` gets it as a thread ends, unless it is NULL. */
int lw_create_key(lw_key *key, void (*at_exit)(void *));
void *lw_get_key(lw_key key);
void lw_set_key(lw_key key, void *value);

/* Alarms, for the profiler. Each belongs to the thread that opened it. When it goes off, that
 * thread stands still at `address` until `ring` returns, so `ring` may only set the alarm again. */
enum { LW_ALARMS = 512 };
typedef void lw_ring(int alarm, uintptr_t address);
int lw_start_alarms(lw_ring *ring); /* Gives 0 or an errno. */
void lw_stop_alarms(void);
void lw_open_alarm(int alarm);
void lw_close_alarm(int alarm);
void lw_set_alarm(int alarm, int64_t ns); /* Less than a second; 0 cancels it. */

/* As `vsnprintf`, with C's own spelling of a NaN everywhere. */
int lw_format(char *text, size_t room, const char *format, va_list values);

#endif
