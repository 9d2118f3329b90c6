#pragma once

#include <algorithm>
#include <cmath>
#include <set>

#include "elements.h"

// The tools that the mock's operators are written with.

namespace cann {

struct Scalar {
  int type;
  Number value;
};

struct Executor;
using T = const Tensor*;
using TL = const std::vector<const Tensor*>*;
using S = const Scalar*;
using IA = const Ints*;
using BA = const std::vector<bool>*;

/// The live handles of one kind. Using any other is a violation.
template <class Object>
class Handles {
 public:
  Object* add(Object object) {
    count_handle(1);
    return *live_.insert(new Object(std::move(object))).first;
  }

  Object& at(const Object* handle, const char* rule = "a handle is used that is not alive") const {
    if (handle == nullptr) throw Refusal{161001, "a required pointer is null"};
    const auto found = live_.find(handle);
    if (found == live_.end()) violate(rule);
    return **found;
  }

  void destroy(const Object* handle) {
    if (handle == nullptr) return;
    Object* object = &at(handle, "a handle is freed twice");
    live_.erase(object);
    count_handle(-1);
    delete object;
  }

 private:
  std::set<Object*, std::less<>> live_;
};

struct Descriptors {
  static Descriptors& get();

  Handles<Tensor> tensors;
  Handles<std::vector<const Tensor*>> lists;
  Handles<Scalar> scalars;
  Handles<Ints> integers;
  Handles<std::vector<bool>> truths;
};

/// Rejects the operator's arguments unless the condition holds.
void require(bool holds, const char* what);
void require_alike(const Tensor& first, const Tensor& second);
void require_axis(const Tensor& tensor, int64_t axis);

/// The first phase of an operator, which copies what its descriptors say.
class Call {
 public:
  explicit Call(std::string name) : name_(std::move(name)) {}

  Tensor in(T handle) { return use(handle, false); }
  /// Declares an output, which may be an argument that is updated in place.
  Tensor out(T handle) { return use(handle, true); }
  std::vector<Tensor> in(TL handle) { return use(Descriptors::get().lists.at(handle), false); }
  std::vector<Tensor> out(TL handle) { return use(Descriptors::get().lists.at(handle), true); }
  std::vector<Tensor> in(const std::vector<T>& handles) { return use(handles, false); }
  static Number value(S handle) { return Descriptors::get().scalars.at(handle).value; }
  static Ints ints(IA handle) { return Descriptors::get().integers.at(handle); }
  static std::vector<bool> truths(BA handle) { return Descriptors::get().truths.at(handle); }

  std::vector<Range> touched;

 private:
  Tensor use(T handle, bool is_written);
  std::vector<Tensor> use(const std::vector<T>& handles, bool is_written);

  std::string name_;
};

struct FirstPhase {
  const char* symbol;
  uint64_t* workspace_size;
  Executor** executor;
};

int plan(const FirstPhase& phase, const std::function<Work(Call&)>& check);
int launch(const char* symbol, void* workspace, uint64_t workspace_size, Executor* executor,
           void* stream);

using Numbers = std::array<Number, 3>;
/// The work of an elementwise operator. Broadcasting is not documented, and so is rejected.
Work map_elements(const std::vector<Tensor>& inputs, const Tensor& output,
                  const std::function<Number(const Numbers&)>& function);
/// Returns the work of an elementwise operator on floats of one type.
Work map_reals(Call& call, const std::vector<T>& inputs, T output,
               const std::function<Number(const Numbers&)>& function);

/// These sums and products wrap in an integer type.
Number add_in(int type, Number x, Number y);
Number multiply_in(int type, Number x, Number y);

/// Returns a position along an axis, after checking that it lies within the axis.
int64_t checked_index(Number index, int64_t size);

}  // namespace cann

/// Defines the second phase, and begins the first, whose body returns plan(FIRST_PHASE, ...).
#define OPERATOR(Name, ...)                                                               \
  extern "C" int32_t aclnn##Name(void* workspace, uint64_t size, Executor* executor,      \
                                 void* stream) {                                          \
    return launch(__func__, workspace, size, executor, stream);                           \
  }                                                                                       \
  extern "C" int32_t aclnn##Name##GetWorkspaceSize(__VA_ARGS__, uint64_t* workspace_size, \
                                                   Executor** executor)

#define FIRST_PHASE (FirstPhase{__func__, workspace_size, executor})

/// An operator on one tensor of floats, which the formula has as the double `x`.
#define REAL_FUNCTION(Name, formula)                                \
  OPERATOR(Name, T input, T out) {                                  \
    return plan(FIRST_PHASE, [&](Call& call) {                      \
      return map_reals(call, {input}, out, [](const Numbers& all) { \
        const auto x = static_cast<double>(all[0]);                 \
        return (formula);                                           \
      });                                                           \
    });                                                             \
  }
