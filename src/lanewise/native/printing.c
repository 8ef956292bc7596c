/* What kernels print, on its way to `sys.stdout`.
 *
 * The pool's threads never take the GIL. They add to one buffer, which a launching thread writes
 * out while it waits and when its kernel has ended. */
#include "module.h"

#include <stdarg.h>
#include <stdio.h>

static lw_mutex lock = LW_MUTEX_AT_REST;
static char *text; /* NULL unless something waits. */
static size_t length, room;
_Atomic int has_printed;

/* Gives the number of bytes that it has added to the text, or -1 without memory. */
static int append(const char *format, va_list values) {
    for (size_t needed = 0;;) {
        if (length + needed >= room) {
            size_t wanted = 2 * (length + needed) + BUFSIZ;
            char *grown = realloc(text, wanted);
            if (!grown) return -1;
            text = grown, room = wanted;
        }
        va_list copy;
        va_copy(copy, values);
        int written = lw_format(text + length, room - length, format, copy);
        va_end(copy);
        if (written < 0) return -1;
        needed = (size_t)written;
        if (length + needed < room) return length += needed, written;
    }
}

int print_later(int descriptor, const char *format, ...) {
    va_list values;
    va_start(values, format);
    lw_lock(&lock);
    int written = append(format, values);
    if (written < 0) written = vprintf(format, values); /* Out of order is better than lost. */
    has_printed = text != NULL;
    lw_unlock(&lock);
    va_end(values);
    return written;
}

/* The caller frees it. NULL if nothing waits. */
static char *take_text(size_t *taken_length) {
    lw_lock(&lock);
    char *taken = text;
    *taken_length = length;
    text = NULL, length = room = 0, has_printed = 0;
    lw_unlock(&lock);
    return taken;
}

/* Python's own `print` knows what to do with any `sys.stdout`, None included. */
static int print_now(const char *bytes, size_t count) {
    PyObject *builtins = PyImport_ImportModule("builtins");
    PyObject *print = builtins ? PyObject_GetAttrString(builtins, "print") : NULL;
    PyObject *args = print ? Py_BuildValue("(N)", PyUnicode_DecodeUTF8(bytes, (Py_ssize_t)count, "replace")) : NULL;
    PyObject *keywords = args ? Py_BuildValue("{sssO}", "end", "", "flush", Py_True) : NULL;
    PyObject *result = keywords ? PyObject_Call(print, args, keywords) : NULL;
    int status = result ? 0 : -1;
    PyObject *held[] = {builtins, print, args, keywords, result};
    for (size_t n = 0; n < sizeof held / sizeof *held; n++) Py_XDECREF(held[n]);
    return status;
}

int write_printed(void) {
    size_t count;
    char *bytes = take_text(&count);
    if (!bytes) return 0;
    PyObject *type, *error, *traceback;
    PyErr_Fetch(&type, &error, &traceback);
    int status = print_now(bytes, count);
    free(bytes);
    if (type) PyErr_Restore(type, error, traceback);
    return status;
}

static void before_fork(void) { lw_lock(&lock); }
static void after_fork(void) { lw_unlock(&lock); }

/* What waits is the parent's to write. */
static void start_child(void) {
    size_t count;
    after_fork();
    free(take_text(&count));
}

int set_up_printing(void) {
    if (lw_at_fork(before_fork, after_fork, start_child)) return PyErr_NoMemory(), -1;
    return 0;
}
