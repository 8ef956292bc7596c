/* The extension `lanewise._native`: its set-up, and the step from Python to the pool. */
#define LANEWISE_IMPORTS_NUMPY
#include "module.h"

#include <structmember.h>

Settings settings;
static lw_pool *pool, *serial_pool; /* Never destroyed: a daemon thread may be launching at exit. */

/* Only it runs signal handlers. Other threads need not wait for the GIL during a launch. */
static unsigned long main_thread;

static void become_main_thread(void) { main_thread = PyThread_get_thread_ident(); }

/* Shows what the kernel has printed so far, and runs signal handlers, so that Ctrl-C ends a launch. */
static int attend_to_python(void *thread_state) {
    if (!has_printed && PyThread_get_thread_ident() != main_thread) return 0;
    PyEval_RestoreThread(thread_state);
    int failed = (has_printed && write_printed()) || PyErr_CheckSignals();
    PyEval_SaveThread();
    return failed;
}

PyObject *run_executable(Executable *executable, Launcher *launcher, const int64_t *words) {
    if (executable->trial_ns && executable->busy_ns >= executable->trial_ns)
        return PyObject_CallMethod((PyObject *)executable, "_try", "Oy#", launcher, (const char *)words,
                                   8 * executable->word_count);
    lw_launch launch;
    launch.kernel = executable->kernel;
    launch.args = words;
    memcpy(launch.grid, launcher->grid, sizeof launch.grid);
    memcpy(launch.block, launcher->block, sizeof launch.block);
    launch.dynamic_shared = launcher->shared;
    launch.pace = &executable->pace;
    launch.allocator = NULL;
    launch.loans = launcher->loans ? (const lw_loan *)PyBytes_AS_STRING(launcher->loans) : NULL;
    launch.loan_count = launcher->loans ? PyBytes_GET_SIZE(launcher->loans) / (Py_ssize_t)sizeof(lw_loan) : 0;
    launch.interrupted = attend_to_python;
    launch.context = PyEval_SaveThread();
    enum lw_status status = lw_run(executable->is_serial ? serial_pool : pool, &launch);
    PyEval_RestoreThread(launch.context);
    executable->busy_ns += launch.elapsed_ns;
    if (has_printed && write_printed()) return NULL;
    if (status == LW_OK) Py_RETURN_NONE;
    if (status == LW_INTERRUPTED) return NULL;
    return PyObject_CallMethod((PyObject *)executable, "_fail", "Oiy#", launcher, (int)status, (char *)&launch.fault,
                               (Py_ssize_t)(status == LW_FAULT ? sizeof launch.fault : 0));
}

static PyObject *executable_run(Executable *self, PyObject *args) {
    Launcher *launcher;
    PyObject *words;
    if (!PyArg_ParseTuple(args, "O!S", &LauncherType, &launcher, &words)) return NULL;
    return run_executable(self, launcher, (const int64_t *)PyBytes_AS_STRING(words));
}

static int executable_init(Executable *self, PyObject *args, PyObject *Py_UNUSED(keywords)) {
    unsigned long long address;
    if (!PyArg_ParseTuple(args, "K", &address)) return -1;
    self->kernel = (const lw_kernel *)address;
    return 0;
}

PyTypeObject ExecutableType = {
    PyVarObject_HEAD_INIT(NULL, 0)
    .tp_name = "lanewise._native.Executable",
    .tp_basicsize = sizeof(Executable),
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE,
    .tp_new = PyType_GenericNew,
    .tp_init = (initproc)executable_init,
    .tp_members = (PyMemberDef[]){
        {"_is_serial", T_BOOL, offsetof(Executable, is_serial), 0, NULL},
        {"_busy_ns", T_LONGLONG, offsetof(Executable, busy_ns), 0, NULL},
        {"_trial_ns", T_LONGLONG, offsetof(Executable, trial_ns), 0, NULL},
        {"_word_count", T_PYSSIZET, offsetof(Executable, word_count), 0, NULL},
        {0}},
    .tp_methods = (PyMethodDef[]){{"_run", (PyCFunction)executable_run, METH_VARARGS, NULL}, {0}},
};

static void array_dealloc(ArrayBase *self) {
    Py_XDECREF(self->host);
    Py_TYPE(self)->tp_free(self);
}

