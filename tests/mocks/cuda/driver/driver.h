#pragma once

#include <vector>

#include "kernel_interface.h"
#include "mock.h"

namespace mock {

struct Stream;

/// The primary context of a device.
struct Context {
  int device = 0;
  bool retained = false;
  /// The status of a failure on the device, which every later call returns too.
  int failure = CUDA_SUCCESS;
  int64_t allocated_bytes = 0;
  /// The legacy stream comes first. A stream that was destroyed with work left stays in the list.
  std::vector<std::shared_ptr<Stream>> streams;
};

void require_initialized();
Context& current_context();
int64_t memory_bytes();

void synchronize(CUstream stream);
void synchronize_context();
void verify_sentinels();

void run_grid(const Kernel& kernel, Machine& machine, const unsigned long long* arguments);

template <class Body>
CUresult driver_call(const char* name, const Body& body) {
  return call<CUresult>(name, [&] {
    require_initialized();
    body();
  });
}

/// Stores a result where the caller asked for it.
template <class Value>
void give(Value* place, std::type_identity_t<Value> value) {
  require(place, CUDA_ERROR_INVALID_VALUE, "nowhere to put the result");
  *place = value;
}

}  // namespace mock
