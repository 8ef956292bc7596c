// Allocations and copies. The host cannot touch device memory: its pages are open only while a
// task of a stream runs. No address is used twice, and new memory holds rubbish.
#include <sys/mman.h>

#include "driver.h"

namespace stand_in {

constexpr size_t PAGE = 64 << 10, ADDRESS_SPACE = size_t{1} << 40;
constexpr size_t POISONED_BYTES = 1 << 20;  // Of a larger block, the rest stays untouched.
constexpr int POISON = 0xA5;

static std::map<uintptr_t, Allocation> allocations;
static std::vector<Allocation*> opened;
static std::map<int, size_t> bytes_in_use;

static size_t whole_pages(size_t bytes) { return (bytes + PAGE - 1) / PAGE * PAGE; }

Allocation* allocation_at(uintptr_t address) {
  auto after = allocations.upper_bound(address);
  if (after == allocations.begin()) return nullptr;
  Allocation& found = (--after)->second;
  return found.holds(address, 1) ? &found : nullptr;
}

void open(Allocation* block) {
  if (block->kind != Memory::DEVICE || block->is_open) return;
  mprotect((void*)block->start, whole_pages(block->size), PROT_READ | PROT_WRITE);
  block->is_open = true;
  opened.push_back(block);
}

void close_all() {
  for (Allocation* block : opened) {
    mprotect((void*)block->start, whole_pages(block->size), PROT_NONE);
    block->is_open = false;
  }
  opened.clear();
}

void add_variable(Context* context, void* address, size_t size) {
  allocations[uintptr_t(address)] = {uintptr_t(address), size, Memory::VARIABLE, context};
}

void remove_variables(const Module& module) {
  allocations.erase(allocations.lower_bound(module.start), allocations.lower_bound(module.end));
}

static Allocation& allocate(size_t size, Memory kind, Context* context) {
  constexpr int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
  static auto first = whole_pages(uintptr_t(mmap(nullptr, ADDRESS_SPACE, PROT_NONE, flags, -1, 0)));
  static size_t taken = 0;
  require(size, INVALID_VALUE);
  size_t& in_use = bytes_in_use[kind == Memory::PINNED ? -1 : context->device];
  require(size <= DEVICE_MEMORY - in_use && taken + size + 3 * PAGE < ADDRESS_SPACE, OUT_OF_MEMORY);
  uintptr_t start = first + taken;
  taken += whole_pages(size) + PAGE, in_use += size;
  mprotect((void*)start, whole_pages(size), PROT_READ | PROT_WRITE);
  memset((void*)start, POISON, std::min(size, POISONED_BYTES));
  if (kind == Memory::DEVICE) mprotect((void*)start, whole_pages(size), PROT_NONE);
  return allocations[start] = {start, size, kind, context};
}

static Allocation& to_free(uintptr_t address, bool is_host) {
  Allocation* block = allocation_at(address);
  require(block && block->start == address && !block->is_freed, INVALID_VALUE);
  bool is_on_device = block->kind == Memory::DEVICE || block->kind == Memory::MANAGED;
  require(is_host ? block->kind == Memory::PINNED : is_on_device, INVALID_VALUE);
  block->is_freed = true;
  return *block;
}

static void release(Allocation& block) {
  bytes_in_use[block.kind == Memory::PINNED ? -1 : block.context->device] -= block.size;
  constexpr int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_FIXED;
  mmap((void*)block.start, whole_pages(block.size), PROT_NONE, flags, -1, 0);
  allocations.erase(uintptr_t(block.start));
}

// Checks a range when a copy is asked for. It gives whether that is the driver's memory.
static bool is_known(uintptr_t address, size_t size) {
  Allocation* block = allocation_at(address);
  require(!block || (block->holds(address, size) && !block->is_freed), INVALID_VALUE);
  return block;
}

static void require_on_device(uintptr_t address, size_t size) {
  require(is_known(address, size), INVALID_VALUE);
}

static void require_on_host(uintptr_t address, size_t size) {
  require(!is_known(address, size) || allocation_at(address)->kind != Memory::DEVICE, INVALID_VALUE);
}

// Opens a range when its copy runs. By then it may be gone, or not yet there.
static bool reach_memory(Context* context, uintptr_t address) {
  Allocation* block = allocation_at(address);
  if (block && block->is_usable) return open(block), true;
  fail(context, ILLEGAL_ADDRESS, "a copy ran outside the life of its memory");
  return false;
}

// Pageable memory is read during the call, as a real driver stages it.
static void copy(uintptr_t target, uintptr_t source, size_t size, Stream* stream) {
  bool knows_target = is_known(target, size), knows_source = is_known(source, size);
  auto staged = std::make_shared<std::string>((char*)source, knows_source ? 0 : size);
  enqueue(stream, [=, context = stream->context] {
    if (knows_target && !reach_memory(context, target)) return;
    if (knows_source && !reach_memory(context, source)) return;
    memmove((void*)target, knows_source ? (void*)source : staged->data(), size);
  });
}

template <class Item>
static Result fill(uintptr_t target, Item item, size_t count, void* handle) {
  return entry([&] {
    Stream* stream = stream_of(handle);
    if (!count) return;
    require_on_device(target, count * sizeof item);
    require(target % sizeof item == 0, INVALID_VALUE);
    enqueue(stream, [=, context = stream->context] {
      if (reach_memory(context, target)) std::fill_n((Item*)target, count, item);
    });
  });
}

ENTRY cuMemGetInfo_v2(size_t* free, size_t* total) {
  return entry([&] { *free = (*total = DEVICE_MEMORY) - bytes_in_use[current()->device]; });
}

ENTRY cuMemAlloc_v2(uintptr_t* address, size_t size) {
  return entry([&] { *address = allocate(size, Memory::DEVICE, current()).start; });
}

ENTRY cuMemAllocManaged(uintptr_t* address, size_t size, unsigned flags) {
  return entry([&] {
    require(flags == 1 || flags == 2, INVALID_VALUE);
    *address = allocate(size, Memory::MANAGED, current()).start;
  });
}

ENTRY cuMemHostAlloc(uintptr_t* address, size_t size, unsigned) {
  return entry([&] { *address = allocate(size, Memory::PINNED, current()).start; });
}

ENTRY cuMemAllocHost_v2(uintptr_t* address, size_t size) { return cuMemHostAlloc(address, size, 0); }

ENTRY cuMemAllocAsync(uintptr_t* address, size_t size, void* handle) {
  return entry([&] {
    Stream* stream = stream_of(handle);
    Allocation& block = allocate(size, Memory::DEVICE, stream->context);
    block.is_pooled = true, block.is_usable = false;
    *address = block.start;
    enqueue(stream, [start = block.start] {
      if (Allocation* live = allocation_at(start)) live->is_usable = true;
    });
  });
}

// These promise no wait, so they make none.
ENTRY cuMemFree_v2(uintptr_t address) {
  return entry([&] { current(), release(to_free(address, false)); });
}

ENTRY cuMemFreeHost(uintptr_t address) {
  return entry([&] { current(), release(to_free(address, true)); });
}

ENTRY cuMemFreeAsync(uintptr_t address, void* handle) {
  return entry([&] {
    Stream* stream = stream_of(handle);
    enqueue(stream, [block = &to_free(address, false)] { release(*block); });
  });
}

ENTRY cuMemHostRegister_v2(uintptr_t address, size_t size, unsigned) {
  return entry([&] {
    require(address && size, INVALID_VALUE);
    auto next = allocations.lower_bound(address);
    bool overlaps = allocation_at(address) || (next != allocations.end() && next->first < address + size);
    require(!overlaps, HOST_MEMORY_ALREADY_REGISTERED);
    allocations[address] = {address, size, Memory::REGISTERED, current()};
  });
}

ENTRY cuMemHostUnregister(uintptr_t address) {
  return entry([&] {
    Allocation* block = allocation_at(address);
    require(block && block->kind == Memory::REGISTERED, HOST_MEMORY_NOT_REGISTERED);
    require(allocations.erase(address), INVALID_VALUE);
  });
}

ENTRY cuMemcpyAsync(uintptr_t target, uintptr_t source, size_t size, void* handle) {
  return entry([&] {
    Stream* stream = stream_of(handle);
    if (size) copy(target, source, size, stream);
  });
}

ENTRY cuMemcpyHtoDAsync_v2(uintptr_t target, uintptr_t source, size_t size, void* handle) {
  Result refusal = entry([&] { require_on_device(target, size), require_on_host(source, size); });
  return refusal && size ? refusal : cuMemcpyAsync(target, source, size, handle);
}

ENTRY cuMemcpyDtoHAsync_v2(uintptr_t target, uintptr_t source, size_t size, void* handle) {
  Result refusal = entry([&] { require_on_host(target, size), require_on_device(source, size); });
  return refusal && size ? refusal : cuMemcpyAsync(target, source, size, handle);
}

ENTRY cuMemcpyDtoDAsync_v2(uintptr_t target, uintptr_t source, size_t size, void* handle) {
  Result refusal = entry([&] { require_on_device(target, size), require_on_device(source, size); });
  return refusal && size ? refusal : cuMemcpyAsync(target, source, size, handle);
}

static Result then_wait(Result result) {
  return result ?: entry([] { wait_for(stream_of(nullptr)); });
}

ENTRY cuMemcpy(uintptr_t target, uintptr_t source, size_t size) {
  return then_wait(cuMemcpyAsync(target, source, size, nullptr));
}

ENTRY cuMemcpyHtoD_v2(uintptr_t target, uintptr_t source, size_t size) {
  return then_wait(cuMemcpyHtoDAsync_v2(target, source, size, nullptr));
}

ENTRY cuMemcpyDtoH_v2(uintptr_t target, uintptr_t source, size_t size) {
  return then_wait(cuMemcpyDtoHAsync_v2(target, source, size, nullptr));
}

ENTRY cuMemcpyDtoD_v2(uintptr_t target, uintptr_t source, size_t size) {
  return cuMemcpyDtoDAsync_v2(target, source, size, nullptr);
}

#define MEMSETS(BITS)                                                                       \
  ENTRY cuMemsetD##BITS##Async(uintptr_t to, uint##BITS##_t item, size_t n, void* stream) { \
    return fill(to, item, n, stream);                                                       \
  }                                                                                         \
  ENTRY cuMemsetD##BITS##_v2(uintptr_t to, uint##BITS##_t item, size_t n) {                 \
    return fill(to, item, n, nullptr);                                                      \
  }
