/* What a launch on PyTorch's tensors owes to PyTorch. runtime/interop/pytorch.py has the rules. */
#include "module.h"

PyTypeObject *tensor_owner_type;
static PyObject *increment_version;
static PyObject *questions; /* Functions that give something true while PyTorch follows operations. */
static PyObject *flags;     /* For other signs of that: a module's dict, a name, and its value at rest. */

PyObject *watch_torch(PyObject *Py_UNUSED(module), PyObject *args) {
    if (tensor_owner_type) Py_RETURN_NONE;
    PyTypeObject *type;
    if (!PyArg_ParseTuple(args, "O!OO!O!", &PyType_Type, &type, &increment_version, &PyTuple_Type, &questions, &PyTuple_Type, &flags))
        return NULL;
    Py_INCREF(args); /* Keeps all four for good. */
    tensor_owner_type = type;
    Py_RETURN_NONE;
}

int is_torch_at_rest(void) {
    for (Py_ssize_t n = 0; n < PyTuple_GET_SIZE(flags); n++) {
        PyObject **flag = &PyTuple_GET_ITEM(PyTuple_GET_ITEM(flags, n), 0);
        if (PyDict_GetItemWithError(flag[0], flag[1]) != flag[2]) return 0;
    }
    for (Py_ssize_t n = 0; n < PyTuple_GET_SIZE(questions); n++) {
        PyObject *answer = PyObject_CallNoArgs(PyTuple_GET_ITEM(questions, n));
        int is_no = answer && PyObject_Not(answer) == 1;
        Py_XDECREF(answer);
        if (!is_no) return 0;
    }
    return 1;
}

int note_writes(const Packed *packed, const char *is_written) {
    PyObject *written[MAX_FAST_ARGS];
    int count = 0;
    for (int n = 0; n < packed->tensor_count; n++)
        if (is_written[packed->tensors[n].word]) written[count++] = packed->tensors[n].object;
    if (!count) return 0;
    PyObject *tuple = PyTuple_New(count);
    if (!tuple) return -1;
    for (int n = 0; n < count; n++) PyTuple_SET_ITEM(tuple, n, Py_NewRef(written[n]));
    PyObject *result = PyObject_CallOneArg(increment_version, tuple);
    Py_DECREF(tuple);
    Py_XDECREF(result);
    return result ? 0 : -1;
}
