// Streams, events and captured graphs. Work runs as late as the rules allow, so that a missing
// synchronisation gives wrong data.

#include <cfenv>
#include <deque>
#include <optional>
#include <set>
#include <thread>
#include <utility>

#include "driver/driver.h"

namespace mock {

struct Capture {
  CUstreamCaptureMode mode;
  std::thread::id thread;
  std::vector<Work> work = {};
  bool spoiled = false;
};

struct Stream {
  Context* context;
  /// Whether the stream takes turns with the legacy stream.
  bool blocking;
  std::deque<Work> queue = {};
  /// How much work has left the queue.
  size_t started = 0;
  std::optional<Capture> capture = {};
};

namespace {

struct Event {
  Context* context;
  /// Waiting for the event runs the work that came before its last record.
  Work wait = {};
  const Stream* captured_on = nullptr;
};

template <bool instantiated>
struct Graph {
  Context* context;
  std::vector<Work> work;
};

using Streams = Handles<std::shared_ptr<Stream>, CUDA_ERROR_INVALID_HANDLE>;
using Events = Handles<Event, CUDA_ERROR_INVALID_HANDLE>;
using Graphs = Handles<Graph<false>, CUDA_ERROR_INVALID_VALUE>;
using Executables = Handles<Graph<true>, CUDA_ERROR_INVALID_VALUE>;

auto& captures = *new std::set<Capture*>;

std::vector<std::shared_ptr<Stream>>& streams_of_context() {
  Context& context = current_context();
  if (context.streams.empty())
    context.streams.push_back(std::make_shared<Stream>(Stream{&context, false}));
  return context.streams;
}

void require_current(const Context* context) {
  require(context == &current_context(), CUDA_ERROR_INVALID_HANDLE, "a handle of another context");
}

void forbid_during_capture(Stream& stream, int status, const char* reason) {
  if (!stream.capture) return;
  stream.capture->spoiled = true;
  throw Refusal{status, reason};
}

/// Returns work that runs all that is on the stream now.
Work wait_for(const std::shared_ptr<Stream>& stream) {
  return [stream, end = stream->started + stream->queue.size()] {
    while (stream->started < end) {
      const Work work = std::move(stream->queue.front());
      stream->queue.pop_front();
      ++stream->started;
      work();
    }
  };
}

std::shared_ptr<Stream> find_stream(CUstream handle) {
  if (!handle || handle == CU_STREAM_LEGACY) return streams_of_context().front();
  std::shared_ptr<Stream> stream = *Streams::find(handle);
  require_current(stream->context);
  return stream;
}

/// Finds a stream, and applies the implicit order of the legacy stream and the blocking ones.
std::shared_ptr<Stream> use_stream(CUstream handle) {
  std::shared_ptr<Stream> stream = find_stream(handle);
  const std::shared_ptr<Stream>& legacy = streams_of_context().front();
  if (stream->blocking && !legacy->queue.empty()) stream->queue.push_back(wait_for(legacy));
  if (stream != legacy) return stream;
  for (const auto& other : streams_of_context()) {
    if (!other->blocking) continue;
    forbid_during_capture(*other, CUDA_ERROR_STREAM_CAPTURE_IMPLICIT,
                          "the legacy stream would wait for a blocking one that is capturing");
    if (!other->queue.empty()) stream->queue.push_back(wait_for(other));
  }
  return stream;
}

void run_now(const std::shared_ptr<Stream>& stream) {
  if (stream->queue.empty()) return;
  // A device does not share the caller's rounding or its flushing of subnormals.
  std::fenv_t environment;
  std::fegetenv(&environment);
  std::fesetenv(FE_DFL_ENV);
  Refusal failure{CUDA_SUCCESS, nullptr};
  try {
    wait_for(stream)();
    verify_sentinels();
  } catch (const Refusal& refusal) {
    failure = refusal;
  }
  std::fesetenv(&environment);
  stream->context->failure = failure.status;
  require(!failure.status, failure.status, failure.reason);
}

Capture end_capture(Stream& stream) {
  captures.erase(&*stream.capture);
  return *std::exchange(stream.capture, std::nullopt);
}

}  // namespace

void enqueue(CUstream stream, Work work) {
  const std::shared_ptr<Stream> target = use_stream(stream);
  if (target->capture) {
    require(!target->capture->spoiled, CUDA_ERROR_STREAM_CAPTURE_INVALIDATED,
            "an earlier error spoiled the capture");
    target->capture->work.push_back(std::move(work));
  } else {
    target->queue.push_back(std::move(work));
  }
}

void require_no_capture() {
  for (Capture* capture : captures) {
    const bool own = capture->thread == std::this_thread::get_id();
    if (capture->mode == CU_STREAM_CAPTURE_MODE_RELAXED) continue;
    if (capture->mode == CU_STREAM_CAPTURE_MODE_THREAD_LOCAL && !own) continue;
    capture->spoiled = true;
    throw Refusal{CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, "not allowed during a capture"};
  }
}

void synchronize(CUstream stream) { run_now(use_stream(stream)); }

void synchronize_context() {
  for (const auto& stream : streams_of_context()) run_now(stream);
}

}  // namespace mock

using namespace mock;

