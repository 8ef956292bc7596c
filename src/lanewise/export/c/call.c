/* Runs an entry's own code, and holds the `lw_host_` functions that this code calls. */
#include <stdatomic.h>
#include <string.h>

#include "runtime.h"

enum { RECURSION_BYTES = 256 << 10, STACK_MARGIN_BYTES = 32 << 10, ALIGNMENT = 64 };

/* It stands in front of a temporary's elements. */
typedef struct temporary {
    _Alignas(ALIGNMENT) struct temporary *earlier;
    size_t bytes; /* With this header. */
    int64_t serial;
    int is_kept;
} temporary;

typedef struct {
    lw_worker worker; /* First, because it is what generated code passes. */
    const lw_entry *entry;
    lw_context *context;
    lw_error *error;
    lw_word *words;
    temporary *latest;
    int64_t allocated;
} call;

/* Where the entry writes a launch's arguments, and at last its result. */
void *lw_host_words(call *self) { return self->words; }

void *lw_host_allocate(call *self, int64_t wanted, int64_t zeroed) {
    size_t bytes = sizeof(temporary) + ((size_t)wanted + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT;
    temporary *made = lw_allocate(self->context->allocator, bytes);
    if (!made) return NULL;
    if ((uintptr_t)made % ALIGNMENT) {
        lw_fail(self->error, "ValueError", "the allocator of `%s`'s context returned %p, which is not aligned "
                "to %d bytes", self->entry->name, (void *)made, ALIGNMENT);
        lw_deallocate(self->context->allocator, made, bytes);
        return NULL;
    }
    *made = (temporary){self->latest, bytes, self->allocated++, 0};
    self->latest = made;
    return zeroed ? memset(made + 1, 0, (size_t)wanted) : made + 1;
}

/* A loop takes a mark before it starts. Each iteration keeps the arrays that it carries, and
 * releases the other temporaries made since the mark. */

int64_t lw_host_mark(call *self) { return self->allocated; }

void lw_host_keep(call *self, int64_t mark, const void *pointer) {
    for (temporary *each = self->latest; each && each->serial >= mark; each = each->earlier)
        each->is_kept |= (uintptr_t)pointer - (uintptr_t)(each + 1) <= each->bytes - sizeof *each;
}

void lw_host_release(call *self, int64_t mark) {
    for (temporary **link = &self->latest, *each; (each = *link) && each->serial >= mark;) {
        if (each->is_kept) {
            each->is_kept = 0;
            link = &each->earlier;
        } else {
            *link = each->earlier;
            lw_deallocate(self->context->allocator, each, each->bytes);
        }
    }
}

static int serves(const lw_variant *variant, int64_t facts, int64_t x, int64_t y, int64_t z) {
    const int64_t *block = variant->block;
    return !(variant->needs & ~facts) && (!block[0] || (block[0] == x && block[1] == y && block[2] == z));
}

/* The entry has checked the shape against the limits. Returns 0, or -1 with the error set. */
int64_t lw_host_launch(call *self, int64_t number, int64_t facts, int64_t grid_x, int64_t grid_y, int64_t grid_z,
                       int64_t x, int64_t y, int64_t z, int64_t dynamic_shared) {
    const lw_site *site = &lw_library.sites[number];
    const lw_variant *variant = site->variants;
    while (!serves(variant, facts, x, y, z)) variant++;
    lw_context *context = self->context;
    lw_launch launch; /* Not cleared, which would be a good part of a short call's time. */
    _Static_assert(offsetof(lw_launch, fault) == 15 * 8, "set each field before `fault`");
    launch.interrupted = NULL;
    launch.context = NULL;
    launch.loans = NULL, launch.loan_count = 0;
    launch.kernel = variant->code[lw_level];
    launch.args = &self->words->i;
    launch.grid[0] = grid_x, launch.grid[1] = grid_y, launch.grid[2] = grid_z;
    launch.block[0] = x, launch.block[1] = y, launch.block[2] = z;
    launch.dynamic_shared = dynamic_shared;
    launch.pace = &context->paces[variant->pace];
    launch.allocator = context->allocator;

    lw_error *error = self->error;
    const char *entry = self->entry->name;
    int64_t shared = launch.kernel->static_shared + dynamic_shared;
    if (shared > lw_library.max_shared)
        return lw_fail(error, "ValueError", "`%s` launches `%s` with %lld bytes of shared memory; the limit is %lld",
                       entry, site->kernel, (long long)shared, (long long)lw_library.max_shared);
    if (atomic_fetch_add(&context->launches, 1) < 0)
        return lw_fail(error, "RuntimeError", "`%s` was called after its library had shut down", entry);
    enum lw_status status = lw_run(context->pool, &launch);
    atomic_fetch_sub(&context->launches, 1);
    if (status == LW_OK) return 0;
    if (status == LW_NO_MEMORY)
        return lw_fail(error, "MemoryError", "there is not enough memory for the shared and local arrays of `%s`, "
                       "which `%s` launches", site->kernel, entry);
    if (status == LW_STARVED)
        return lw_fail(error, "ValueError", "deadlock: the running blocks of `%s`, which `%s` launches, wait for one "
                       "that has not started, and no more can run at once", site->kernel, entry);
    if (status != LW_FAULT)
        return lw_fail(error, "ValueError", "deadlock: each thread of a block of `%s`, which `%s` launches, waits "
                       "for another", site->kernel, entry);
    lw_report_fault(error, variant->reports, &launch.fault, site->kernel, launch.block);
    return -1;
}

static int never_stop(lw_worker *worker) {
    (void)worker;
    return 0;
}

/* The caller's thread may have a small stack. Only an entry that recurses has to ask. */
static int64_t recursion_bytes(const lw_entry *entry) {
    if (entry->code->stack_bytes < RECURSION_BYTES) return RECURSION_BYTES;
    int64_t left = lw_stack_left() - STACK_MARGIN_BYTES;
    return left < 0 ? 0 : left < RECURSION_BYTES ? left : RECURSION_BYTES;
}

int lw_call(const lw_entry *entry, lw_context *context, const lw_word *arguments, lw_word *result,
            lw_error *error) {
    lw_word words[entry->most_words], frame[entry->code->frame_bytes / 8 + 1];
    call self;
    self.worker.args = &arguments->i;
    for (int axis = 0; axis < 3; axis++) self.worker.grid[axis] = self.worker.block[axis] = 1;
    self.worker.poll = never_stop;
    self.worker.stack_limit = (char *)((uintptr_t)&self - (uintptr_t)recursion_bytes(entry));
    self.worker.iterations = INT64_MAX;
    self.worker.waited = 0;
    self.entry = entry;
    self.context = context;
    self.error = error;
    self.words = words;
    self.latest = NULL;
    self.allocated = 0;
    error->type = NULL;

    lw_thread thread;
    thread.resume = 0;
    thread.frame = (char *)frame;
    for (int axis = 0; axis < 3; axis++) thread.thread_idx[axis] = thread.block_idx[axis] = 0;
    int has_failed;
    do has_failed = entry->code->entry.thread(&self.worker, &thread);
    while (!has_failed && thread.wait != LW_RETURNED);
    if (self.latest) lw_host_release(&self, 0);
    if (has_failed && !error->type) lw_report_fault(error, entry->reports, &self.worker.fault, NULL, NULL);
    if (!has_failed && entry->result) *result = words[0];
    return has_failed ? -1 : 0;
}