MEMSETS(8) MEMSETS(16) MEMSETS(32)

// Pageable memory has zeros for its attributes, and -2 for its device.
static void pointer_attribute(void* value, int which, const Allocation* block, uintptr_t address) {
  Memory kind = block ? block->kind : Memory::PINNED;
  bool is_host = kind == Memory::PINNED || kind == Memory::REGISTERED;
  switch (which) {
    case 1: *(Context**)value = block && !block->is_pooled ? block->context : nullptr; return;
    case 2: *(unsigned*)value = !block ? 0 : is_host ? 1 : 2; return;  // MEMORY_TYPE
    case 3: *(uintptr_t*)value = block ? address : 0; return;          // DEVICE_POINTER
    case 8: *(bool*)value = kind == Memory::MANAGED; return;
    case 9: *(int*)value = block ? block->context->device : -2; return;
    case 11: *(uintptr_t*)value = block ? block->start : 0; return;
    case 12: *(size_t*)value = block ? block->size : 0; return;
  }
  throw NOT_SUPPORTED;
}

ENTRY cuPointerGetAttribute(void* value, int which, uintptr_t address) {
  return entry([&] {
    require(is_known(address, 1), INVALID_VALUE);
    pointer_attribute(value, which, allocation_at(address), address);
  });
}

ENTRY cuPointerGetAttributes(unsigned count, int* which, void** values, uintptr_t address) {
  return entry([&] {
    for (unsigned n = 0; n < count; n++)
      pointer_attribute(values[n], which[n], allocation_at(address), address);
  });
}

}  // namespace stand_in
