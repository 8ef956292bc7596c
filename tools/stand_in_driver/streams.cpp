// Streams and events. Work stays queued until something waits for it, and then only what that
// depends on runs. So a missing wait gives a wrong result every time.
#include <chrono>
#include <utility>

#include "driver.h"

namespace stand_in {

using Clock = std::chrono::steady_clock;

struct Event {
  Context* context;
  bool is_timed;
  u64 polled_at = 0;
  Mark mark;
  std::shared_ptr<Clock::time_point> time;
};

constexpr size_t QUEUE_DEPTH = 4096;  // A real driver also makes the host wait for a full queue.
constexpr unsigned NON_BLOCKING = 1, DISABLE_TIMING = 2;

static Handles<Stream> streams;
static Handles<Event> events;
static u64 tasks_made = 0;

static bool is_reached(const Mark& mark) { return !mark.stream || mark.stream->done >= mark.count; }

static void reach(const Mark& goal) {
  for (std::vector<Mark> goals = {goal}; !goals.empty();) {
    if (is_reached(goals.back())) {
      goals.pop_back();
      continue;
    }
    auto stream = goals.back().stream;
    auto& after = stream->tasks.front().after;
    if (!after.empty()) {
      goals.push_back(after.back());
      after.pop_back();
      continue;
    }
    auto& run = stream->tasks.front().run;
    if (run && !stream->context->sticky) run();
    close_all();
    stream->tasks.pop_front();
    stream->done++;
  }
}

// 0 and 1 are the legacy stream, and 2 is each thread's own.
Stream* stream_of(void* handle) {
  static thread_local std::map<Context*, std::shared_ptr<Stream>> own;
  if (uintptr_t(handle) <= 1) return current()->legacy.get();
  if (uintptr_t(handle) == 2) {
    auto& stream = own[current()];
    if (!stream) (stream = std::make_shared<Stream>())->context = current();
    return stream.get();
  }
  usable(streams[handle]->context);
  return streams[handle].get();
}

// The legacy stream and the blocking ones wait for each other's earlier work.
void enqueue(Stream* stream, std::function<void()> run, std::vector<Mark> after) {
  Context* context = stream->context;
  bool is_legacy = stream == context->legacy.get();
  for (auto& other : context->streams) {
    bool is_ordered = is_legacy ? other != context->legacy : other == context->legacy;
    if (is_ordered && stream->is_blocking && other->is_blocking && !other->tasks.empty())
      after.push_back(other->end());
  }
  if (!stream->is_listed) context->streams.push_back(stream->shared_from_this());
  stream->is_listed = true, tasks_made++;
  stream->tasks.push_back({std::move(after), std::move(run)});
  if (stream->tasks.size() > QUEUE_DEPTH) reach({stream->shared_from_this(), stream->done + 1});
}

void wait_for(Stream* stream) {
  if (stream == stream->context->legacy.get()) enqueue(stream, nullptr);
  reach(stream->end());
  usable(stream->context);
}

// The newest stream goes first, which is the order least likely to hide a race.
void wait_for(Context* context) {
  while (!context->streams.empty()) {
    auto stream = context->streams.back();
    reach(stream->end());
    stream->is_listed = false;
    context->streams.pop_back();
  }
  usable(context);
}

// The answer is "not yet", until the host asks again with no new work between: then it is waiting.
static void poll(const Mark& mark, u64& polled_at) {
  bool is_waiting = std::exchange(polled_at, tasks_made) == tasks_made;
  require(is_reached(mark) || is_waiting, NOT_READY);
  reach(mark);
}

ENTRY cuStreamCreate(void** handle, unsigned flags) {
  return entry([&] {
    require(flags <= NON_BLOCKING, INVALID_VALUE);
    auto stream = std::make_shared<Stream>();
    stream->context = current(), stream->is_blocking = !flags;
    *handle = streams.add(stream);
  });
}

ENTRY cuStreamCreateWithPriority(void** handle, unsigned flags, int) {
  return cuStreamCreate(handle, flags);
}

ENTRY cuStreamDestroy_v2(void* handle) {
  return entry([&] { require(streams.live.erase(handle), INVALID_HANDLE); });
}

ENTRY cuStreamGetFlags(void* handle, unsigned* flags) {
  return entry([&] { *flags = !stream_of(handle)->is_blocking; });
}

ENTRY cuStreamSynchronize(void* handle) { return entry([&] { wait_for(stream_of(handle)); }); }

ENTRY cuStreamQuery(void* handle) {
  return entry([&] {
    Stream* stream = stream_of(handle);
    poll(stream->end(), stream->polled_at);
    usable(stream->context);
  });
}

ENTRY cuStreamWaitEvent(void* handle, void* event, unsigned) {
  return entry([&] { enqueue(stream_of(handle), nullptr, {events[event]->mark}); });
}

ENTRY cuLaunchHostFunc(void* handle, void (*function)(void*), void* data) {
  return entry([&] { enqueue(stream_of(handle), [=] { function(data); }); });
}

ENTRY cuEventCreate(void** handle, unsigned flags) {
  return entry([&] {
    *handle = events.add(std::make_shared<Event>(Event{current(), !(flags & DISABLE_TIMING)}));
  });
}

ENTRY cuEventDestroy_v2(void* handle) {
  return entry([&] { require(events.live.erase(handle), INVALID_HANDLE); });
}

ENTRY cuEventRecord(void* handle, void* stream_handle) {
  return entry([&] {
    Event& event = *events[handle];
    Stream* stream = stream_of(stream_handle);
    require(event.context == stream->context, INVALID_HANDLE);
    auto time = event.time = std::make_shared<Clock::time_point>();
    enqueue(stream, [time] { *time = Clock::now(); });
    event.mark = stream->end();
  });
}

ENTRY cuEventSynchronize(void* handle) {
  return entry([&] { reach(events[handle]->mark), usable(events[handle]->context); });
}

ENTRY cuEventQuery(void* handle) {
  return entry([&] {
    Event& event = *events[handle];
    poll(event.mark, event.polled_at);
    usable(event.context);
  });
}

ENTRY cuEventElapsedTime(float* milliseconds, void* first, void* second) {
  return entry([&] {
    Event &start = *events[first], &end = *events[second];
    require(start.time && end.time && start.is_timed && end.is_timed, INVALID_HANDLE);
    require(start.context == end.context, INVALID_HANDLE);
    require(is_reached(start.mark) && is_reached(end.mark), NOT_READY);
    *milliseconds = std::chrono::duration<float, std::milli>(*end.time - *start.time).count();
  });
}

}  // namespace stand_in
