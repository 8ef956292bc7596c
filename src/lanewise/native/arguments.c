/* Packs the common kinds of arguments. runtime/arguments.py does the same for all kinds. */
#include "module.h"

#include <numpy/arrayscalars.h>
#include <stddef.h>

enum { SCALAR = 1 << 24, READ_ONLY = 1 << 25, C_ORDER = 1 << 26, F_ORDER = 1 << 27, ON_DEVICE = 1 << 28 };

/* Each of these returns the argument's part of the key, or 0. */

static uint32_t pack_array(Packed *packed, int64_t **cursor, PyArrayObject *array) {
    int ndim = PyArray_NDIM(array), type = PyArray_TYPE(array), flags = PyArray_FLAGS(array);
    int64_t *words = *cursor;
    if (!PyTypeNum_ISNUMBER(type) || PyArray_ISBYTESWAPPED(array)) return 0;
    if (words + 1 + 2 * ndim > packed->words + MAX_FAST_WORDS - MAX_FAST_ARGS) return 0;
    words[0] = (int64_t)PyArray_DATA(array);
    double span = 0;
    for (int axis = 0; axis < ndim; axis++) {
        int64_t extent = words[1 + axis] = PyArray_DIM(array, axis);
        int64_t stride = words[1 + ndim + axis] = PyArray_STRIDE(array, axis);
        span += (double)(extent ? extent : 1) * (stride ? fabs((double)stride) : 1);
    }
    packed->key.small_sizes &= span <= (double)settings.small;
    *cursor += 1 + 2 * ndim;
    uint32_t order = flags & NPY_ARRAY_C_CONTIGUOUS ? C_ORDER : flags & NPY_ARRAY_F_CONTIGUOUS ? F_ORDER : 0;
    return (uint32_t)(1 + type) | (uint32_t)ndim << 16 | order | (flags & NPY_ARRAY_WRITEABLE ? 0 : READ_ONLY);
}

static uint32_t pack_integer(Packed *packed, int64_t *word, int64_t value, int type) {
    *word = value;
    packed->key.small_integers &= value == (int32_t)value;
    return SCALAR | (uint32_t)type;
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
    if (type == &PyFloat_Type || type == &PyDoubleArrType_Type)
        return pack_float(word, PyFloat_AS_DOUBLE(arg), NPY_DOUBLE);
    if (type == &PyFloatArrType_Type) return pack_float(word, PyArrayScalar_VAL(arg, Float), NPY_FLOAT);
    if (type == &PyBool_Type) return pack_integer(packed, word, arg == Py_True, NPY_BOOL);
#define INTEGER(Name, NUMBER) \
    if (type == &Py##Name##ArrType_Type) return pack_integer(packed, word, PyArrayScalar_VAL(arg, Name), NUMBER);
    INTEGER(Int, NPY_INT)
    INTEGER(Long, NPY_LONG)
    INTEGER(UInt, NPY_UINT)
    INTEGER(Short, NPY_SHORT)
    INTEGER(UShort, NPY_USHORT)
    INTEGER(Byte, NPY_BYTE)
    INTEGER(UByte, NPY_UBYTE)
    INTEGER(Bool, NPY_BOOL)
#undef INTEGER
    if (type == &PyULongArrType_Type) {
        uint64_t value = PyArrayScalar_VAL(arg, ULong);
        packed->key.small_integers &= value <= INT32_MAX;
        return pack_integer(packed, word, (int64_t)value, NPY_ULONG);
    }
    return 0;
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
    for (Py_ssize_t n = 0; n < count; n++) {
        PyObject *arg = args[n];
        packed->first_word[n] = (int16_t)(cursor - packed->words);
        if (!PyArray_CheckExact(arg) && PyObject_TypeCheck(arg, &ArrayBaseType)) arg = ((ArrayBase *)arg)->host;
        if (!arg) return 0;
        packed->key.args[n] = PyArray_CheckExact(arg) ? pack_array(packed, &cursor, (PyArrayObject *)arg)
                                                      : pack_scalar(packed, cursor++, arg);
        if (!packed->key.args[n]) return 0;
        if (arg != args[n]) packed->key.args[n] |= ON_DEVICE; /* It decides where the launch runs. */
    }
    packed->key_size = (size_t)((char *)&packed->key.args[count] - (char *)&packed->key);
    return 1;
}
