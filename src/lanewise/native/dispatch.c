/* `kernel[grid, block](...)` without Python, for launches like one that Python has seen.
 *
 * The Dispatcher's subclass defines `_configure(key)` and `_launch(launcher, args, kwargs)`, which
 * handle everything else, errors included. */
#include "module.h"

#include <structmember.h>

enum { MAX_ROUTES = 32 };

/* What a signature asks of an integer argument. */
typedef struct {
    int arg, to_double;
    long long min, max;
} Conversion;

/* A value of the launch that the size of a shared or local array was computed from. */
typedef struct {
    int64_t position, value;
} Guard;

/* All but `scope` and `executable` are bytes. */
typedef struct {
    PyObject *key, *scope, *executable; /* `scope` is held because the key has its address. */
    PyObject *conversions, *guards, *separation;
    PyObject *is_written; /* A flag for each word, if the key has one of PyTorch's tensors. */
    PyObject *captured;   /* Words that follow those of the arguments. */
} Route;

/* A global or a captured variable that a kernel was compiled with. All three are borrowed. */
typedef struct {
    PyObject *holder, *key, *value; /* The holder is a dict, or a cell and then there is no key. */
    Py_ssize_t position;            /* As `PyDict_Next` counts. */
    uint64_t version;               /* Of the dict when the slot last held, or 0. */
} Slot;

typedef struct {
    PyObject_HEAD
    PyObject *slots, *watched; /* Bytes of slots or NULL, and the tuple that keeps them alive. */
    Route routes[MAX_ROUTES];
    int next_route;
    char is_instrumented; /* Its code is what coverage needs. */
} Dispatcher;

/* It changes with each store to the dict. 0 if there is none: Python 3.12 has deprecated it. */
static uint64_t version_of(const Slot *slot) {
#if PY_VERSION_HEX < 0x030C0000
    if (slot->key) return ((PyDictObject *)slot->holder)->ma_version_tag;
#endif
    return 0;
}

static int slots_hold(PyObject *slots) {
    Slot *each = (Slot *)PyBytes_AS_STRING(slots);
    for (size_t n = (size_t)PyBytes_GET_SIZE(slots) / sizeof *each; n--; each++) {
        uint64_t version = version_of(each);
        if (version && version == each->version) continue;
        PyObject *key = NULL, *value = NULL;
        Py_ssize_t position = each->position;
        if (PyCell_Check(each->holder)) value = PyCell_GET(each->holder);
        else PyDict_Next(each->holder, &position, &key, &value);
        if (key != each->key || value != each->value) return 0;
        each->version = version;
    }
    return 1;
}

/* `_watch(((holder, name, value), ...))`: a launch calls `_review_constants` once one is untrue. */
static PyObject *dispatcher_watch(Dispatcher *self, PyObject *watched) {
    Py_ssize_t count = PyTuple_Size(watched);
    PyObject *slots = count > 0 ? PyBytes_FromStringAndSize(NULL, count * (Py_ssize_t)sizeof(Slot)) : NULL;
    if (count && !slots) return NULL;
    for (Py_ssize_t n = 0; n < count; n++) {
        Slot slot = {0};
        PyObject *name, *key;
        if (!PyArg_ParseTuple(PyTuple_GET_ITEM(watched, n), "OUO", &slot.holder, &name, &slot.value)) {
            Py_DECREF(slots);
            return NULL;
        }
        if (PyType_Check(slot.holder)) slot.holder = ((PyTypeObject *)slot.holder)->tp_dict;
        for (Py_ssize_t next = 0; !slot.key && PyDict_Next(slot.holder, &next, &key, NULL);)
            if (PyUnicode_Check(key) && !PyUnicode_Compare(key, name)) slot.key = key;
            else slot.position = next;
        ((Slot *)PyBytes_AS_STRING(slots))[n] = slot;
    }
    Py_XSETREF(self->slots, slots);
    Py_XSETREF(self->watched, Py_NewRef(watched));
    Py_RETURN_NONE;
}

static int convert(Packed *packed, PyObject *conversions) {
    const Conversion *each = (const Conversion *)PyBytes_AS_STRING(conversions);
    for (size_t n = (size_t)PyBytes_GET_SIZE(conversions) / sizeof *each; n--; each++) {
        int64_t *word = &packed->words[packed->first_word[each->arg]];
        if (*word < each->min || *word > each->max) return 0;
        double number = (double)*word;
        if (each->to_double) memcpy(word, &number, sizeof number);
    }
    return 1;
}