extern "C" {

CUresult cuCtxSynchronize() {
  return driver_call("cuCtxSynchronize", [&] {
    for (const auto& stream : streams_of_context()) {
      forbid_during_capture(*stream, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED,
                            "a stream of the context is capturing");
    }
    require_no_capture();
    synchronize_context();
  });
}

CUresult cuStreamCreate(CUstream* stream, unsigned flags) {
  return driver_call("cuStreamCreate", [&] {
    require(flags <= CU_STREAM_NON_BLOCKING, CUDA_ERROR_INVALID_VALUE, "unknown flags");
    const auto created = std::make_shared<Stream>(Stream{&current_context(), flags == 0});
    Streams::add(stream, created);
    streams_of_context().push_back(created);
  });
}

CUresult cuStreamDestroy(CUstream stream) {
  return driver_call("cuStreamDestroy", [&] {
    const std::shared_ptr<Stream> destroyed = find_stream(stream);
    Streams::remove(stream);
    if (destroyed->capture) end_capture(*destroyed);
    if (destroyed->queue.empty()) std::erase(streams_of_context(), destroyed);
  });
}

CUresult cuStreamSynchronize(CUstream stream) {
  return driver_call("cuStreamSynchronize", [&] {
    forbid_during_capture(*find_stream(stream), CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED,
                          "the stream is capturing");
    require_no_capture();
    synchronize(stream);
  });
}

CUresult cuEventCreate(CUevent* event, unsigned flags) {
  return driver_call("cuEventCreate", [&] {
    require(flags <= (CU_EVENT_BLOCKING_SYNC | CU_EVENT_DISABLE_TIMING), CUDA_ERROR_INVALID_VALUE,
            "unknown flags");
    Events::add(event, {&current_context()});
  });
}

CUresult cuEventDestroy(CUevent event) {
  return driver_call("cuEventDestroy", [&] {
    current_context();
    Events::remove(event);
  });
}

CUresult cuEventRecord(CUevent event, CUstream stream) {
  return driver_call("cuEventRecord", [&] {
    Event& record = *Events::find(event);
    require_current(record.context);
    const std::shared_ptr<Stream> source = use_stream(stream);
    record.wait = wait_for(source);
    record.captured_on = source->capture ? source.get() : nullptr;
  });
}

CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned flags) {
  return driver_call("cuStreamWaitEvent", [&] {
    const Event& record = *Events::find(event);
    const std::shared_ptr<Stream> waiter = find_stream(stream);
    require(flags == 0, CUDA_ERROR_NOT_SUPPORTED, "the mock lacks external events");
    if (record.captured_on) {
      require(record.captured_on == waiter.get() && waiter->capture, CUDA_ERROR_NOT_SUPPORTED,
              "the event was recorded in a capture, which the mock keeps to one stream");
    } else if (record.wait) {
      forbid_during_capture(*waiter, CUDA_ERROR_STREAM_CAPTURE_ISOLATION,
                            "a capture cannot wait for work outside it");
      enqueue(stream, record.wait);
    }
  });
}

CUresult cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode mode) {
  return driver_call("cuStreamBeginCapture", [&] {
    const std::shared_ptr<Stream> source = find_stream(stream);
    require(source != streams_of_context().front(), CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED,
            "the legacy stream cannot capture");
    require(!source->capture, CUDA_ERROR_ILLEGAL_STATE, "the stream is capturing already");
    source->capture = Capture{mode, std::this_thread::get_id()};
    captures.insert(&*source->capture);
  });
}

CUresult cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus* status) {
  return driver_call("cuStreamIsCapturing", [&] {
    give(status, find_stream(stream)->capture ? CU_STREAM_CAPTURE_STATUS_ACTIVE
                                              : CU_STREAM_CAPTURE_STATUS_NONE);
  });
}

CUresult cuStreamEndCapture(CUstream stream, CUgraph* graph) {
  return driver_call("cuStreamEndCapture", [&] {
    give(graph, nullptr);
    const std::shared_ptr<Stream> source = find_stream(stream);
    require(source->capture.has_value(), CUDA_ERROR_ILLEGAL_STATE, "the stream is not capturing");
    Capture capture = end_capture(*source);
    require(capture.mode == CU_STREAM_CAPTURE_MODE_RELAXED ||
                capture.thread == std::this_thread::get_id(),
            CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD, "another thread began the capture");
    require(!capture.spoiled, CUDA_ERROR_STREAM_CAPTURE_INVALIDATED,
            "an earlier error spoiled the capture");
    Graphs::add(graph, {source->context, std::move(capture.work)});
  });
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec* exec, CUgraph graph, unsigned long long flags) {
  return driver_call("cuGraphInstantiateWithFlags", [&] {
    require(flags == 0, CUDA_ERROR_NOT_SUPPORTED, "the mock lacks these flags");
    require_current(Graphs::find(graph)->context);
    Executables::add(exec, {&current_context(), Graphs::find(graph)->work});
  });
}

CUresult cuGraphLaunch(CUgraphExec exec, CUstream stream) {
  return driver_call("cuGraphLaunch", [&] {
    require_current(Executables::find(exec)->context);
    forbid_during_capture(*find_stream(stream), CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED,
                          "the stream is capturing");
    enqueue(stream, [graph = Executables::find(exec)] {
      for (const Work& work : graph->work) work();
    });
  });
}

CUresult cuGraphDestroy(CUgraph graph) {
  return driver_call("cuGraphDestroy", [&] { Graphs::remove(graph); });
}

CUresult cuGraphExecDestroy(CUgraphExec exec) {
  return driver_call("cuGraphExecDestroy", [&] { Executables::remove(exec); });
}

}  // extern "C"
