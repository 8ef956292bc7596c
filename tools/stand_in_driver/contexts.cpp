// Start-up, devices, and each thread's stack of contexts.
#include <dlfcn.h>
#include <pthread.h>

#include "driver.h"

namespace stand_in {

std::recursive_mutex lock;
bool is_initialised = false;

static bool is_forked = false;
static std::vector<int> architectures;
static std::map<int, Context*> primaries;
static std::map<Context*, bool> is_alive;
static thread_local std::vector<Context*> stack;

int architecture(int device) {
  require(size_t(device) < architectures.size(), INVALID_DEVICE);
  return architectures[device];
}

int max_shared(int device) { return (architecture(device) >= 90 ? 227 : 99) << 10; }

Context* usable(Context* context) {
  require(is_alive[context], INVALID_CONTEXT);
  require(!context->sticky, context->sticky);
  return context;
}

Context* current() {
  require(!stack.empty(), INVALID_CONTEXT);
  return usable(stack.back());
}

void fail(Context* context, Result result, const std::string& why) {
  if (context->sticky) return;
  context->sticky = result;
  fprintf(stderr, "stand-in driver: %s\n", why.c_str());
}

static Context* new_context(int device) {
  architecture(device);
  auto context = new Context{device};
  context->legacy = std::make_shared<Stream>();
  context->legacy->context = context;
  is_alive[context] = true;
  return context;
}

// Runs modules.py in this process's Python, with the GIL, and so without the driver's lock.
static void start_python_half() {
  auto acquire = (int (*)())dlsym(RTLD_DEFAULT, "PyGILState_Ensure");
  auto release = (void (*)(int))dlsym(RTLD_DEFAULT, "PyGILState_Release");
  auto run = (int (*)(const char*))dlsym(RTLD_DEFAULT, "PyRun_SimpleString");
  if (!run) return;
  int state = acquire();
  run("exec(__import__('pathlib').Path(__import__('os').environ['STAND_IN_MODULES']).read_text(), {})");
  release(state);
}

static int attribute(int which, int device) {
  int version = architecture(device);
  switch (which) {
    case 1: case 2: case 3: return MAX_THREADS;
    case 4: return 64;                    // MAX_BLOCK_DIM_Z
    case 5: return INT32_MAX;             // MAX_GRID_DIM_X
    case 6: case 7: return 65535;         // MAX_GRID_DIM_Y and Z
    case 8: return DEFAULT_SHARED;
    case 9: case 12: case 82: return 65536;  // Constant memory, and registers.
    case 10: return 32;                   // WARP_SIZE
    case 13: return 1000000;              // CLOCK_RATE
    case 16: return MULTIPROCESSORS;
    case 33: return device + 1;           // PCI_BUS_ID
    case 39: return THREADS_PER_MULTIPROCESSOR;
    case 40: return 2;                    // ASYNC_ENGINE_COUNT
    case 75: return version / 10;
    case 76: return version % 10;
    case 81: return max_shared(device) + 1024;
    case 97: return max_shared(device);
    case 106: return 32;                  // MAX_BLOCKS_PER_MULTIPROCESSOR
    case 111: return 1024;                // RESERVED_SHARED_MEMORY_PER_BLOCK
    case 127: return version >= 90;       // TENSOR_MAP_ACCESS_SUPPORTED
    // Mapped host memory, concurrent kernels, unified addresses, managed memory and concurrent
    // access to it, cooperative launches, registered memory, and memory pools.
    case 19: case 31: case 41: case 83: case 89: case 95: case 99: case 115: return 1;
  }
  require(which > 0, INVALID_VALUE);
  return 0;
}

ENTRY cuInit(unsigned flags) {
  if (flags) return INVALID_VALUE;
  if (is_forked) return NOT_INITIALIZED;
  if (is_initialised) return SUCCESS;
  const char* listed = getenv("STAND_IN_GPUS");
  const char* visible = getenv("CUDA_VISIBLE_DEVICES");
  if (!listed || !atoi(listed) || (visible && (!*visible || *visible == '-'))) return NO_DEVICE;
  start_python_half();
  std::lock_guard held(lock);
  if (is_initialised) return SUCCESS;
  for (char* rest = (char*)listed; int number = strtol(rest, &rest, 10); rest += *rest == ',')
    architectures.push_back(number);
  pthread_atfork(nullptr, nullptr, [] { is_forked = true, is_initialised = false; });
  dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD | RTLD_GLOBAL);  // Modules link against it.
  is_initialised = true;
  return SUCCESS;
}

ENTRY cuDriverGetVersion(int* version) {
  char* minor;
  *version = 1000 * strtol(getenv("STAND_IN_CUDA") ?: "13", &minor, 10);
  if (*minor) *version += 10 * atoi(minor + 1);
  return SUCCESS;
}