/* In the order of `launch_values` in runtime/launch/translation.py. */
static int64_t launch_value(const Launcher *launcher, const Packed *packed, int64_t position) {
    if (position < 3) return launcher->grid[position];
    if (position < 6) return launcher->block[position - 3];
    return position == 6 ? launcher->shared : packed->words[position - 7];
}

static int guards_hold(PyObject *guards, const Launcher *launcher, const Packed *packed) {
    const Guard *each = (const Guard *)PyBytes_AS_STRING(guards);
    for (size_t n = (size_t)PyBytes_GET_SIZE(guards) / sizeof *each; n--; each++)
        if (launch_value(launcher, packed, each->position) != each->value) return 0;
    return 1;
}

typedef struct {
    int64_t word, ndim, itemsize, is_written;
} ArrayWords;

typedef struct {
    int64_t start, stop;
} Span;

static Span span_of(const ArrayWords *array, const int64_t *words) {
    const int64_t *shape = words + array->word + 1, *strides = shape + array->ndim;
    Span span = {words[array->word], words[array->word] + array->itemsize};
    for (int axis = 0; axis < array->ndim; axis++) {
        if (!shape[axis]) return (Span){0, 0};
        int64_t reach = (shape[axis] - 1) * strides[axis];
        *(reach < 0 ? &span.start : &span.stop) += reach;
    }
    return span;
}

static int are_separate(const ArrayWords *arrays, size_t count, const int64_t *words) {
    Span spans[MAX_FAST_WORDS];
    for (size_t n = 0; n < count; n++) spans[n] = span_of(arrays + n, words);
    for (size_t n = 0; n < count; n++)
        for (size_t other = 0; arrays[n].is_written && other < count; other++)
            if (other != n && spans[n].start < spans[other].stop && spans[other].start < spans[n].stop) return 0;
    return 1;
}

/* Whether the arrays overlap as in an earlier launch. runtime/launch/separation.py has the rule. */
static int separation_is_same(PyObject *separation, const Packed *packed) {
    if (!separation) return 1;
    size_t count = (size_t)PyBytes_GET_SIZE(separation) / sizeof(ArrayWords);
    const int64_t *outcome = (const int64_t *)PyBytes_AS_STRING(separation);
    return !count || are_separate((const ArrayWords *)(outcome + 1), count, packed->words) == *outcome;
}

static Route *find_route(Dispatcher *dispatcher, const Launcher *launcher, const Packed *packed) {
    for (Route *route = dispatcher->routes; route < dispatcher->routes + MAX_ROUTES && route->key; route++)
        if ((size_t)PyBytes_GET_SIZE(route->key) == packed->key_size &&
            memcmp(PyBytes_AS_STRING(route->key), &packed->key, packed->key_size) == 0 &&
            guards_hold(route->guards, launcher, packed) && separation_is_same(route->separation, packed))
            return route;
    return NULL;
}

static PyObject *launch_in_python(Launcher *self, PyObject *const *args, Py_ssize_t count, PyObject *names) {
    PyObject *tuple = PyTuple_New(count);
    if (!tuple) return NULL;
    for (Py_ssize_t n = 0; n < count; n++) PyTuple_SET_ITEM(tuple, n, Py_NewRef(args[n]));
    PyObject *keywords = PyDict_New();
    for (Py_ssize_t n = 0; keywords && names && n < PyTuple_GET_SIZE(names); n++)
        if (PyDict_SetItem(keywords, PyTuple_GET_ITEM(names, n), args[count + n]) < 0) Py_CLEAR(keywords);
    return PyObject_CallMethod(self->dispatcher, "_launch", "ONN", self, tuple, keywords);
}

/* Whether coverage.py may be measuring, which it can start to do after a route was remembered. */
static int is_traced(void) {
    if (PyThreadState_Get()->c_tracefunc) return 1;
#if PY_VERSION_HEX >= 0x030C0000
    static PyObject *get_tool, *coverage_id;
    if (!get_tool) {
        PyObject *monitoring = PySys_GetObject("monitoring");
        coverage_id = monitoring ? PyObject_GetAttrString(monitoring, "COVERAGE_ID") : NULL;
        get_tool = coverage_id ? PyObject_GetAttrString(monitoring, "get_tool") : NULL;
    }
    PyObject *tool = get_tool ? PyObject_Vectorcall(get_tool, &coverage_id, 1, NULL) : NULL;
    if (!tool) PyErr_Clear();
    int is_taken = tool != Py_None;
    Py_XDECREF(tool);
    return is_taken;
#else
    return 0;
#endif
}

