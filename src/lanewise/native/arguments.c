/* Packs the common kinds of arguments. runtime/launch/arguments.py does the same for all kinds. */
#include "exchange.h"

#include <numpy/arrayscalars.h>
#include <stddef.h>

enum { SCALAR = 1 << 24, READ_ONLY = 1 << 25, C_ORDER = 1 << 26, F_ORDER = 1 << 27 };
enum { ON_DEVICE = 1 << 28, FOREIGN = 1 << 29, OF_TORCH = 1 << 30, MAX_ADMITTED = 16 };
enum { OF_PYTHON = 1 << 23 }; /* Under literals="float32", Python's float is not NumPy's float64. */
#define MARK UINT32_C(0x80000000) /* With a count. The next two parts of the key are an address. */

/* Other types of arrays, which Python has met and found fit for this path. */
typedef struct {
    PyTypeObject *type;
    const ExchangeApi *api; /* NULL for a subclass of NumPy's array. */
    /* PyTorch's descriptors for the state that its DLTensors leave out, else NULL. */
    PyObject *requires_grad, *is_neg, *is_conj;
} Admitted;

static Admitted admitted[MAX_ADMITTED];

static Admitted *find_admitted(PyTypeObject *type) {
    for (Admitted *each = admitted; each < admitted + MAX_ADMITTED; each++)
        if (!each->type || each->type == type) return each;
    return NULL;
}

PyObject *admit(PyObject *Py_UNUSED(module), PyObject *args) {
    Admitted given = {0};
    if (!PyArg_ParseTuple(args, "O!|OOO", &PyType_Type, &given.type, &given.requires_grad, &given.is_neg, &given.is_conj))
        return NULL;
    if (given.requires_grad && (!tensor_owner_type || !given.is_conj || !Py_TYPE(given.requires_grad)->tp_descr_get)) Py_RETURN_NONE;
    if (!PyType_IsSubtype(given.type, &PyArray_Type) && !(given.api = exchange_api_of(given.type))) Py_RETURN_NONE;
    Admitted *place = find_admitted(given.type);
    if (!place || place->type) Py_RETURN_NONE;
    Py_INCREF(given.type);
    Py_XINCREF(given.requires_grad);
    Py_XINCREF(given.is_neg);
    Py_XINCREF(given.is_conj);
    *place = given;
    Py_RETURN_NONE;
}

static int has_room(const Packed *packed, const int64_t *cursor, int ndim) {
    return cursor + 1 + 2 * ndim <= packed->words + MAX_FAST_WORDS - MAX_FAST_ARGS; /* Scalars need no check. */
}

/* Steps over an array's words, and returns the span that `has_small_size` in runtime/launch/smallness.py tests. */
static double finish_array(Packed *packed, int64_t **cursor, int ndim) {
    const int64_t *shape = *cursor + 1, *strides = shape + ndim;
    double span = 0;
    for (int axis = 0; axis < ndim; axis++)
        span += (double)(shape[axis] ? shape[axis] : 1) * (strides[axis] ? fabs((double)strides[axis]) : 1);
    packed->key.small_sizes &= span <= (double)settings.small;
    *cursor += 1 + 2 * ndim;
    return span;
}

static uint32_t order_bits(int is_c, int is_f) {
    if (is_c) return C_ORDER;
    return is_f ? F_ORDER : 0;
}

static uint32_t add_torch_tensor(Packed *packed, const int64_t *words, PyObject *tensor) {
    packed->tensors[packed->tensor_count].object = tensor;
    packed->tensors[packed->tensor_count++].word = (int)(words - packed->words);
    return OF_TORCH;
}

/* As `tensor_of` in runtime/interop/pytorch.py. */
static uint32_t torch_bit(Packed *packed, const int64_t *words, PyObject *base) {
    while (base && Py_TYPE(base) != tensor_owner_type) base = PyArray_Check(base) ? PyArray_BASE((PyArrayObject *)base) : NULL;
    return base ? add_torch_tensor(packed, words, PyTuple_GET_ITEM(base, 0)) : 0;
}

/* Each `pack_` function returns the argument's part of the key, or 0. */

