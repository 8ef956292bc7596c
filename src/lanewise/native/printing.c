/* What kernels print, on its way to `sys.stdout`.
 *
 * The pool's threads never take the GIL. They add to one buffer, which a launching thread writes
 * out while it waits and when its kernel has ended. */
#include "module.h"

#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static FILE *stream; /* Grows `text`. It is open while anything waits. */
static char *text;
static size_t length;
_Atomic int has_printed;

/* Stands in for `dprintf`, which an exported library calls itself. */
static int print_later(int descriptor, const char *format, ...) {
    va_list values;
    va_start(values, format);
    pthread_mutex_lock(&lock);
    if (!stream) stream = open_memstream(&text, &length);
    int written = stream ? vfprintf(stream, format, values) : vdprintf(descriptor, format, values);
    has_printed = stream != NULL;
    pthread_mutex_unlock(&lock);
    va_end(values);
    return written;
}

/* The caller frees it. NULL if nothing waits. */
static char *take_text(size_t *taken_length) {
    pthread_mutex_lock(&lock);
    if (stream) fclose(stream);
    char *taken = text;
    *taken_length = length;
    stream = NULL, text = NULL, has_printed = 0;
    pthread_mutex_unlock(&lock);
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

static void before_fork(void) { pthread_mutex_lock(&lock); }
static void after_fork(void) { pthread_mutex_unlock(&lock); }

/* What waits is the parent's to write. */
static void start_child(void) {
    size_t count;
    after_fork();
    free(take_text(&count));
}

int add_printing(PyObject *module) {
    if (pthread_atfork(before_fork, after_fork, start_child)) return PyErr_NoMemory(), -1;
    return PyModule_AddIntConstant(module, "PRINT_ADDRESS", (long)print_later);
}