// An entry point has its newest form, unless a later one has other parameters.
ENTRY cuGetProcAddress_v2(const char* symbol, void** function, int version, u64, int* status) {
  static void* self = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);
  std::string name = symbol, suffix = "_v2";
  if (name == "cuCtxCreate" && version >= 11040) suffix = version >= 12050 ? "_v4" : "_v3";
  if ((name == "cuCtxSynchronize" || name == "cuCtxGetDevice") && version < 13000) suffix = "";
  *function = dlsym(self, (name + suffix).c_str()) ?: dlsym(self, symbol);
  if (status) *status = !*function;
  return SUCCESS;
}

ENTRY cuGetExportTable(const void** table, const void*) {
  *table = nullptr;
  return NOT_SUPPORTED;
}

ENTRY cuDeviceGetCount(int* count) { return entry([&] { *count = architectures.size(); }); }

ENTRY cuDeviceGet(int* device, int ordinal) {
  return entry([&] { architecture(ordinal), *device = ordinal; });
}

ENTRY cuDeviceGetName(char* name, int length, int device) {
  return entry([&] { snprintf(name, length, "Stand-in GPU sm_%d", architecture(device)); });
}

ENTRY cuDeviceGetUuid_v2(char* bytes, int device) {
  return entry([&] { architecture(device), memset(bytes, device + 1, 16); });
}

ENTRY cuDeviceGetAttribute(int* value, int which, int device) {
  return entry([&] { *value = attribute(which, device); });
}

ENTRY cuDeviceTotalMem_v2(size_t* bytes, int device) {
  return entry([&] { architecture(device), *bytes = DEVICE_MEMORY; });
}

ENTRY cuDevicePrimaryCtxRetain(Context** context, int device) {
  return entry([&] {
    if (!primaries[device]) primaries[device] = new_context(device);
    *context = primaries[device];
  });
}

ENTRY cuDevicePrimaryCtxRelease_v2(int device) {
  return entry([&] { require(primaries[device], INVALID_CONTEXT); });
}

ENTRY cuDevicePrimaryCtxGetState(int device, unsigned* flags, int* is_active) {
  return entry([&] { architecture(device), *flags = 0, *is_active = !!primaries[device]; });
}

ENTRY cuCtxCreate_v2(Context** context, unsigned, int device) {
  return entry([&] { stack.push_back(*context = new_context(device)); });
}

ENTRY cuCtxCreate_v4(Context** context, void*, unsigned flags, int device) {
  return cuCtxCreate_v2(context, flags, device);
}

ENTRY cuCtxDestroy_v2(Context* context) {
  return entry([&] {
    require(is_alive[context] && context != primaries[context->device], INVALID_CONTEXT);
    is_alive[context] = false;
    if (!stack.empty() && stack.back() == context) stack.pop_back();
  });
}

ENTRY cuCtxPushCurrent_v2(Context* context) {
  return entry([&] { require(is_alive[context], INVALID_CONTEXT), stack.push_back(context); });
}

ENTRY cuCtxPopCurrent_v2(Context** context) {
  return entry([&] {
    require(!stack.empty(), INVALID_CONTEXT);
    if (context) *context = stack.back();
    stack.pop_back();
  });
}

ENTRY cuCtxSetCurrent(Context* context) {
  return entry([&] {
    require(!context || is_alive[context], INVALID_CONTEXT);
    if (!stack.empty()) stack.pop_back();
    if (context) stack.push_back(context);
  });
}

ENTRY cuCtxGetCurrent(Context** context) {
  return entry([&] { *context = stack.empty() ? nullptr : stack.back(); });
}

ENTRY cuCtxGetDevice_v2(int* device, Context* context) {
  return entry([&] {
    require(context ? is_alive[context] : !stack.empty(), INVALID_CONTEXT);
    *device = (context ?: stack.back())->device;
  });
}

ENTRY cuCtxGetDevice(int* device) { return cuCtxGetDevice_v2(device, nullptr); }

ENTRY cuCtxSynchronize_v2(Context* context) {
  return entry([&] { wait_for(context ? usable(context) : current()); });
}

ENTRY cuCtxSynchronize() { return cuCtxSynchronize_v2(nullptr); }

constexpr int LIMIT_STACK_SIZE = 0;

ENTRY cuCtxGetLimit(size_t* value, int limit) {
  return entry([&] {
    require(limit == LIMIT_STACK_SIZE, NOT_SUPPORTED);
    *value = current()->stack_limit;
  });
}

ENTRY cuCtxSetLimit(int limit, size_t value) {
  return entry([&] {
    require(limit == LIMIT_STACK_SIZE, NOT_SUPPORTED);
    require(value <= 512 << 10, INVALID_VALUE);
    wait_for(current());
    current()->stack_limit = value;
  });
}

}  // namespace stand_in