static uint32_t pack_array(Packed *packed, int64_t **cursor, PyArrayObject *array) {
    int ndim = PyArray_NDIM(array), type = PyArray_TYPE(array), flags = PyArray_FLAGS(array);
    int64_t *words = *cursor;
    if (!(PyTypeNum_ISNUMBER(type) || PyTypeNum_ISUSERDEF(type)) || PyArray_ISBYTESWAPPED(array)) return 0;
    if (!has_room(packed, words, ndim)) return 0;
    words[0] = (int64_t)PyArray_DATA(array);
    for (int axis = 0; axis < ndim; axis++) {
        words[1 + axis] = PyArray_DIM(array, axis);
        words[1 + ndim + axis] = PyArray_STRIDE(array, axis);
    }
    finish_array(packed, cursor, ndim);
    uint32_t order = order_bits(flags & NPY_ARRAY_C_CONTIGUOUS, flags & NPY_ARRAY_F_CONTIGUOUS);
    uint32_t of_torch = tensor_owner_type ? torch_bit(packed, words, PyArray_BASE(array)) : 0;
    return (uint32_t)(1 + type) | (uint32_t)ndim << 16 | order | of_torch | (flags & NPY_ARRAY_WRITEABLE ? 0 : READ_ONLY);
}

/* As NumPy has it, an axis of one item may have any stride. */
static int is_compact(const Tensor *tensor, int first, int step) {
    int64_t expected = 1;
    for (int n = 0, axis = first; n < tensor->ndim; n++, axis += step) {
        if (tensor->shape[axis] != 1 && tensor->strides[axis] != expected) return 0;
        expected *= tensor->shape[axis];
    }
    return 1;
}

/* Whatever is unusual about a tensor is left to Python, which has the messages. */
static uint32_t pack_tensor(Packed *packed, int64_t **cursor, const Tensor *tensor, uint64_t flags) {
    int ndim = tensor->ndim, itemsize = tensor->bits / 8;
    int64_t *words = *cursor;
    if (tensor->device_type != DL_CPU || tensor->lanes != 1 || flags & DL_COPIED || ndim < 0 || ndim > NPY_MAXDIMS ||
        (ndim && !(tensor->shape && tensor->strides)) || !tensor->data || !has_room(packed, words, ndim))
        return 0;
    words[0] = (int64_t)((uint64_t)tensor->data + tensor->byte_offset);
    double nbytes = itemsize;
    for (int axis = 0; axis < ndim; axis++) {
        int64_t extent = words[1 + axis] = tensor->shape[axis], *stride = &words[1 + ndim + axis];
        if (extent <= 0 || __builtin_mul_overflow(tensor->strides[axis], itemsize, stride)) return 0;
        nbytes *= (double)extent;
    }
    double span = finish_array(packed, cursor, ndim);
    if (span + nbytes + (double)tensor->byte_offset > 0x1p60) return 0; /* Sizes might overflow. */
    uint32_t order = order_bits(is_compact(tensor, ndim - 1, -1), is_compact(tensor, 0, 1));
    return FOREIGN | (uint32_t)(tensor->bits | tensor->code << 8 | ndim << 16) | order | (flags & DL_READ_ONLY ? READ_ONLY : 0);
}

static int is_false(PyObject *result) {
    Py_XDECREF(result);
    return result == Py_False;
}

static uint32_t pack_exchanged(Packed *packed, int64_t **cursor, PyObject *arg, const Admitted *kind) {
    if (kind->requires_grad && kind->api->borrow) { /* PyTorch has no read-only tensors, so needs no flags. */
        Tensor tensor;
        int is_plain = is_false(Py_TYPE(kind->requires_grad)->tp_descr_get(kind->requires_grad, arg, NULL)) &&
                       !kind->api->borrow(arg, &tensor) &&
                       is_false(PyObject_CallOneArg(kind->is_neg, arg)) && /* DLPack hides lazy negation. */
                       (tensor.code != DL_COMPLEX || is_false(PyObject_CallOneArg(kind->is_conj, arg)));
        const int64_t *words = *cursor;
        uint32_t key = is_plain ? pack_tensor(packed, cursor, &tensor, 0) : 0;
        return key ? key | add_torch_tensor(packed, words, arg) : 0;
    }
    VersionedTensor *managed = NULL;
    if (kind->requires_grad || kind->api->take(arg, &managed) || !managed) return 0;
    packed->held[packed->held_count++] = managed;
    return managed->major == DL_MAJOR ? pack_tensor(packed, cursor, &managed->tensor, managed->flags) : 0;
}

static uint32_t pack_integer(Packed *packed, int64_t *word, int64_t value, int type) {
    *word = value;
    packed->key.small_integers &= value == (int32_t)value;
    return SCALAR | (uint32_t)type;
}

static uint32_t pack_unsigned(Packed *packed, int64_t *word, uint64_t value, int type) {
    packed->key.small_integers &= value <= INT32_MAX;
    return pack_integer(packed, word, (int64_t)value, type);
}