static PyObject *launcher_call(PyObject *callable, PyObject *const *args, size_t flagged, PyObject *names) {
    Launcher *self = (Launcher *)callable;
    Py_ssize_t count = PyVectorcall_NARGS(flagged);
    PyObject *slots = ((Dispatcher *)self->dispatcher)->slots;
    if (slots && !slots_hold(slots)) {
        PyObject *reviewed = PyObject_CallMethod(self->dispatcher, "_review_constants", NULL);
        if (!reviewed) return NULL;
        Py_DECREF(reviewed);
    }
    Packed packed;
    packed.held_count = packed.field_count = 0;
    int may_repeat = ((Dispatcher *)self->dispatcher)->is_instrumented || !is_traced();
    if (may_repeat && !names && self->stream == Py_None && pack_arguments(&packed, self, args, count)) {
        Route *route = find_route((Dispatcher *)self->dispatcher, self, &packed);
        if (route && convert(&packed, route->conversions)) {
            Executable *executable = (Executable *)route->executable;
            if (executable->kernel->static_shared + self->shared <= settings.max_shared) {
                Py_INCREF(executable);
                size_t captured_bytes = (size_t)PyBytes_GET_SIZE(route->captured);
                if (captured_bytes) memcpy(packed.words + packed.word_count, PyBytes_AS_STRING(route->captured), captured_bytes);
                int has_failed = packed.tensor_count && note_writes(&packed, PyBytes_AS_STRING(route->is_written));
                PyObject *result = has_failed ? NULL : run_executable(executable, self, packed.words);
                Py_DECREF(executable);
                release_arguments(&packed);
                return result;
            }
        }
    }
    release_arguments(&packed);
    return launch_in_python(self, args, count, names);
}

static int read_count(PyObject *number, int64_t *out, long long min, long long max) {
    int overflow;
    if (!PyLong_CheckExact(number)) return 0;
    *out = PyLong_AsLongLongAndOverflow(number, &overflow);
    return !overflow && min <= *out && *out <= max;
}

static int read_shape(PyObject *shape, int64_t *out, long long min, const long long *max) {
    out[1] = out[2] = 1;
    if (!PyTuple_CheckExact(shape)) return read_count(shape, out, min, max[0]);
    Py_ssize_t count = PyTuple_GET_SIZE(shape);
    int valid = 1 <= count && count <= 3;
    for (Py_ssize_t n = 0; valid && n < count; n++) valid = read_count(PyTuple_GET_ITEM(shape, n), out + n, min, max[n]);
    return valid;
}

/* Takes only plain integers within the limits, and a stream only if `_configure` has seen it. */
static int read_configuration(Launcher *launcher, PyObject *key, int is_checked) {
    if (!PyTuple_CheckExact(key)) return 0;
    Py_ssize_t count = PyTuple_GET_SIZE(key);
    int64_t *grid = launcher->grid, *block = launcher->block, zero;
    launcher->shared = 0;
    if (count < 2 || count > 4 || !read_shape(PyTuple_GET_ITEM(key, 0), grid, 0, settings.max_grid) ||
        !read_shape(PyTuple_GET_ITEM(key, 1), block, 1, settings.max_block) ||
        block[0] * block[1] * block[2] > settings.max_threads ||
        (count == 4 && !read_count(PyTuple_GET_ITEM(key, 3), &launcher->shared, 0, settings.max_shared)))
        return 0;
    if (is_checked) {
        Py_SETREF(launcher->stream, Py_NewRef(PyTuple_GET_ITEM(key, 2)));
        return 1;
    }
    /* Only Python checks the limit on all threads, which so few blocks cannot reach. */
    return grid[0] * grid[1] * grid[2] < INT64_C(1) << 50 && (count == 2 || read_count(PyTuple_GET_ITEM(key, 2), &zero, 0, 0));
}

