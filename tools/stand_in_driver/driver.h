// The driver's state. Names and numbers are those of NVIDIA's cuda.h.
#pragma once

#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "device.h"

namespace stand_in {

enum Result {
  SUCCESS = 0,
  INVALID_VALUE = 1,
  OUT_OF_MEMORY = 2,
  NOT_INITIALIZED = 3,
  NO_DEVICE = 100,
  INVALID_DEVICE = 101,
  INVALID_IMAGE = 200,
  INVALID_CONTEXT = 201,
  NO_BINARY_FOR_GPU = 209,
  INVALID_HANDLE = 400,
  NOT_FOUND = 500,
  NOT_READY = 600,
  ILLEGAL_ADDRESS = 700,
  HOST_MEMORY_ALREADY_REGISTERED = 712,
  HOST_MEMORY_NOT_REGISTERED = 713,
  ILLEGAL_INSTRUCTION = 715,
  MISALIGNED_ADDRESS = 716,
  LAUNCH_FAILED = 719,
  COOPERATIVE_LAUNCH_TOO_LARGE = 720,
  NOT_SUPPORTED = 801,
};

constexpr int MULTIPROCESSORS = 4, THREADS_PER_MULTIPROCESSOR = 2048, MAX_THREADS = 1024;
constexpr int DEFAULT_SHARED = 48 << 10;
constexpr size_t DEVICE_MEMORY = size_t{8} << 30;

struct Stream;

// A point in a stream: it is reached when so many of its tasks have run.
struct Mark {
  std::shared_ptr<Stream> stream;
  u64 count = 0;
};

struct Task {
  std::vector<Mark> after;
  std::function<void()> run;
};

struct Context {
  int device;
  Result sticky = SUCCESS;  // After a kernel's fault, every call fails.
  size_t stack_limit = 1024;
  std::shared_ptr<Stream> legacy;
  std::vector<std::shared_ptr<Stream>> streams;  // Those that have had work since a wait for all.
};

struct Stream : std::enable_shared_from_this<Stream> {
  Context* context;
  bool is_blocking = true, is_listed = false;
  std::deque<Task> tasks;
  u64 done = 0, polled_at = 0;

  Mark end() { return {shared_from_this(), done + tasks.size()}; }
};

enum class Memory { DEVICE, MANAGED, PINNED, REGISTERED, VARIABLE };

struct Allocation {
  uintptr_t start;
  size_t size;
  Memory kind;
  Context* context;
  bool is_pooled = false;  // It came from cuMemAllocAsync.
  bool is_usable = true;   // It is not, before its stream has reached that call.
  bool is_freed = false, is_open = false;

  bool holds(uintptr_t address, size_t bytes) const {
    return address - start <= size && bytes <= size - (address - start);
  }
};

struct Module {
  Context* context;
  size_t shared_module, shared_size;  // Its thread-local storage is its static shared memory.
  uintptr_t start, end;
  void* library;
  bool is_unloaded = false;
};

struct Launch {
  const Module* module;
  const Kernel* kernel;
  uint3 grid, block;
  u32 dynamic_shared;
  int resident_blocks;
  bool is_cooperative;
  std::vector<void*> arguments;
};

inline void require(bool condition, Result otherwise) {
  if (!condition) throw otherwise;
}

// contexts.cpp
extern std::recursive_mutex lock;
extern bool is_initialised;
int architecture(int device);
int max_shared(int device);
Context* current();
Context* usable(Context*);
void fail(Context*, Result, const std::string& why);

// streams.cpp
Stream* stream_of(void* handle);
void enqueue(Stream*, std::function<void()> run, std::vector<Mark> after = {});
void wait_for(Stream*);
void wait_for(Context*);

// memory.cpp
Allocation* allocation_at(uintptr_t address);
void add_variable(Context*, void* address, size_t size);
void remove_variables(const Module&);
void open(Allocation*);
void close_all();

// threads.cpp
void run(const Launch&);
[[noreturn]] void fault(Result, const char* what);
void check_now(const void* address, size_t size);

// tensor_maps.cpp
bool forget_copies();

// The body of an entry point, which throws its errors.
template <class Body>
Result entry(Body body) {
  if (!is_initialised) return NOT_INITIALIZED;
  std::lock_guard held(lock);
  try {
    body();
    return SUCCESS;
  } catch (Result result) {
    return result;
  }
}

// Handles are never used twice, so a stale one is found.
template <class Thing>
struct Handles {
  std::map<void*, std::shared_ptr<Thing>> live;
  static inline uintptr_t last = 0x10000;

  void* add(std::shared_ptr<Thing> thing) {
    return live.emplace(reinterpret_cast<void*>(last += 16), thing).first->first;
  }
  const std::shared_ptr<Thing>& operator[](void* handle) {
    auto found = live.find(handle);
    require(found != live.end(), INVALID_HANDLE);
    return found->second;
  }
};

}  // namespace stand_in

#define ENTRY extern "C" stand_in::Result
