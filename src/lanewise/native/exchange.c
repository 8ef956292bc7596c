/* DLPack capsules: who owns a tensor, and when its deleter runs. runtime/interop/dlpack.py has the rules. */
#include "exchange.h"

#include <stdatomic.h>

static const char LEGACY[] = "dltensor", VERSIONED[] = "dltensor_versioned";
static const char USED_LEGACY[] = "used_dltensor", USED_VERSIONED[] = "used_dltensor_versioned";

/* Ours to others.
 *
 * A deleter may be called on any thread at any time, but a thread that asks for the GIL during or
 * after shutdown is ended or crashes. So an exit handler closes a gate and waits for those inside;
 * later deleters leak. */

static atomic_int gate_closed, inside_gate;

static void release_owner(PyObject *owner) {
    inside_gate++;
    if (!gate_closed && Py_IsInitialized()) {
        PyGILState_STATE state = PyGILState_Ensure();
        Py_DECREF(owner);
        PyGILState_Release(state);
    }
    inside_gate--;
}

static PyObject *close_gate(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(args)) {
    gate_closed = 1;
    Py_BEGIN_ALLOW_THREADS
    while (inside_gate > 0) lw_sleep_ns(100000);
    Py_END_ALLOW_THREADS
    Py_RETURN_NONE;
}

static void empty_gate(void) { inside_gate = 0; } /* A forked child has no other threads. */

static void delete_legacy(LegacyTensor *managed) {
    release_owner(managed->context);
    free(managed);
}

static void delete_versioned(VersionedTensor *managed) {
    release_owner(managed->context);
    free(managed);
}

void release_versioned(VersionedTensor *managed) {
    PyObject *type, *value, *traceback;
    PyErr_Fetch(&type, &value, &traceback);
    if (managed->deleter) managed->deleter(managed);
    PyErr_Restore(type, value, traceback);
}

static void release_legacy(LegacyTensor *managed) {
    PyObject *type, *value, *traceback;
    PyErr_Fetch(&type, &value, &traceback);
    if (managed->deleter) managed->deleter(managed);
    PyErr_Restore(type, value, traceback);
}

/* For a capsule that nobody has consumed. A producer's library may be gone during shutdown. */
static void destroy_capsule(PyObject *capsule) {
    if (!Py_IsInitialized()) return;
    if (PyCapsule_IsValid(capsule, VERSIONED)) release_versioned(PyCapsule_GetPointer(capsule, VERSIONED));
    else if (PyCapsule_IsValid(capsule, LEGACY)) release_legacy(PyCapsule_GetPointer(capsule, LEGACY));
}

/* `layout` gives the shape and strides, and keeps the memory alive. */
static PyObject *make_capsule(PyObject *Py_UNUSED(module), PyObject *args) {
    PyArrayObject *layout;
    Tensor tensor = {.lanes = 1};
    unsigned long long data, byte_offset, flags;
    int versioned;
    if (!PyArg_ParseTuple(args, "O!(KK)(ii)(bb)Kp", &PyArray_Type, &layout, &data, &byte_offset, &tensor.device_type,
                          &tensor.device_id, &tensor.code, &tensor.bits, &flags, &versioned))
        return NULL;
    int ndim = tensor.ndim = PyArray_NDIM(layout);
    size_t head = versioned ? sizeof(VersionedTensor) : sizeof(LegacyTensor);
    char *managed = malloc(head + (2 * (size_t)ndim + 1) * sizeof(int64_t));
    if (!managed) return PyErr_NoMemory();
    tensor.data = (void *)data;
    tensor.byte_offset = byte_offset;
    tensor.shape = (int64_t *)(managed + head);
    tensor.strides = tensor.shape + ndim;
    for (int axis = 0; axis < ndim; axis++) {
        tensor.shape[axis] = PyArray_DIM(layout, axis);
        tensor.strides[axis] = PyArray_STRIDE(layout, axis) / PyArray_ITEMSIZE(layout);
    }
    if (versioned) *(VersionedTensor *)managed = (VersionedTensor){DL_MAJOR, DL_MINOR, layout, delete_versioned, flags, tensor};
    else *(LegacyTensor *)managed = (LegacyTensor){tensor, layout, delete_legacy};
    PyObject *capsule = PyCapsule_New(managed, versioned ? VERSIONED : LEGACY, destroy_capsule);
    if (capsule) Py_INCREF(layout);
    else free(managed);
    return capsule;
}

/* Others' to us. */

static PyObject *integers(const int64_t *values, int count) {
    if (!values && count) Py_RETURN_NONE;
    PyObject *tuple = PyTuple_New(count);
    for (int n = 0; tuple && n < count; n++) {
        PyObject *item = PyLong_FromLongLong(values[n]);
        if (item) PyTuple_SET_ITEM(tuple, n, item);
        else Py_CLEAR(tuple);
    }
    return tuple;
}