static PyObject *dispatcher_subscript(PyObject *self, PyObject *key) {
    Launcher *launcher = PyObject_GC_New(Launcher, &LauncherType);
    if (!launcher) return NULL;
    launcher->call = launcher_call;
    launcher->dispatcher = Py_NewRef(self);
    launcher->stream = Py_NewRef(Py_None);
    launcher->loans = NULL;
    PyObject_GC_Track(launcher);
    if (read_configuration(launcher, key, 0)) return (PyObject *)launcher;
    PyObject *checked = PyObject_CallMethod(self, "_configure", "(O)", key);
    if (checked && !read_configuration(launcher, checked, 1))
        PyErr_SetString(PyExc_SystemError, "_configure gave a shape that is out of range");
    Py_XDECREF(checked);
    if (PyErr_Occurred()) Py_CLEAR(launcher);
    return (PyObject *)launcher;
}

static void clear_route(Route *route) {
    Route old = *route;
    *route = (Route){0};
    Py_XDECREF(old.key);
    Py_XDECREF(old.scope);
    Py_XDECREF(old.executable);
    Py_XDECREF(old.conversions);
    Py_XDECREF(old.guards);
    Py_XDECREF(old.separation);
    Py_XDECREF(old.is_written);
    Py_XDECREF(old.captured);
}

/* `positions` holds an int64 for each guard. */
static PyObject *make_guards(PyObject *positions, const Launcher *launcher, const Packed *packed) {
    size_t count = (size_t)PyBytes_GET_SIZE(positions) / sizeof(int64_t);
    PyObject *guards = PyBytes_FromStringAndSize(NULL, (Py_ssize_t)(count * sizeof(Guard)));
    for (size_t n = 0; guards && n < count; n++) {
        int64_t position = ((const int64_t *)PyBytes_AS_STRING(positions))[n];
        ((Guard *)PyBytes_AS_STRING(guards))[n] = (Guard){position, launch_value(launcher, packed, position)};
    }
    return guards;
}

static PyObject *dispatcher_remember(Dispatcher *self, PyObject *arguments) {
    PyObject *launcher, *args, *executable, *conversions, *positions, *is_written, *captured, *separation = NULL;
    int small_sizes, small_integers;
    if (!PyArg_ParseTuple(arguments, "O!O!O!ppSSSS|S", &LauncherType, &launcher, &PyTuple_Type, &args, &ExecutableType,
                          &executable, &small_sizes, &small_integers, &conversions, &positions, &is_written, &captured,
                          &separation))
        return NULL;
    Packed packed;
    packed.held_count = packed.field_count = 0;
    int is_packed = pack_arguments(&packed, (Launcher *)launcher, &PyTuple_GET_ITEM(args, 0), PyTuple_GET_SIZE(args));
    release_arguments(&packed);
    if (!is_packed || small_sizes > packed.key.small_sizes || small_integers > packed.key.small_integers ||
        find_route(self, (Launcher *)launcher, &packed) ||
        (packed.tensor_count && PyBytes_GET_SIZE(is_written) < packed.word_count) ||
        packed.word_count + PyBytes_GET_SIZE(captured) / 8 > MAX_FAST_WORDS)
        Py_RETURN_NONE;
    PyObject *key = PyBytes_FromStringAndSize((char *)&packed.key, (Py_ssize_t)packed.key_size);
    PyObject *guards = key ? make_guards(positions, (Launcher *)launcher, &packed) : NULL;
    if (!guards) {
        Py_XDECREF(key);
        return NULL;
    }
    Route *route = &self->routes[self->next_route], old = *route;
    self->next_route = (self->next_route + 1) % MAX_ROUTES;
    *route = (Route){key, Py_NewRef(packed.key.scope), Py_NewRef(executable), Py_NewRef(conversions),
                     guards, Py_XNewRef(separation), Py_NewRef(is_written), Py_NewRef(captured)};
    clear_route(&old);
    Py_RETURN_NONE;
}

static int dispatcher_traverse(Dispatcher *self, visitproc visit, void *arg) {
    Py_VISIT(self->watched);
    for (int n = 0; n < MAX_ROUTES; n++) {
        Py_VISIT(self->routes[n].scope);
        Py_VISIT(self->routes[n].executable);
    }
    return 0;
}

static void clear_routes(Dispatcher *self) {
    for (int n = 0; n < MAX_ROUTES; n++) clear_route(&self->routes[n]);
    self->next_route = 0;
}

