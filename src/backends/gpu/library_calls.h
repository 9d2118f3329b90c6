#pragma once

#include "graph/traversal.h"
#include "kernel/request.h"
#include "ops/nn/windows.h"

// The work that vendors' libraries take from a graph. A call is a composite that also holds the
// same work as a group for the code generator, since a library may decline at any size.

namespace plait::gpu {

/// Elements in one of a call's buffers, which are its inputs and then its result.
struct LibraryOperand {
  int buffer = 0;
  DType dtype = DType::Float32;
  Expr offset = 0;
  Shape sizes = {};
  Shape strides = {};
};

/// The attributes of a library composite.
struct LibraryCall {
  enum class Kind : uint8_t {
    /// Left, right and result as [batch, rows, columns], with perhaps a bias before the result.
    Product,
    /// Input, weight, output and perhaps a bias, as [outer, channels, spatial...].
    Convolution,
    WeightGradient,
    /// Query, transposed key, value, perhaps a bias, and result, as [batch, heads, rows, columns].
    Attention,
  };

  /// The call that a request with the Library schedule makes, with the numbers of the step's
  /// buffers.
  static LibraryCall of(const kernel::Request& request);

  Kind kind;
  bool has_bias = false;
  std::vector<LibraryOperand> operands = {};
  /// Only a convolution has a window.
  ops::Window window = {};
  /// Only attention has a scale and a causal mask.
  float scale = 1;
  bool is_causal = false;
  /// Where the generated kernel, which runs if the library declines, puts each axis of its result.
  Shape result_strides = {};
};
std::string to_string(const LibraryCall& call);

/// The request for a generated kernel that does what a library call does.
kernel::Request generated_form_of(const kernel::Request& request);

/// Whether there is a library for such work.
using LibraryOffer = std::function<bool(LibraryCall::Kind, DType)>;

Function claim_convolutions(const Function& function, const LibraryOffer& offer);
Function claim_attention(const Function& function, const LibraryOffer& offer);
Function claim_products(const Function& function, const LibraryOffer& offer);

/// Has each call read the sources of its operands that are only reshaped, which spares a copy.
Function absorb_reshapes(const Function& function);

// What the claims are written with.

/// Whether so many multiplications repay a call that nothing fuses with.
bool is_worth_a_call(const Expr& multiplications);

/// How the library would see `tensor` at `indices`, as its `variables` vary, if that is by strides.
/// A view counts as its source in memory, and any other tensor as itself.
std::optional<LibraryOperand> strided_operand(const Tensor& tensor, const Indices& indices,
                                              const Indices& variables);

/// Makes a call whose input buffers are `given`. `definition` is for the code generator, and gets
/// those as they are, views and all. The result lies in memory with its axes in `order`, or as they
/// are if that is empty.
Tensor make_library_call(LibraryCall call, const Tensors& given, const Definition& definition,
                         const Sizes& order = {});

/// Whether `tensor` is a whole vector along `axis`, repeated along the others, as a bias is.
bool is_vector_along(const Tensor& tensor, int axis);

/// The half-precision tensor that `tensor` was widened from, and else itself.
Tensor before_widening(const Tensor& tensor);

/// Whether a result is only rearranged before it is rounded to `dtype`. A library may
/// then round it at once.
bool is_soon_rounded(Tensor result, DType dtype, const Uses& uses);

}  // namespace plait::gpu
