/* Writes error messages, and keeps each thread's last one. */
#include <math.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "runtime.h"

/* A key and not a thread-local variable, whose first use aborts the process if memory is short.
 * Its destructor is libc's, so it outlives this library. */
static pthread_key_t last_error;
static int has_key;
static _Atomic int has_lost_error;

__attribute__((constructor(101))) static void make_key(void) {
    has_key = pthread_key_create(&last_error, free) == 0;
}

__attribute__((destructor(101))) static void drop_key(void) {
    if (!has_key) return;
    has_key = 0;
    free(pthread_getspecific(last_error));
    pthread_key_delete(last_error);
}

int lw_keep_error(const lw_error *error) {
    char *before = has_key ? pthread_getspecific(last_error) : NULL;
    char *copy = strdup(error->message);
    if (has_key && pthread_setspecific(last_error, copy) == 0) {
        free(before);
    } else {
        free(copy);
        copy = NULL;
    }
    if (!copy) has_lost_error = 1;
    return -1;
}

const char *lw_last_error(void) {
    const char *message = has_key ? pthread_getspecific(last_error) : NULL;
    if (message) return message;
    return has_lost_error ? "MemoryError: there was no room to keep the error" : "";
}

static void append_list(lw_error *error, const char *format, va_list values) {
    size_t room = LW_MAX_MESSAGE - error->length;
    int written = vsnprintf(error->message + error->length, room, format, values);
    if ((size_t)written < room) {
        error->length += (size_t)written;
        return;
    }
    /* Cut between two characters of UTF-8, and take nothing more. */
    size_t end = LW_MAX_MESSAGE - sizeof "...";
    while ((error->message[end] & 0xC0) == 0x80) end--;
    if (room > 1) strcpy(error->message + end, "...");
    error->length = LW_MAX_MESSAGE - 1;
}

void lw_append(lw_error *error, const char *format, ...) {
    va_list values;
    va_start(values, format);
    append_list(error, format, values);
    va_end(values);
}

static void start(lw_error *error, const char *type, const char *known_type) {
    error->type = type;
    error->known_type = known_type;
    error->length = 0;
    lw_append(error, "%s: ", type);
    error->text_start = error->length;
}

int lw_fail(lw_error *error, const char *type, const char *format, ...) {
    start(error, type, strcmp(type, "OverflowError") ? type : NULL);
    va_list values;
    va_start(values, format);
    append_list(error, format, values);
    va_end(values);
    return -1;
}

/* As Python writes it: with the fewest digits that read back the same. */
static void append_float(lw_error *error, double value) {
    if (!isfinite(value)) {
        lw_append(error, "%f", isnan(value) ? fabs(value) : value); /* Python shows no sign on a NaN. */
        return;
    }
    char text[32];
    int decimals = -1;
    do snprintf(text, sizeof text, "%.*e", ++decimals, value);
    while (decimals < 16 && strtod(text, NULL) != value);
    int exponent = atoi(strchr(text, 'e') + 1);
    if (exponent < -4 || exponent >= 16)
        lw_append(error, "%s", text);
    else
        lw_append(error, "%.*f", decimals > exponent ? decimals - exponent : 1, value);
}

static void append_value(lw_error *error, char kind, lw_word value) {
    if (kind == 'f') append_float(error, value.f);
    if (kind == 'b') lw_append(error, "%s", value.u & 1 ? "True" : "False");
    if (kind == 'i') lw_append(error, "%lld", (long long)value.i);
    if (kind == 'u') lw_append(error, "%llu", (unsigned long long)value.u);
}

void lw_report_fault(lw_error *error, const lw_report *reports, const lw_fault *fault, const char *kernel,
                     const int64_t *block) {
    const lw_report *report = &reports[fault->number];
    start(error, report->type, report->known_type);
    for (const lw_phrase *phrase = report->phrases; phrase->text; phrase++) {
        lw_append(error, "%s", phrase->text);
        if (phrase->kind) append_value(error, phrase->kind, (lw_word){.i = fault->values[phrase->position]});
    }
    if (kernel) {
        const int64_t *at = fault->thread;
        lw_append(error, "%sin thread (%d, %d, %d) of block (%d, %d, %d) of `%s`", report->before_thread,
                  (int)(at[0] % block[0]), (int)(at[1] % block[1]), (int)(at[2] % block[2]),
                  (int)(at[0] / block[0]), (int)(at[1] / block[1]), (int)(at[2] / block[2]), kernel);
    }
    lw_append(error, "%s", report->place);
}
