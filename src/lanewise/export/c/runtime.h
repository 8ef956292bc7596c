/* The runtime of an exported library. glue.py writes the tables that these types describe. */
#ifndef LANEWISE_EXPORT_RUNTIME_H
#define LANEWISE_EXPORT_RUNTIME_H

#include "launch.h"
#include "types.h"

/* Instruction sets, as in targets.py. Each includes those before it. */
enum lw_level { LW_BASELINE, LW_AVX2, LW_AVX512, LW_LEVELS };

/* Literal text, then the fault's value at `position` unless `kind` is 0. */
typedef struct {
    const char *text;
    char kind; /* NumPy's letter: b, i, u or f. */
    int position;
} lw_phrase;

/* A failed check, as it is reported. */
typedef struct {
    const char *type;       /* The exception's class. */
    const char *known_type; /* The nearest base class that TVM FFI knows, or NULL. */
    const lw_phrase *phrases; /* They end with NULL text. */
    const char *before_thread, *place;
} lw_report;

typedef struct {
    int needs;        /* Bits of `Fact` in variants.py. */
    int64_t block[3]; /* Zeros if it serves any block. */
    int pace;         /* Its place in a context's `paces`. */
    const lw_report *reports;
    const lw_kernel *code[LW_LEVELS];
} lw_variant;

/* A launch in an entry. The first variant that fits runs, and the last always fits. */
typedef struct {
    const char *kernel;
    const lw_variant *variants;
} lw_site;

typedef struct {
    const char *name, *type;
    char kind;   /* NumPy's letter for a scalar, or T for a tensor. */
    int64_t min; /* Of an integer. */
    uint64_t max;
    DLDataType dtype;
    int ndim, alignment;
    char layout; /* C, F, or A for any strides. */
} lw_parameter;

typedef struct {
    const char *name, *signature;
    int parameter_count;
    const lw_parameter *parameters;
    char result;                    /* NumPy's letter, or 0. */
    int argument_words, most_words; /* Of its own arguments; of its widest launch or its result. */
    const lw_kernel *code;          /* A kernel of one thread, on the general path. */
    const lw_report *reports;
} lw_entry;

typedef struct {
    const char *cpus[LW_LEVELS]; /* The names of the levels that it has code for. */
    int pace_count;
    int64_t max_shared;
    const lw_site *sites;
} lw_tables;

extern const lw_tables lw_library;

/* context.c */

typedef struct lw_context {
    const lw_tables *library;
    lw_pool *pool;
    _Atomic float *paces;
    lw_allocator callbacks;
    const lw_allocator *allocator; /* `callbacks`, or NULL for libc's. */
    _Atomic int launches;          /* Those running; negative once the context is closed. */
    struct lw_context *next;
} lw_context;

extern int lw_level; /* The best that both the library and the processor have, or -1. */

lw_context *lw_context_create(int threads, const lanewise_allocator *allocator);
void lw_context_destroy(lw_context *context);
const char *lw_cpu(void);

/* errors.c */

enum { LW_MAX_MESSAGE = 2048 };

typedef struct {
    const char *type, *known_type; /* `type` is NULL until something fails. */
    size_t length, text_start;
    char message[LW_MAX_MESSAGE]; /* "Type: text" */
} lw_error;

/* Sets an error of a built-in type. It returns -1. */
int lw_fail(lw_error *error, const char *type, const char *format, ...) __attribute__((cold, format(printf, 3, 4)));
void lw_append(lw_error *error, const char *format, ...) __attribute__((cold, format(printf, 2, 3)));
/* `kernel` and `block` are NULL for a fault in the entry's own code. */
void lw_report_fault(lw_error *error, const lw_report *reports, const lw_fault *fault, const char *kernel,
                     const int64_t *block);
/* Makes it the calling thread's last error. It returns -1. */
int lw_keep_error(const lw_error *error);
const char *lw_last_error(void);

/* call.c */

typedef union {
    int64_t i;
    uint64_t u;
    double f;
    const void *pointer;
} lw_word;

/* Finds the context that a handle stands for. */
int lw_resolve(const lw_entry *entry, void *handle, lw_context **context, lw_error *error);
/* Runs an entry on arguments that have been checked. */
int lw_call(const lw_entry *entry, lw_context *context, const lw_word *arguments, lw_word *result,
            lw_error *error);

/* arguments.c */

/* An argument as any door hands it on. */
typedef struct {
    int64_t kind; /* As in lw_parameter, or 0 if `value.pointer` is a description of something else. */
    lw_word value;
} lw_argument;

/* Checks an entry's arguments and writes their words. Returns 0 or -1. */
int lw_take_arguments(const lw_entry *entry, const lw_argument *arguments, lw_word *words, lw_error *error);

/* doors.c */

typedef struct {
    int32_t type_index;
    uint32_t padding;
    lw_word value;
} lw_any; /* TVMFFIAny */

int lw_typed_door(const lw_entry *entry, void *handle, const lw_argument *arguments, lw_word *result);
int lw_classic_door(const lw_entry *entry, const TVMValue *args, const int *type_codes, int count,
                    TVMValue *result, int *result_code, void *handle);
int lw_ffi_door(const lw_entry *entry, void *handle, const lw_any *args, int32_t count, lw_any *result);

#endif