static uint32_t pack_float(int64_t *word, double value, int type) {
    memcpy(word, &value, sizeof value);
    return SCALAR | (uint32_t)type;
}

static uint32_t pack_scalar(Packed *packed, int64_t *word, PyObject *arg) {
    PyTypeObject *type = Py_TYPE(arg);
    if (type == &PyLong_Type) {
        int overflow;
        int64_t value = PyLong_AsLongLongAndOverflow(arg, &overflow);
        return overflow ? 0 : pack_integer(packed, word, value, NPY_INT64);
    }
    if (type == &PyFloat_Type) return pack_float(word, PyFloat_AS_DOUBLE(arg), NPY_DOUBLE) | OF_PYTHON;
    if (type == &PyDoubleArrType_Type) return pack_float(word, PyFloat_AS_DOUBLE(arg), NPY_DOUBLE);
    if (type == &PyFloatArrType_Type) return pack_float(word, PyArrayScalar_VAL(arg, Float), NPY_FLOAT);
    if (type == &PyBool_Type) return pack_integer(packed, word, arg == Py_True, NPY_BOOL);
#define INTEGER(Name, NUMBER) \
    if (type == &Py##Name##ArrType_Type) return pack_integer(packed, word, PyArrayScalar_VAL(arg, Name), NUMBER);
    INTEGER(Int, NPY_INT)
    INTEGER(Long, NPY_LONG)
    INTEGER(LongLong, NPY_LONGLONG) /* On Windows this is int64, and `long` has 32 bits. */
    INTEGER(UInt, NPY_UINT)
    INTEGER(Short, NPY_SHORT)
    INTEGER(UShort, NPY_USHORT)
    INTEGER(Byte, NPY_BYTE)
    INTEGER(UByte, NPY_UBYTE)
    INTEGER(Bool, NPY_BOOL)
#undef INTEGER
    if (type == &PyULongArrType_Type) return pack_unsigned(packed, word, PyArrayScalar_VAL(arg, ULong), NPY_ULONG);
    if (type == &PyULongLongArrType_Type) return pack_unsigned(packed, word, PyArrayScalar_VAL(arg, ULongLong), NPY_ULONGLONG);
    return 0;
}

static uint32_t pack_single(Packed *packed, int64_t **cursor, PyObject *arg) {
    if (PyArray_CheckExact(arg)) return pack_array(packed, cursor, (PyArrayObject *)arg);
    uint32_t key = pack_scalar(packed, *cursor, arg);
    if (key) {
        ++*cursor;
        return key;
    }
    const Admitted *kind = find_admitted(Py_TYPE(arg));
    if (kind && kind->type)
        return kind->api ? pack_exchanged(packed, cursor, arg, kind) : pack_array(packed, cursor, (PyArrayObject *)arg);
    PyObject *host = PyObject_TypeCheck(arg, &ArrayBaseType) ? ((ArrayBase *)arg)->host : NULL;
    if (!host || !PyArray_CheckExact(host) || !(key = pack_array(packed, cursor, (PyArrayObject *)host))) return 0;
    return key | ON_DEVICE; /* Unlike a host array, it decides where the launch runs. */
}

static PyObject *readings;

PyObject *watch_composites(PyObject *Py_UNUSED(module), PyObject *given) {
    if (!PyDict_CheckExact(given)) return PyErr_Format(PyExc_TypeError, "expected a dict");
    Py_XSETREF(readings, Py_NewRef(given));
    Py_RETURN_NONE;
}

/* These add to the key themselves, and return whether they could. */

static int pack_any(Packed *packed, int64_t **cursor, PyObject *arg);

/* An object that decides the types. The kernel's translations keep it alive for as long as its routes. */
static void add_mark(Packed *packed, const void *object, Py_ssize_t count) {
    uint64_t address = (uintptr_t)object;
    uint32_t *key = packed->key.args + packed->key_count;
    key[0] = MARK | (uint32_t)count, key[1] = (uint32_t)address, key[2] = (uint32_t)(address >> 32);
    packed->key_count += 3;
}

static int pack_field(Packed *packed, int64_t **cursor, PyObject *name, PyObject *value) {
    if (!PyUnicode_CheckExact(name) || !PyUnicode_CHECK_INTERNED(name) || packed->arg_count == MAX_FAST_ARGS ||
        packed->field_count == MAX_FAST_ARGS)
        return 0;
    packed->fields[packed->field_count++] = Py_NewRef(value);
    int is_inert = PyUnicode_CheckExact(value) || PyList_CheckExact(value) || PyDict_CheckExact(value);
    add_mark(packed, name, is_inert);
    return is_inert || pack_any(packed, cursor, value);
}

static int pack_dataclass(Packed *packed, int64_t **cursor, PyObject *arg, PyObject *slots, PyObject *dict) {
    add_mark(packed, Py_TYPE(arg), dict ? PyDict_GET_SIZE(dict) : 0);
    int is_packed = 1;
    for (Py_ssize_t n = 0; is_packed && n < PyTuple_GET_SIZE(slots); n++) {
        PyObject *name = PyTuple_GET_ITEM(slots, n), *value = PyObject_GetAttr(arg, name);
        is_packed = value && pack_field(packed, cursor, name, value);
        Py_XDECREF(value);
    }
    PyObject *name, *value;
    for (Py_ssize_t next = 0; is_packed && dict && PyDict_Next(dict, &next, &name, &value);)
        is_packed = pack_field(packed, cursor, name, value);
    return is_packed;
}

static int pack_tuple(Packed *packed, int64_t **cursor, PyObject *tuple) {
    add_mark(packed, Py_TYPE(tuple), PyTuple_GET_SIZE(tuple));
    for (Py_ssize_t n = 0; n < PyTuple_GET_SIZE(tuple); n++)
        if (!pack_any(packed, cursor, PyTuple_GET_ITEM(tuple, n))) return 0;
    return 1;
}

/* As `taken_apart` in runtime/interop/composites.py. */
static int pack_composite(Packed *packed, int64_t **cursor, PyObject *arg, PyObject *reading) {
    PyObject *slots = PyTuple_GET_ITEM(reading, 0), *dict = NULL;
    if (slots == Py_None && !PyTuple_Check(arg)) { /* A device function. */
        add_mark(packed, arg, 0);
        return 1;
    }
    if (PyTuple_GET_ITEM(reading, 1) == Py_True && !(dict = PyObject_GenericGetDict(arg, NULL))) return 0;
    int is_packed = slots != Py_None ? pack_dataclass(packed, cursor, arg, slots, dict)
                                     : !(dict && PyDict_GET_SIZE(dict)) && pack_tuple(packed, cursor, arg);
    Py_XDECREF(dict);
    return is_packed;
}

static int pack_any(Packed *packed, int64_t **cursor, PyObject *arg) {
    if (packed->arg_count == MAX_FAST_ARGS) return 0; /* This bounds the key and the depth too. */
    packed->arg_count++;
    uint32_t key = pack_single(packed, cursor, arg);
    if (key) {
        packed->key.args[packed->key_count++] = key;
        return 1;
    }
    if (PyErr_Occurred()) return 0;
    if (arg == Py_None) {
        add_mark(packed, arg, 0);
        return 1;
    }
    PyObject *reading = readings ? PyDict_GetItem(readings, (PyObject *)Py_TYPE(arg)) : NULL;
    return reading && pack_composite(packed, cursor, arg, reading);
}

void release_arguments(Packed *packed) {
    while (packed->held_count) release_versioned(packed->held[--packed->held_count]);
    while (packed->field_count) Py_DECREF(packed->fields[--packed->field_count]);
}

int pack_arguments(Packed *packed, const Launcher *launcher, PyObject *const *args, Py_ssize_t count) {
    if (count > MAX_FAST_ARGS || PyContextVar_Get(settings.scope, NULL, &packed->key.scope) < 0) return 0;
    Py_DECREF(packed->key.scope); /* The context holds it for as long as this launch needs it. */
    packed->key.small_sizes = packed->key.small_integers = 1;
    for (int axis = 0; axis < 3; axis++) {
        packed->key.block[axis] = (int16_t)launcher->block[axis];
        packed->key.small_sizes &= launcher->grid[axis] * launcher->block[axis] <= settings.small;
    }
    int64_t *cursor = packed->words;
    packed->tensor_count = packed->arg_count = packed->key_count = 0;
    for (Py_ssize_t n = 0; n < count; n++) {
        packed->first_word[n] = (int16_t)(cursor - packed->words);
        if (!pack_any(packed, &cursor, args[n])) {
            PyErr_Clear(); /* A producer's: the general path will meet it again. */
            return 0;
        }
    }
    if (packed->tensor_count && !is_torch_at_rest()) {
        PyErr_Clear();
        return 0;
    }
    packed->word_count = (int)(cursor - packed->words);
    packed->key_size = (size_t)((char *)&packed->key.args[packed->key_count] - (char *)&packed->key);
    return 1;
}
