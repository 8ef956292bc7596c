/* The three ways into an entry. Each decodes its own kind of arguments and reports errors its own way. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <string.h>

#include "runtime.h"

/* The classic loader fills this in, if it finds it. */
__attribute__((visibility("default"))) void (*__TVMAPISetLastError)(const char *message);

enum classic_code {
    CLASSIC_INT = 0, CLASSIC_UINT = 1, CLASSIC_FLOAT = 2, CLASSIC_POINTER = 3, CLASSIC_NULL = 4,
    CLASSIC_DLTENSOR = 7, CLASSIC_STRING = 11, CLASSIC_NDARRAY = 13, CLASSIC_BOOL = 15
};
enum ffi_index {
    FFI_NONE = 0, FFI_INT = 1, FFI_BOOL = 2, FFI_FLOAT = 3, FFI_POINTER = 4, FFI_DLTENSOR = 7, FFI_C_STRING = 8,
    FFI_SMALL_STRING = 11, FFI_STRING = 65, FFI_TENSOR = 70, FFI_ARRAY = 71, FFI_PYTHON_OBJECT = 74,
    FFI_BIG_INT = 78
};
enum { FFI_OBJECT_HEADER_BYTES = 24 };

static lw_argument other(const char *description) { return (lw_argument){0, {.pointer = description}}; }

static lw_argument from_classic(TVMValue given, int code) {
    lw_word value = {.i = given.v_int64};
    switch (code) {
    case CLASSIC_INT: return (lw_argument){'i', value};
    case CLASSIC_UINT: return (lw_argument){'u', value};
    case CLASSIC_FLOAT: return (lw_argument){'f', value};
    case CLASSIC_BOOL: return (lw_argument){'b', {.i = value.i != 0}};
    case CLASSIC_DLTENSOR:
    case CLASSIC_NDARRAY: return (lw_argument){'T', value};
    case CLASSIC_NULL: return other("NULL");
    case CLASSIC_POINTER: return other("an opaque pointer");
    case CLASSIC_STRING: return other("a string");
    default: return other("an object that is neither a number nor a tensor");
    }
}

static lw_argument from_ffi(lw_any given) {
    switch (given.type_index) {
    case FFI_INT: return (lw_argument){'i', given.value};
    case FFI_FLOAT: return (lw_argument){'f', given.value};
    case FFI_BOOL: return (lw_argument){'b', {.i = given.value.i != 0}};
    case FFI_DLTENSOR: return (lw_argument){'T', given.value};
    case FFI_TENSOR: return (lw_argument){'T', {.u = given.value.u ? given.value.u + FFI_OBJECT_HEADER_BYTES : 0}};
    case FFI_NONE: return other("None");
    case FFI_POINTER: return other("an opaque pointer");
    case FFI_C_STRING:
    case FFI_SMALL_STRING:
    case FFI_STRING: return other("a string");
    case FFI_ARRAY: return other("a list or tuple");
    case FFI_BIG_INT: return other("an integer outside int64");
    case FFI_PYTHON_OBJECT: return other("a Python object that TVM FFI cannot convert");
    default: return other("an object that is neither a number nor a tensor");
    }
}

/* A bool goes as an integer, because older loaders have no code for it. */
static enum classic_code classic_code_of(char result) {
    if (!result) return CLASSIC_NULL;
    return result == 'f' ? CLASSIC_FLOAT : CLASSIC_INT;
}

static enum ffi_index ffi_index_of(char result) {
    switch (result) {
    case 0: return FFI_NONE;
    case 'f': return FFI_FLOAT;
    case 'b': return FFI_BOOL;
    default: return FFI_INT;
    }
}

static int check_and_call(const lw_entry *entry, void *handle, const lw_argument *arguments, lw_word *result,
                          lw_error *error) {
    lw_context *context;
    lw_word words[entry->argument_words + 1];
    if (lw_resolve(entry, handle, &context, error) || lw_take_arguments(entry, arguments, words, error)) return -1;
    return lw_call(entry, context, words, result, error);
}

static inline int check_packing(const lw_entry *entry, int count, int has_arguments, int has_result, lw_error *error) {
    if (count != entry->parameter_count)
        return lw_fail(error, "TypeError", "`%s` takes %d argument%s, not %d: %s", entry->name, entry->parameter_count,
                       entry->parameter_count == 1 ? "" : "s", count, entry->signature);
    if (count && !has_arguments) return lw_fail(error, "ValueError", "the arguments of `%s` are NULL", entry->name);
    if (entry->result && !has_result)
        return lw_fail(error, "ValueError", "`%s` has a result, but the place for it is NULL", entry->name);
    return 0;
}

/* Both packed forms carry only signed integers. */
static int check_result(const lw_entry *entry, lw_word result, lw_error *error) {
    if (entry->result != 'u' || result.i >= 0) return 0;
    return lw_fail(error, "OverflowError", "the result of `%s` is %llu, and a packed call can return only an int64",
                   entry->name, (unsigned long long)result.u);
}

int lw_typed_door(const lw_entry *entry, void *handle, const lw_argument *arguments, lw_word *result) {
    lw_error error;
    return check_and_call(entry, handle, arguments, result, &error) ? lw_keep_error(&error) : 0;
}

int lw_classic_door(const lw_entry *entry, const TVMValue *args, const int *type_codes, int count,
                    TVMValue *result, int *result_code, void *handle) {
    lw_error error;
    lw_argument arguments[entry->parameter_count + 1];
    lw_word value = {0};
    int status = check_packing(entry, count, args && type_codes, result && result_code, &error);
    for (int n = 0; !status && n < count; n++) arguments[n] = from_classic(args[n], type_codes[n]);
    if (status || check_and_call(entry, handle, arguments, &value, &error) || check_result(entry, value, &error)) {
        if (__TVMAPISetLastError) __TVMAPISetLastError(error.message);
        return lw_keep_error(&error);
    }
    if (entry->result) result->v_int64 = value.i;
    if (result_code) *result_code = classic_code_of(entry->result);
    return 0;
}

/* Looked up each time, because TVM FFI may be loaded after this library, or never. */
static void raise_in_ffi(const lw_error *error) {
    void (*set_raised)(const char *, const char *) = dlsym(RTLD_DEFAULT, "TVMFFIErrorSetRaisedFromCStr");
    if (!set_raised) { /* It may have been loaded privately. The handle only counts a reference. */
        void *ffi = dlopen("libtvm_ffi.so", RTLD_LAZY | RTLD_NOLOAD);
        if (!ffi) return;
        set_raised = dlsym(ffi, "TVMFFIErrorSetRaisedFromCStr");
        dlclose(ffi);
    }
    /* A type that it does not know may get lost, so that one stays in the text. */
    int is_known = error->known_type && strcmp(error->type, error->known_type) == 0;
    if (set_raised)
        set_raised(error->known_type ? error->known_type : error->type, error->message + (is_known ? error->text_start : 0));
}

int lw_ffi_door(const lw_entry *entry, void *handle, const lw_any *args, int32_t count, lw_any *result) {
    lw_error error;
    lw_argument arguments[entry->parameter_count + 1];
    lw_word value = {0};
    int status = check_packing(entry, count, args != NULL, result != NULL, &error);
    for (int n = 0; !status && n < count; n++) arguments[n] = from_ffi(args[n]);
    if (status || check_and_call(entry, handle, arguments, &value, &error) || check_result(entry, value, &error)) {
        raise_in_ffi(&error);
        return lw_keep_error(&error);
    }
    if (result) *result = (lw_any){ffi_index_of(entry->result), 0, value};
    return 0;
}
