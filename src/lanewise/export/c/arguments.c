/* Checks an entry's arguments, and turns them into the words that its code takes. */
#include "runtime.h"

enum { CUDA = 2, CUDA_PINNED = 3, ROCM_PINNED = 11, MAX_AXES_SHOWN = 16 };

typedef struct {
    const lw_entry *entry;
    const lw_parameter *parameter;
    lw_error *error;
} subject;

#define REFUSE(about, type, format, ...)                                                              \
    lw_fail((about).error, type, "argument `%s` of `%s` must " format, (about).parameter->name, \
            (about).entry->name, __VA_ARGS__)

static void append_axes(lw_error *error, const char *label, const int64_t *values, int count) {
    lw_append(error, "%s (", label);
    for (int axis = 0; axis < count && axis < MAX_AXES_SHOWN; axis++)
        lw_append(error, axis ? ", %lld" : "%lld", (long long)values[axis]);
    if (count > MAX_AXES_SHOWN) lw_append(error, ", ...");
    lw_append(error, count == 1 ? ",)" : ")");
}

static int refuse_dtype(subject about, DLDataType given) {
    static const char *const names[] = {"int", "uint", "float", NULL, "bfloat", "complex", "bool"};
    const char *name = given.code <= kDLBool ? names[given.code] : NULL;
    REFUSE(about, "TypeError", "be %s, but its dtype is ", about.parameter->type);
    if (!name)
        lw_append(about.error, "DLPack's code %d with %d bits", given.code, given.bits);
    else if (given.code == kDLBool && given.bits == 8)
        lw_append(about.error, "bool");
    else
        lw_append(about.error, "%s%d", name, given.bits);
    if (given.lanes != 1) lw_append(about.error, " in %d lanes", given.lanes);
    return -1;
}

static int has_dtype(DLDataType given, DLDataType wanted) {
    int is_classic_bool = wanted.code == kDLBool && given.code == kDLUInt && given.bits == 1;
    return given.lanes == 1 && (is_classic_bool || (given.code == wanted.code && given.bits == wanted.bits));
}

/* As for NumPy, the stride of an axis of length 1 does not matter. */
static int is_compact(const lw_word *shape, const lw_word *strides, int ndim, int64_t step, char order) {
    for (int n = 0; n < ndim; n++) {
        int axis = order == 'C' ? ndim - 1 - n : n;
        if (shape[axis].i != 1 && strides[axis].i != step) return 0;
        step *= shape[axis].i;
    }
    return 1;
}

static int take_tensor(subject about, const DLTensor *tensor, lw_word *words) {
    const lw_parameter *wanted = about.parameter;
    if (!tensor) return REFUSE(about, "TypeError", "be %s, not NULL", wanted->type);
    int device = tensor->device.device_type, ndim = wanted->ndim;
    if (device != kDLCPU && device != CUDA_PINNED && device != ROCM_PINNED)
        return REFUSE(about, "ValueError", "be on the CPU, but it is on DLPack's device type %d%s", device,
                      device == CUDA ? " (CUDA)" : "");
    if (!has_dtype(tensor->dtype, wanted->dtype)) return refuse_dtype(about, tensor->dtype);
    if (tensor->ndim != ndim)
        return REFUSE(about, "TypeError", "be %s, of rank %d, but its rank is %d", wanted->type, ndim, tensor->ndim);
    if (ndim && !tensor->shape) return REFUSE(about, "ValueError", "be %s, but its shape is NULL", wanted->type);

    lw_word *shape = words + 1, *strides = shape + ndim;
    int64_t item_size = wanted->dtype.bits / 8, compact = item_size, reach = 0;
    int is_empty = 0, is_wild = 0;
    for (int axis = ndim; axis--;) {
        int64_t extent = shape[axis].i = tensor->shape[axis], span;
        strides[axis].i = compact;
        if (tensor->strides && __builtin_mul_overflow(tensor->strides[axis], item_size, &strides[axis].i)) {
            strides[axis].i = 0;
            is_wild |= extent > 1;
        }
        is_empty |= extent == 0;
        is_wild |= extent < 0 || __builtin_mul_overflow(compact, extent ? extent : 1, &compact) ||
                   __builtin_mul_overflow(strides[axis].i, extent ? extent - 1 : 0, &span) ||
                   (span < 0 ? __builtin_sub_overflow(reach, span, &reach) : __builtin_add_overflow(reach, span, &reach));
    }
    int is_misordered =
        !is_wild && !is_empty && wanted->layout != 'A' && !is_compact(shape, strides, ndim, item_size, wanted->layout);
    if (is_wild || is_misordered) {
        if (is_wild)
            REFUSE(about, "ValueError", "be %s, but no array has", wanted->type);
        else
            REFUSE(about, "ValueError", "be %s, which is %c-contiguous, but it has", wanted->type, wanted->layout);
        append_axes(about.error, " shape", tensor->shape, ndim);
        if (tensor->strides)
            append_axes(about.error, " and strides", tensor->strides, ndim);
        else
            lw_append(about.error, " and NULL strides, which mean C order");
        return -1;
    }
    words[0].u = (uintptr_t)tensor->data + tensor->byte_offset;
    if (!is_empty && !tensor->data) return REFUSE(about, "ValueError", "be %s, but its data is NULL", wanted->type);
    if (!is_empty && words[0].u & (uint64_t)(wanted->alignment - 1))
        return REFUSE(about, "ValueError", "be aligned to %d bytes, but it starts at %p", wanted->alignment,
                      words[0].pointer);
    return 1 + 2 * ndim;
}

static int take_integer(subject about, lw_argument given, lw_word *word) {
    const lw_parameter *wanted = about.parameter;
    int is_negative = given.kind == 'i' && given.value.i < 0;
    *word = given.value;
    if (is_negative ? given.value.i >= wanted->min : given.value.u <= wanted->max) return 1;
    return REFUSE(about, "OverflowError", "fit in %s, and %s%llu does not", wanted->type, is_negative ? "-" : "",
                  (unsigned long long)(is_negative ? -given.value.u : given.value.u));
}

static double as_double(lw_argument number) {
    if (number.kind == 'f') return number.value.f;
    return number.kind == 'u' ? (double)number.value.u : (double)number.value.i;
}

static const char *description(lw_argument given) {
    switch (given.kind) {
    case 'T': return "a tensor";
    case 'f': return "a float";
    case 'b': return "a bool";
    case 'i':
    case 'u': return "an integer";
    default: return given.value.pointer;
    }
}

/* Returns the number of words, or -1. */
static int take(subject about, lw_argument given, lw_word *words) {
    char wanted = about.parameter->kind;
    int is_whole = given.kind == 'b' || given.kind == 'i' || given.kind == 'u';
    if (wanted == 'T' && given.kind == 'T') return take_tensor(about, given.value.pointer, words);
    if (wanted == 'f' && (is_whole || given.kind == 'f')) {
        words->f = as_double(given);
        return 1;
    }
    if (wanted != 'T' && is_whole) return take_integer(about, given, words);
    return REFUSE(about, "TypeError", "be %s, not %s", about.parameter->type, description(given));
}

int lw_take_arguments(const lw_entry *entry, const lw_argument *arguments, lw_word *words, lw_error *error) {
    for (int position = 0; position < entry->parameter_count; position++) {
        int count = take((subject){entry, &entry->parameters[position], error}, arguments[position], words);
        if (count < 0) return -1;
        words += count;
    }
    return 0;
}
