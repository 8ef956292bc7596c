// Modules, functions and the checks of a launch. modules.py turns a cubin into a host library.
#include <dlfcn.h>
#include <link.h>

#include <algorithm>

#include "driver.h"

namespace stand_in {

// modules.py writes one of these into a library for each kernel, as `stand_in_function_NAME`.
struct Description {
  const Kernel* kernel;
  int max_threads, static_shared;
};

struct Function : Description {
  std::shared_ptr<Module> module;
  int max_dynamic_shared;
};

constexpr int MAX_BLOCKS_PER_MULTIPROCESSOR = 32, RESERVED_SHARED = 1024, REGISTERS = 32;

static Handles<Module> modules;
static Handles<Function> functions;

// It gives a Result, and the library as `dlopen` does.
extern "C" int (*stand_in_load)(const void* cubin, int architecture, void** library);
int (*stand_in_load)(const void*, int, void**);

static int find_segments(dl_phdr_info* info, size_t, void* data) {
  auto module = (Module*)data;
  if (info->dlpi_addr != module->start) return 0;
  for (auto header = info->dlpi_phdr; header < info->dlpi_phdr + info->dlpi_phnum; header++) {
    if (header->p_type == PT_TLS) module->shared_size = header->p_memsz;
    if (header->p_type == PT_LOAD) module->end = module->start + header->p_vaddr + header->p_memsz;
  }
  module->shared_module = info->dlpi_tls_modid;
  return 1;
}

static Function& function_of(void* handle) {
  Function& function = *functions[handle];
  require(!function.module->is_unloaded && function.module->context == current(), INVALID_HANDLE);
  return function;
}

static int blocks_per_multiprocessor(const Function& function, int threads, size_t dynamic) {
  require(threads > 0, INVALID_VALUE);
  if (threads > function.max_threads || dynamic > size_t(function.max_dynamic_shared)) return 0;
  int room = max_shared(function.module->context->device) + RESERVED_SHARED;
  int by_shared = room / (function.static_shared + dynamic + RESERVED_SHARED);
  int by_threads = THREADS_PER_MULTIPROCESSOR / ((threads + 31) / 32 * 32);
  return std::min({by_shared, by_threads, MAX_BLOCKS_PER_MULTIPROCESSOR});
}

static void launch(void* handle, uint3 grid, uint3 block, u32 dynamic, void* stream_handle,
                   void** arguments, bool is_cooperative) {
  struct alignas(64) Chunk { char bytes[64]; };
  Function& function = function_of(handle);
  Stream* stream = stream_of(stream_handle);
  require(stream->context == function.module->context, INVALID_HANDLE);
  require(grid.x && grid.y && grid.z, INVALID_VALUE);
  require(grid.x <= INT32_MAX && grid.y <= 65535 && grid.z <= 65535, INVALID_VALUE);
  require(block.x <= MAX_THREADS && block.y <= MAX_THREADS && block.z <= 64, INVALID_VALUE);
  int each = blocks_per_multiprocessor(function, block.x * block.y * block.z, dynamic);
  require(each, INVALID_VALUE);
  bool fits = u64(grid.x) * grid.y * grid.z <= u64(each) * MULTIPROCESSORS;
  require(fits || !is_cooperative, COOPERATIVE_LAUNCH_TOO_LARGE);

  std::vector<Chunk> copies;  // The caller may reuse its arguments at once.
  std::vector<size_t> starts;
  for (const u32* size = function.kernel->sizes; *size; size++) {
    require(arguments, INVALID_VALUE);
    starts.push_back(copies.size());
    copies.resize(copies.size() + (*size + sizeof(Chunk) - 1) / sizeof(Chunk));
    memcpy(&copies[starts.back()], *arguments++, *size);
  }
  Launch planned = {nullptr, function.kernel, grid, block, dynamic, each * MULTIPROCESSORS, is_cooperative};
  enqueue(stream, [=, module = function.module]() mutable {
    if (module->is_unloaded)
      return fail(module->context, ILLEGAL_INSTRUCTION, "a kernel's module was unloaded before it ran");
    for (size_t start : starts) planned.arguments.push_back(&copies[start]);
    planned.module = module.get();
    run(planned);
  });
}

ENTRY cuModuleLoadData(void** handle, const void* cubin) {
  int version = 0;
  if (Result refusal = entry([&] { version = architecture(current()->device); })) return refusal;
  void* library;
  if (!stand_in_load) return NOT_SUPPORTED;
  if (int refusal = stand_in_load(cubin, version, &library)) return Result(refusal);
  return entry([&] {
    link_map* map;
    dlinfo(library, RTLD_DI_LINKMAP, &map);
    auto module = std::make_shared<Module>(Module{current(), 0, 0, map->l_addr, 0, library});
    dl_iterate_phdr(find_segments, module.get());
    *handle = modules.add(module);
  });
}

ENTRY cuModuleUnload(void* handle) {
  return entry([&] {
    Module& module = *modules[handle];
    require(module.context == current(), INVALID_HANDLE);
    module.is_unloaded = true;
    remove_variables(module);
    dlclose(module.library);
    modules.live.erase(handle);
  });
}

ENTRY cuModuleGetFunction(void** handle, void* module_handle, const char* name) {
  return entry([&] {
    auto module = modules[module_handle];
    require(module->context == current(), INVALID_HANDLE);
    auto found = (Description*)dlsym(module->library, (std::string("stand_in_function_") + name).c_str());
    require(found, NOT_FOUND);
    Function function = {*found, module, DEFAULT_SHARED - found->static_shared};
    *handle = functions.add(std::make_shared<Function>(function));
  });
}

ENTRY cuModuleGetGlobal_v2(void** address, size_t* size, void* module_handle, const char* name) {
  return entry([&] {
    Dl_info info;
    ElfW(Sym)* symbol;
    void* found = dlsym(modules[module_handle]->library, name);
    require(found && dladdr1(found, &info, (void**)&symbol, RTLD_DL_SYMENT), NOT_FOUND);
    add_variable(current(), found, symbol->st_size);
    if (address) *address = found;
    if (size) *size = symbol->st_size;
  });
}

ENTRY cuFuncGetAttribute(int* value, int which, void* handle) {
  return entry([&] {
    Function& function = function_of(handle);
    int version = architecture(current()->device);
    // Constant and local memory, the third and fourth, are not modelled.
    int values[] = {function.max_threads, function.static_shared, 0, 0, REGISTERS, version, version,
                    0, function.max_dynamic_shared};
    require(size_t(which) < std::size(values), NOT_SUPPORTED);
    *value = values[which];
  });
}

ENTRY cuFuncSetAttribute(void* handle, int which, int value) {
  constexpr int MAX_DYNAMIC_SHARED_SIZE_BYTES = 8;
  return entry([&] {
    Function& function = function_of(handle);
    require(which == MAX_DYNAMIC_SHARED_SIZE_BYTES, NOT_SUPPORTED);
    require(value >= 0 && value + function.static_shared <= max_shared(current()->device), INVALID_VALUE);
    function.max_dynamic_shared = value;
  });
}

ENTRY cuOccupancyMaxActiveBlocksPerMultiprocessor(int* blocks, void* handle, int threads, size_t dynamic) {
  return entry([&] { *blocks = blocks_per_multiprocessor(function_of(handle), threads, dynamic); });
}

ENTRY cuLaunchKernel(void* function, u32 gx, u32 gy, u32 gz, u32 bx, u32 by, u32 bz, u32 dynamic,
                     void* stream, void** arguments, void** extra) {
  if (extra) return NOT_SUPPORTED;
  return entry([&] { launch(function, {gx, gy, gz}, {bx, by, bz}, dynamic, stream, arguments, false); });
}

ENTRY cuLaunchCooperativeKernel(void* function, u32 gx, u32 gy, u32 gz, u32 bx, u32 by, u32 bz,
                                u32 dynamic, void* stream, void** arguments) {
  return entry([&] { launch(function, {gx, gy, gz}, {bx, by, bz}, dynamic, stream, arguments, true); });
}

}  // namespace stand_in