static int dispatcher_clear(Dispatcher *self) {
    Py_CLEAR(self->slots);
    Py_CLEAR(self->watched);
    clear_routes(self);
    return 0;
}

static PyObject *dispatcher_forget(Dispatcher *self, PyObject *Py_UNUSED(ignored)) {
    clear_routes(self);
    Py_RETURN_NONE;
}

static void dispatcher_dealloc(Dispatcher *self) {
    PyObject_GC_UnTrack(self);
    dispatcher_clear(self);
    Py_TYPE(self)->tp_free(self);
}

PyTypeObject DispatcherType = {
    PyVarObject_HEAD_INIT(NULL, 0)
    .tp_name = "lanewise._native.Dispatcher",
    .tp_basicsize = sizeof(Dispatcher),
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE | Py_TPFLAGS_HAVE_GC,
    .tp_new = PyType_GenericNew,
    .tp_dealloc = (destructor)dispatcher_dealloc,
    .tp_traverse = (traverseproc)dispatcher_traverse,
    .tp_clear = (inquiry)dispatcher_clear,
    .tp_as_mapping = &(PyMappingMethods){.mp_subscript = dispatcher_subscript},
    .tp_members = (PyMemberDef[]){{"_is_instrumented", T_BOOL, offsetof(Dispatcher, is_instrumented), 0, NULL}, {0}},
    .tp_methods = (PyMethodDef[]){
        {"_remember", (PyCFunction)dispatcher_remember, METH_VARARGS, NULL},
        {"_watch", (PyCFunction)dispatcher_watch, METH_O, NULL},
        {"_forget", (PyCFunction)dispatcher_forget, METH_NOARGS, NULL},
        {0}},
};

static PyObject *launcher_shape(PyObject *self, void *offset) {
    const long long *shape = (const long long *)((char *)self + (size_t)offset);
    return Py_BuildValue("LLL", shape[0], shape[1], shape[2]);
}

static int launcher_traverse(Launcher *self, visitproc visit, void *arg) {
    Py_VISIT(self->dispatcher);
    Py_VISIT(self->stream);
    return 0;
}

static void launcher_dealloc(Launcher *self) {
    PyObject_GC_UnTrack(self);
    Py_DECREF(self->dispatcher);
    Py_DECREF(self->stream);
    Py_XDECREF(self->loans);
    PyObject_GC_Del(self);
}

/* Only once, since a running launch reads them without the GIL. */
static PyObject *launcher_lend(Launcher *self, PyObject *loans) {
    if (self->loans || !PyBytes_Check(loans)) return PyErr_Format(PyExc_SystemError, "a launcher takes bytes of loans once");
    self->loans = Py_NewRef(loans);
    Py_RETURN_NONE;
}

PyTypeObject LauncherType = {
    PyVarObject_HEAD_INIT(NULL, 0)
    .tp_name = "lanewise._native.Launcher",
    .tp_doc = "A kernel with a launch shape. Call it with the kernel's arguments.\n\n"
              "`dispatcher` is the kernel. `griddim`, `blockdim`, `stream` and `sharedmem` are\n"
              "what stood between the brackets.",
    .tp_basicsize = sizeof(Launcher),
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_GC | Py_TPFLAGS_HAVE_VECTORCALL,
    .tp_vectorcall_offset = offsetof(Launcher, call),
    .tp_call = PyVectorcall_Call,
    .tp_dealloc = (destructor)launcher_dealloc,
    .tp_traverse = (traverseproc)launcher_traverse,
    .tp_members = (PyMemberDef[]){
        {"dispatcher", T_OBJECT, offsetof(Launcher, dispatcher), READONLY, NULL},
        {"stream", T_OBJECT, offsetof(Launcher, stream), READONLY, NULL},
        {"sharedmem", T_LONGLONG, offsetof(Launcher, shared), READONLY, NULL},
        {0}},
    .tp_methods = (PyMethodDef[]){{"_lend", (PyCFunction)launcher_lend, METH_O, NULL}, {0}},
    .tp_getset = (PyGetSetDef[]){
        {"griddim", launcher_shape, NULL, NULL, (void *)offsetof(Launcher, grid)},
        {"blockdim", launcher_shape, NULL, NULL, (void *)offsetof(Launcher, block)},
        {0}},
};
