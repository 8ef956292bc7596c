// Runs a launch, with a fibre for each thread that has to wait, and checks each of its accesses.
//
// Kernels are compiled with -fsanitize=thread, only so that they call the hooks at the end of this
// file. A thread gives way after so many accesses, so one that spins lets the others run.
#include <setjmp.h>
#include <sys/mman.h>
#include <ucontext.h>

#include <algorithm>
#include <list>

#include "driver.h"

extern "C" void* __tls_get_addr(size_t module_and_offset[2]);

namespace stand_in {

Place place;

constexpr size_t STACK_SIZE = 1 << 20, STACK_MARGIN = 32 << 10;
constexpr int TIME_SLICE = 997;  // Accesses. A prime, so that it ends anywhere in a loop.
constexpr int SHARED_POISON = 0xC3;
constexpr u32 STATIC_WINDOW = 1 << 12, DYNAMIC_WINDOW = 1 << 20;
// Unoptimised frames on the host are about so many times as large as a GPU's.
constexpr int FRAME_RATIO = 4;

struct Fibre {
  jmp_buf state;
  char* stack;
};

enum class State { READY, AT_BARRIER, MEETING, CONVERGING, DONE };

struct Thread {
  State state = State::READY;
  Fibre* fibre = nullptr;
  void* instruction;  // That it waits at. Null for a barrier that threads may reach apart.
  u32 mask;
  u64 value;  // What it brought to its wait, and then what it gets.
};

struct Block {
  uint3 index;
  std::vector<Thread> threads;
  std::vector<Meeting> meetings;  // The last one of each thread.
  std::string saved_shared;
};

static const Launch* running;
static Block* block;
static Thread* thread;
static jmp_buf scheduler;
static std::vector<Fibre*> idle_fibres;
static char* static_shared;
alignas(1024) static char dynamic_shared[256 << 10];
static Allocation* last_reached;
static int slice_left;
static bool has_yielded;

static void switch_to(jmp_buf& from, jmp_buf& to) {
  if (!_setjmp(from)) _longjmp(to, 1);
}

static void wait_in(State state) {
  thread->state = state;
  switch_to(thread->fibre->state, scheduler);
}

static std::string whereabouts() {
  auto [t, b] = std::pair(place.thread_idx, place.block_idx);
  char text[99];
  snprintf(text, sizeof text, "thread (%u, %u, %u) of block (%u, %u, %u)", t.x, t.y, t.z, b.x, b.y, b.z);
  return text;
}

void fault(Result result, const char* what) {
  fail(running->module->context, result, whereabouts() + " " + what);
  _longjmp(scheduler, 1);
}

void trap(const char* why) { fault(LAUNCH_FAILED, why); }

// A fibre serves one thread after another, for ever.
static void serve() {
  for (;;) {
    running->kernel->call(const_cast<void**>(running->arguments.data()));
    idle_fibres.push_back(thread->fibre);
    wait_in(State::DONE);
  }
}

static void start_new_fibre() {
  int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
  thread->fibre = new Fibre;
  thread->fibre->stack = (char*)mmap(nullptr, STACK_SIZE, PROT_READ | PROT_WRITE, flags, -1, 0);
  ucontext_t start;
  getcontext(&start);
  start.uc_stack = {thread->fibre->stack, 0, STACK_SIZE};
  makecontext(&start, serve, 0);
  if (!_setjmp(scheduler)) setcontext(&start);
}

static void resume(u32 rank) {
  uint3 size = running->block;
  thread = &block->threads[rank];
  place.thread_idx = {rank % size.x, rank / size.x % size.y, rank / size.x / size.y};
  place.lane = rank % 32, slice_left = TIME_SLICE;
  if (!thread->fibre) {
    if (idle_fibres.empty()) return start_new_fibre();
    thread->fibre = idle_fibres.back();
    idle_fibres.pop_back();
  }
  switch_to(scheduler, thread->fibre->state);
}

// Threads that have returned count as arrived, here and in a warp.
static bool pass_barrier() {
  Thread* first = nullptr;
  u64 count = 0;
  bool is_one_instruction = true;
  for (Thread& each : block->threads) {
    if (each.state == State::DONE) continue;
    if (each.state != State::AT_BARRIER) return false;
    first = first ?: &each;
    is_one_instruction &= each.instruction == first->instruction;
    count += each.value;
  }
  if (!is_one_instruction)
    fail(running->module->context, ILLEGAL_INSTRUCTION, "a block's threads are at different aligned barriers");
  for (Thread& each : block->threads)
    if (each.state == State::AT_BARRIER) each.state = State::READY, each.value = count;
  return first;
}

// Lets the lanes go that wait with `one`, if all whom it waits for have come.
static bool pass_meeting(Thread* warp, u32 lanes, const Thread& one) {
  Meeting meeting = {};
  bool is_converging = one.state == State::CONVERGING;
  for (u32 lane = 0; lane < lanes; lane++) {
    const Thread& other = warp[lane];
    bool is_alike = is_converging ? other.instruction == one.instruction : other.mask == one.mask;
    if (other.state == one.state && is_alike)
      meeting.lanes |= 1u << lane, meeting.values[lane] = other.value;
    else if (!is_converging && one.mask >> lane & 1 && other.state != State::DONE)
      return false;
  }
  block->meetings.resize(block->threads.size());
  for (u32 lane = 0; lane < lanes; lane++) {
    if (!(meeting.lanes >> lane & 1)) continue;
    warp[lane].state = State::READY;
    block->meetings[warp + lane - block->threads.data()] = meeting;
  }
  return true;
}

static bool pass_meetings() {
  bool has_passed = false;
  for (size_t rank = 0, size = block->threads.size(); rank < size; rank++) {
    const Thread& one = block->threads[rank];
    if (one.state != State::MEETING && one.state != State::CONVERGING) continue;
    size_t first = rank / 32 * 32;
    has_passed |= pass_meeting(&block->threads[first], std::min<size_t>(32, size - first), one);
  }
  return has_passed;
}

// Runs the block until it ends, which gives true, or until a thread's time slice has.
static bool advance() {
  Context* context = running->module->context;
  for (has_yielded = false; !has_yielded;) {
    for (u32 rank = 0; rank < block->threads.size() && !context->sticky; rank++)
      if (block->threads[rank].state == State::READY) resume(rank);
    if (context->sticky) return forget_copies(), true;
    if (pass_meetings() || pass_barrier() || has_yielded) continue;
    auto is_done = [](const Thread& each) { return each.state == State::DONE; };
    if (!std::ranges::all_of(block->threads, is_done))
      fail(context, LAUNCH_FAILED, "a block's threads wait for each other for ever");
    if (forget_copies()) fail(context, ILLEGAL_ADDRESS, "a block ends while a tile's copy runs");
    return true;
  }
  return false;
}

// Blocks take turns at the one place where a module has its shared memory.
static void swap_shared() {
  size_t fixed = running->module->shared_size;
  char* saved = block->saved_shared.data();
  std::swap_ranges(saved, saved + fixed, static_shared);
  std::swap_ranges(saved + fixed, saved + fixed + running->dynamic_shared, dynamic_shared);
}

void run(const Launch& launch) {
  const Module& module = *launch.module;
  size_t storage[2] = {module.shared_module, 0};
  static_shared = module.shared_size ? (char*)__tls_get_addr(storage) : nullptr;
  running = &launch, last_reached = nullptr;
  place.block_dim = launch.block, place.grid_dim = launch.grid;
  place.dynamic_shared = dynamic_shared, place.dynamic_shared_size = launch.dynamic_shared;
  auto [columns, rows, layers] = launch.grid;
  u64 started = 0, count = u64(columns) * rows * layers;
  std::list<Block> resident;
  while ((started < count || !resident.empty()) && !module.context->sticky) {
    if (started < count && resident.size() < size_t(launch.resident_blocks)) {
      uint3 index = {u32(started % columns), u32(started / columns % rows), u32(started / columns / rows)};
      Block& next = resident.emplace_back(Block{index});
      next.threads.resize(launch.block.x * launch.block.y * launch.block.z);
      next.saved_shared.assign(module.shared_size + launch.dynamic_shared, SHARED_POISON);
      started++;
    }
    resident.remove_if([](Block& each) {
      block = &each, place.block_idx = each.index;
      swap_shared();
      bool has_ended = advance();
      if (!has_ended) swap_shared();
      return has_ended;
    });
  }
  running = nullptr;
  fflush(stdout);
}

int barrier(bool is_aligned, int predicate) {
  thread->instruction = is_aligned ? __builtin_return_address(0) : nullptr;
  thread->value = predicate != 0;
  wait_in(State::AT_BARRIER);
  return thread->value;
}

const Meeting& meet(u32 mask, u64 value) {
  if (!(mask >> place.lane & 1)) fault(ILLEGAL_INSTRUCTION, "is not in the mask of its own warp operation");
  thread->mask = mask, thread->value = value;
  wait_in(State::MEETING);
  return block->meetings[thread - block->threads.data()];
}

u32 active_mask() {
  thread->instruction = __builtin_return_address(0);
  wait_in(State::CONVERGING);
  return block->meetings[thread - block->threads.data()].lanes;
}

void yield() {
  has_yielded = true;
  wait_in(State::READY);
}

u32 stack_pointer() { return ((char*)__builtin_frame_address(0) - thread->fibre->stack) / FRAME_RATIO; }

static bool is_within(uintptr_t address, size_t size, const void* start, size_t length) {
  return address - uintptr_t(start) < length && address + size <= uintptr_t(start) + length;
}

static bool is_shared(uintptr_t address, size_t size) {
  return is_within(address, size, static_shared, running->module->shared_size) ||
         is_within(address, size, dynamic_shared, running->dynamic_shared);
}

u32 to_shared(const void* generic) {
  auto address = uintptr_t(generic);
  if (!is_shared(address, 1)) fault(ILLEGAL_ADDRESS, "takes other memory for shared memory");
  if (is_within(address, 1, dynamic_shared, sizeof dynamic_shared))
    return DYNAMIC_WINDOW + (address - uintptr_t(dynamic_shared));
  return STATIC_WINDOW + (address - uintptr_t(static_shared) / STATIC_WINDOW * STATIC_WINDOW);
}

void* from_shared(u32 address) {
  if (address >= DYNAMIC_WINDOW) return dynamic_shared + (address - DYNAMIC_WINDOW);
  return (void*)(uintptr_t(static_shared) / STATIC_WINDOW * STATIC_WINDOW + address - STATIC_WINDOW);
}

static void check_global(uintptr_t address, size_t size) {
  const Module& module = *running->module;
  if (last_reached && last_reached->holds(address, size)) return;
  if (is_within(address, size, (void*)module.start, module.end - module.start)) return;
  Allocation* found = allocation_at(address);
  if (!found || !found->holds(address, size)) fault(ILLEGAL_ADDRESS, "uses memory that is not allocated");
  if (!found->is_usable) fault(ILLEGAL_ADDRESS, "uses memory before its stream has allocated it");
  if (found->kind == Memory::DEVICE && found->context != module.context)
    fault(ILLEGAL_ADDRESS, "uses the memory of another context");
  open(last_reached = found);
}

void check_now(const void* pointer, size_t size) {
  if (!is_shared(uintptr_t(pointer), size)) check_global(uintptr_t(pointer), size);
}

static void check(const void* pointer, size_t size, size_t alignment) {
  if (!running) return;  // A module's constructors run as it loads.
  auto address = uintptr_t(pointer);
  if (address % alignment) fault(MISALIGNED_ADDRESS, "uses a misaligned address");
  if (is_within(address, size, thread->fibre->stack, STACK_SIZE)) return;
  if (--slice_left < 0) yield();
  if (!is_shared(address, size)) check_global(address, size);
}

#define HOOKS(SIZE)                                                                    \
  extern "C" void __tsan_read##SIZE(void* at) { check(at, SIZE, SIZE); }               \
  extern "C" void __tsan_write##SIZE(void* at) { check(at, SIZE, SIZE); }              \
  extern "C" void __tsan_unaligned_read##SIZE(void* at) { check(at, SIZE, 1); }        \
  extern "C" void __tsan_unaligned_write##SIZE(void* at) { check(at, SIZE, 1); }
HOOKS(1) HOOKS(2) HOOKS(4) HOOKS(8) HOOKS(16)

extern "C" void __tsan_read_range(void* at, size_t size) { check(at, size, 1); }
extern "C" void __tsan_write_range(void* at, size_t size) { check(at, size, 1); }
extern "C" void __tsan_vptr_update(void*, void*) {}
extern "C" void __tsan_init() {}
extern "C" void __tsan_func_exit() {}

extern "C" void __tsan_func_entry(void*) {
  if (running && (char*)__builtin_frame_address(0) < thread->fibre->stack + STACK_MARGIN)
    fault(ILLEGAL_ADDRESS, "overflows its stack");
}

}  // namespace stand_in