/* Takes ownership, and returns the fields of `Tensor` in runtime/interop/dlpack.py. */
static PyObject *adopt(void *managed, int is_versioned) {
    VersionedTensor *versioned = managed;
    PyObject *owner = PyCapsule_New(managed, is_versioned ? VERSIONED : LEGACY, destroy_capsule), *fields = NULL;
    if (!owner) {
        is_versioned ? release_versioned(managed) : release_legacy(managed);
        return NULL;
    }
    const Tensor *t = is_versioned ? &versioned->tensor : &((LegacyTensor *)managed)->tensor;
    if (is_versioned && versioned->major != DL_MAJOR)
        PyErr_Format(PyExc_BufferError, "the tensor has DLPack version %u.%u, and only major version %d is understood",
                     versioned->major, versioned->minor, DL_MAJOR);
    else if (t->ndim < 0 || t->ndim > NPY_MAXDIMS)
        PyErr_Format(PyExc_BufferError, "a DLPack tensor's rank must be from 0 to %d, not %d", NPY_MAXDIMS, t->ndim);
    else if (t->ndim && !t->shape)
        PyErr_Format(PyExc_BufferError, "a DLPack tensor of rank %d has a NULL shape", t->ndim);
    else
        fields = Py_BuildValue("O(II)KK(ii)(iii)NNK", owner, is_versioned ? versioned->major : 0,
                               is_versioned ? versioned->minor : 0, (unsigned long long)t->data,
                               (unsigned long long)t->byte_offset, t->device_type, t->device_id, t->code, t->bits, t->lanes,
                               integers(t->shape, t->ndim), integers(t->strides, t->ndim),
                               (unsigned long long)(is_versioned ? versioned->flags : 0));
    Py_DECREF(owner);
    return fields;
}

static PyObject *take_capsule(PyObject *Py_UNUSED(module), PyObject *capsule) {
    if (PyCapsule_IsValid(capsule, USED_VERSIONED) || PyCapsule_IsValid(capsule, USED_LEGACY))
        return PyErr_Format(PyExc_BufferError, "this DLPack capsule was used already; each can be consumed only once");
    int is_versioned = PyCapsule_IsValid(capsule, VERSIONED);
    if (!is_versioned && !PyCapsule_IsValid(capsule, LEGACY))
        return PyErr_Format(PyExc_TypeError, "expected a DLPack capsule, not %R", capsule);
    void *managed = PyCapsule_GetPointer(capsule, is_versioned ? VERSIONED : LEGACY);
    if (PyCapsule_SetName(capsule, is_versioned ? USED_VERSIONED : USED_LEGACY) < 0) return NULL;
    return adopt(managed, is_versioned);
}

const ExchangeApi *exchange_api_of(PyTypeObject *type) {
    PyObject *capsule = PyObject_GetAttrString((PyObject *)type, "__dlpack_c_exchange_api__");
    const ExchangeApi *api = capsule ? PyCapsule_GetPointer(capsule, "dlpack_exchange_api") : NULL;
    Py_XDECREF(capsule); /* The table lives for ever. */
    PyErr_Clear();
    while (api && api->major != DL_MAJOR) api = api->previous;
    return api;
}

static PyObject *exchange_failed(PyObject *object) {
    if (PyErr_Occurred()) return NULL;
    return PyErr_Format(PyExc_BufferError, "the DLPack exchange API of %s failed", Py_TYPE(object)->tp_name);
}

static PyObject *take_exchanged(PyObject *Py_UNUSED(module), PyObject *object) {
    const ExchangeApi *api = exchange_api_of(Py_TYPE(object));
    VersionedTensor *managed = NULL;
    if (!api) Py_RETURN_NONE;
    return api->take(object, &managed) || !managed ? exchange_failed(object) : adopt(managed, 1);
}

static PyObject *work_stream(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *object;
    int device_type, device_id;
    void *stream = NULL;
    if (!PyArg_ParseTuple(args, "O(ii)", &object, &device_type, &device_id)) return NULL;
    const ExchangeApi *api = exchange_api_of(Py_TYPE(object));
    if (!api) Py_RETURN_NONE;
    return api->work_stream(device_type, device_id, &stream) ? exchange_failed(object) : PyLong_FromVoidPtr(stream);
}

static PyMethodDef functions[] = {
    {"close_gate", close_gate, METH_NOARGS, NULL},
    {"make_capsule", make_capsule, METH_VARARGS, NULL},
    {"take_capsule", take_capsule, METH_O, NULL},
    {"take_exchanged", take_exchanged, METH_O, NULL},
    {"work_stream", work_stream, METH_VARARGS, NULL},
    {0}};

int add_exchange(PyObject *module) {
    lw_at_fork(NULL, NULL, empty_gate);
    return PyModule_AddFunctions(module, functions);
}