PyTypeObject ArrayBaseType = {
    PyVarObject_HEAD_INIT(NULL, 0)
    .tp_name = "lanewise._native.ArrayBase",
    .tp_basicsize = sizeof(ArrayBase),
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE,
    .tp_new = PyType_GenericNew,
    .tp_dealloc = (destructor)array_dealloc,
    .tp_members = (PyMemberDef[]){{"_host", T_OBJECT, offsetof(ArrayBase, host), 0, NULL}, {0}},
};

static PyObject *configure(PyObject *Py_UNUSED(module), PyObject *args) {
    Settings given;
    long long *grid = given.max_grid, *block = given.max_block;
    if (!PyArg_ParseTuple(args, "O!(LLL)(LLL)LLL", &PyContextVar_Type, &given.scope, grid, grid + 1, grid + 2, block,
                          block + 1, block + 2, &given.max_threads, &given.max_shared, &given.small))
        return NULL;
    Py_INCREF(given.scope);
    settings = given;
    Py_RETURN_NONE;
}

static PyObject *start_pool(PyObject *Py_UNUSED(module), PyObject *args) {
    int threads;
    if (!PyArg_ParseTuple(args, "ik", &threads, &main_thread)) return NULL;
    if (!pool && lw_at_fork(NULL, NULL, become_main_thread)) return PyErr_NoMemory();
    if (!serial_pool && !(serial_pool = lw_pool_create(1))) return PyErr_NoMemory();
    if (!pool && !(pool = lw_pool_create(threads))) return PyErr_NoMemory();
    Py_RETURN_NONE;
}

/* Bytes at an address as a NumPy array, which keeps `owner` alive. */
static PyObject *bytes_at(PyObject *Py_UNUSED(module), PyObject *args) {
    unsigned long long address;
    npy_intp size;
    int writable;
    PyObject *owner;
    if (!PyArg_ParseTuple(args, "KnpO", &address, &size, &writable, &owner)) return NULL;
    PyObject *array = PyArray_New(&PyArray_Type, 1, &size, NPY_UINT8, NULL, (void *)address, 0,
                                  writable ? NPY_ARRAY_WRITEABLE : 0, NULL);
    if (array && PyArray_SetBaseObject((PyArrayObject *)array, Py_NewRef(owner)) < 0) Py_CLEAR(array);
    return array;
}

static PyObject *address_of(PyObject *Py_UNUSED(module), PyObject *array) {
    if (!PyArray_Check(array)) return PyErr_Format(PyExc_TypeError, "expected a NumPy array");
    return PyLong_FromVoidPtr(PyArray_DATA((PyArrayObject *)array));
}

static PyObject *memory_info(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(args)) {
    int64_t free_bytes, total_bytes;
    lw_memory_info(&free_bytes, &total_bytes);
    return Py_BuildValue("LL", (long long)free_bytes, (long long)total_bytes);
}

/* What generated code calls in place of the C library's functions of these names. */
static PyObject *replacements(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(args)) {
    return Py_BuildValue("{sNsN}", "dprintf", PyLong_FromVoidPtr(print_later), "msync", PyLong_FromVoidPtr(lw_probe_page));
}

static struct PyModuleDef definition = {
    PyModuleDef_HEAD_INIT,
    .m_name = "lanewise._native",
    .m_size = -1,
    .m_methods = (PyMethodDef[]){
        {"address_of", address_of, METH_O, NULL},
        {"admit", admit, METH_VARARGS, NULL},
        {"bytes_at", bytes_at, METH_VARARGS, NULL},
        {"configure", configure, METH_VARARGS, NULL},
        {"memory_info", memory_info, METH_NOARGS, NULL},
        {"replacements", replacements, METH_NOARGS, NULL},
        {"start_pool", start_pool, METH_VARARGS, NULL},
        {"watch_composites", watch_composites, METH_O, NULL},
        {"watch_torch", watch_torch, METH_VARARGS, NULL},
        {0}},
};

PyMODINIT_FUNC PyInit__native(void) {
    import_array();
    PyObject *module = PyModule_Create(&definition);
    PyTypeObject *types[] = {&ArrayBaseType, &DispatcherType, &ExecutableType, &LauncherType};
    for (size_t n = 0; module && n < sizeof types / sizeof *types; n++)
        if (PyModule_AddType(module, types[n]) < 0) Py_CLEAR(module);
    if (module && add_exchange(module) < 0) Py_CLEAR(module);
    if (module && set_up_printing() < 0) Py_CLEAR(module);
    return module;
}
