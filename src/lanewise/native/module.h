/* What the files of the Python extension share. */
#ifndef LANEWISE_MODULE_H
#define LANEWISE_MODULE_H

#define PY_SSIZE_T_CLEAN
#include <Python.h>

#define NPY_NO_DEPRECATED_API NPY_1_7_API_VERSION
#define PY_ARRAY_UNIQUE_SYMBOL lanewise_numpy_api
#ifndef LANEWISE_IMPORTS_NUMPY
#define NO_IMPORT_ARRAY
#endif
#include <numpy/arrayobject.h>

#include "launch.h"

/* The base of lw.Array. `host` is the NumPy view of an array on the CPU, else NULL or None. */
typedef struct {
    PyObject_HEAD
    PyObject *host;
} ArrayBase;

/* `kernel[grid, block, stream, shared]`. */
typedef struct {
    PyObject_HEAD
    vectorcallfunc call;
    PyObject *dispatcher, *stream;
    PyObject *loans; /* Bytes of `lw_loan`, or NULL. */
    int64_t grid[3], block[3], shared;
} Launcher;

/* A kernel in executable memory. Its Python subclass keeps that alive and defines `_fail`. */
typedef struct {
    PyObject_HEAD
    const lw_kernel *kernel;
    _Atomic float pace;
    /* Once its launches have taken `trial_ns` in all, they go to the method `_try`. 0 means never. */
    long long busy_ns, trial_ns;
    Py_ssize_t word_count;
    char is_serial; /* Runs its blocks in order, on the caller's thread alone. */
} Executable;

/* Given once by `configure`. */
typedef struct {
    PyObject *scope; /* A ContextVar. Its value is part of what picks a kernel's variant. */
    long long max_grid[3], max_block[3], max_threads, max_shared, small;
} Settings;

extern Settings settings;
extern PyTypeObject ArrayBaseType, DispatcherType, ExecutableType, LauncherType;

/* Launches without the GIL. Returns None, or NULL with an exception set. */
PyObject *run_executable(Executable *executable, Launcher *launcher, const int64_t *words);

enum { MAX_FAST_ARGS = 128, MAX_FAST_WORDS = 1024, MAX_FAST_KEYS = 1024 }; /* Members count as arguments. */

/* A launch's arguments as words, and a key that tells the variants of a kernel apart. */
typedef struct {
    int64_t words[MAX_FAST_WORDS];
    int16_t first_word[MAX_FAST_ARGS];
    struct VersionedTensor *held[MAX_FAST_ARGS]; /* DLPack tensors that are ours to release. */
    PyObject *fields[MAX_FAST_ARGS]; /* References of ours: another thread may rebind a field during the launch. */
    int held_count, field_count, word_count, tensor_count, arg_count, key_count;
    struct {
        PyObject *object; /* Borrowed: the argument is, or holds, this tensor of PyTorch's. */
        int word;
    } tensors[MAX_FAST_ARGS];
    size_t key_size;
    struct {
        PyObject *scope;
        int16_t block[3];
        uint8_t small_sizes, small_integers;
        uint32_t args[MAX_FAST_KEYS];
    } key;
} Packed;

/* Returns 0, with no exception set, if an argument needs the general path in Python. */
int pack_arguments(Packed *packed, const Launcher *launcher, PyObject *const *args, Py_ssize_t count);

/* Set `held_count` and `field_count` to 0 before packing, and call this after the launch, whether packing worked or not. */
void release_arguments(Packed *packed);

/* `admit(type)`: lets the fast path take a subclass of NumPy's array, or a type with DLPack's C API. */
PyObject *admit(PyObject *module, PyObject *args);

/* `watch_composites(readings)`: the dict of runtime/interop/composites.py. */
PyObject *watch_composites(PyObject *module, PyObject *readings);

/* `TensorOwner` in runtime/interop/pytorch.py, or NULL until `watch_torch` has been called. */
extern PyTypeObject *tensor_owner_type;
PyObject *watch_torch(PyObject *module, PyObject *args);

/* Whether PyTorch is surely neither tracing nor in forward mode. If not, an exception may be set. */
int is_torch_at_rest(void);

/* Moves the versions of the tensors whose first word is marked. Returns -1 with an exception set. */
int note_writes(const Packed *packed, const char *is_written);

/* Whether a kernel has printed what `write_printed` has not yet taken. It needs no GIL. */
extern _Atomic int has_printed;

/* Writes that to `sys.stdout`. Returns -1 with an exception set; one that was set before stays. */
int write_printed(void);
int set_up_printing(void);

/* Stands in for `dprintf`, which an exported library calls itself. */
int print_later(int descriptor, const char *format, ...);

/* Adds the functions of exchange.c. */
int add_exchange(PyObject *module);

#endif
