#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "plait/dtype.h"
#include "platform/shared_library.h"

// The part of CANN's C interface that is not an operator. Nothing of the SDK is needed to build.

namespace plait::ascend {

using Status = int32_t;
// NOLINTBEGIN(performance-enum-size): they pass as C enums.
enum class DataType : int32_t {};
enum class Format : int32_t { NCHW = 0, ND = 2, NCDHW = 30, NCL = 47 };
enum class Direction : int32_t { ToDevice = 1, ToHost = 2, WithinDevice = 3 };
// NOLINTEND(performance-enum-size)

/// What the library's handles point to.
namespace opaque {
struct Context;
struct Stream;
struct Tensor;
struct TensorList;
struct Scalar;
struct IntArray;
struct BoolArray;
struct Executor;
}  // namespace opaque

constexpr Status already_initialized = 100002;
constexpr Status no_current_context = 107002;
constexpr Status out_of_memory = 207001;

/// Whether the first phase of an operator means by it that it cannot take these arguments.
bool is_rejection(Status status);

/// Nothing for a type that CANN has no counterpart of.
std::optional<DataType> data_type_of(DType dtype);

/// A function, with its name for messages.
template <class Signature>
struct Entry {
  Entry(const SharedLibrary& library, const char* symbol) : name(symbol), call(library[symbol]) {}

  const char* name;
  Signature* call;
};

class Api {
 public:
  /// Loads and initialises CANN. Throws Error with the reason if it is not there.
  static const Api& get();

  /// Null if no library has it.
  void* find_operator(const std::string& symbol) const;

  /// What CANN has to say about this thread's last failure, after a colon.
  std::string recent_words() const;
  std::string describe(std::string_view function, Status status) const;
  /// Throws Error unless it is a success.
  void check(std::string_view function, Status status) const;

  template <class... Parameters>
  void checked(const Entry<Status(Parameters...)>& entry,
               std::type_identity_t<Parameters>... arguments) const {
    check(entry.name, entry.call(arguments...));
  }

 private:
  Api();

  const SharedLibrary runtime_;
  const SharedLibrary base_;
  const std::vector<SharedLibrary> operators_;

 public:
  Entry<Status(const char*)> initialize{runtime_, "aclInit"};
  Entry<const char*()> recent_message{runtime_, "aclGetRecentErrMsg"};
  Entry<const char*()> chip_name{runtime_, "aclrtGetSocName"};
  Entry<Status(uint32_t*)> count_devices{runtime_, "aclrtGetDeviceCount"};
  Entry<Status(int32_t)> set_device{runtime_, "aclrtSetDevice"};
  Entry<Status(int32_t)> reset_device{runtime_, "aclrtResetDevice"};
  Entry<Status(opaque::Context**)> get_context{runtime_, "aclrtGetCurrentContext"};
  Entry<Status(opaque::Context*)> set_context{runtime_, "aclrtSetCurrentContext"};
  Entry<Status(opaque::Stream**)> create_stream{runtime_, "aclrtCreateStream"};
  Entry<Status(opaque::Stream*)> synchronize{runtime_, "aclrtSynchronizeStream"};
  Entry<Status(int32_t kind, size_t* free, size_t* total)> memory_info{runtime_, "aclrtGetMemInfo"};
  Entry<Status(void**, size_t, int32_t policy)> allocate{runtime_, "aclrtMalloc"};
  Entry<Status(void*)> free{runtime_, "aclrtFree"};
  Entry<Status(void*, size_t room, const void*, size_t, Direction)> copy{runtime_, "aclrtMemcpy"};
  Entry<Status(void*, size_t room, const void*, size_t, Direction, opaque::Stream*)> queue_copy{
      runtime_, "aclrtMemcpyAsync"};
  Entry<Status(void*, size_t room, int32_t, size_t, opaque::Stream*)> queue_fill{
      runtime_, "aclrtMemsetAsync"};

  Entry<opaque::Tensor*(const int64_t* sizes, uint64_t, DataType, const int64_t* strides,
                        int64_t offset, Format, const int64_t* storage, uint64_t, void* address)>
      create_tensor{base_, "aclCreateTensor"};
  Entry<opaque::TensorList*(opaque::Tensor* const*, uint64_t)> create_list{base_,
                                                                           "aclCreateTensorList"};
  Entry<opaque::Scalar*(void*, DataType)> create_scalar{base_, "aclCreateScalar"};
  Entry<opaque::IntArray*(const int64_t*, uint64_t)> create_integers{base_, "aclCreateIntArray"};
  Entry<opaque::BoolArray*(const bool*, uint64_t)> create_truths{base_, "aclCreateBoolArray"};
  Entry<Status(opaque::Tensor*)> destroy_tensor{base_, "aclDestroyTensor"};
  Entry<Status(opaque::TensorList*)> destroy_list{base_, "aclDestroyTensorList"};
  Entry<Status(opaque::Scalar*)> destroy_scalar{base_, "aclDestroyScalar"};
  Entry<Status(opaque::IntArray*)> destroy_integers{base_, "aclDestroyIntArray"};
  Entry<Status(opaque::BoolArray*)> destroy_truths{base_, "aclDestroyBoolArray"};
  Entry<Status(opaque::Executor*)> keep_executor{base_, "aclSetAclOpExecutorRepeatable"};
  Entry<Status(opaque::Executor*)> destroy_executor{base_, "aclDestroyAclOpExecutor"};
};

}  // namespace plait::ascend
