#include "base/text.h"
#include "frontends/onnx/reader.h"
#include "graph/pending.h"
#include "graph/primitives.h"
#include "plait/creation.h"
#include "plait/indexing.h"
#include "plait/manipulation.h"

namespace plait::onnx {

NamedTensor read_dense_tensor(Message message, const Source& source) {
  NamedArray read = read_tensor(message, source);
  return {read.name, constant(std::move(read.array), /*is_releasable=*/true)};
}

NamedTensor read_sparse_tensor(Message message, const Source& source) {
  std::optional<NamedArray> values;
  std::optional<NamedArray> indices;
  Sizes sizes;
  while (message.next()) {
    switch (message.field()) {
      case 1: values = read_tensor(message.message(), source); break;
      case 2: indices = read_tensor(message.message(), source); break;
      case 3: message.append_to<int64_t>(sizes); break;
      default: message.skip();
    }
  }
  if (!values || !indices) throw FormatError("a sparse tensor lacks its values or its indices");
  try {
    const NoAutoEvalScope allowed;
    checked_byte_count(values->array.dtype, sizes);
    const Tensor places = constant(indices->array);
    // Each place is a row of coordinates, or one position in row-major order.
    const bool has_coordinates = rank_of(places) == 2;
    const Tensors subscripts = has_coordinates ? unstack(places, 1) : Tensors{places};
    const Tensor empty = zeros(sizes, values->array.dtype);
    const Tensor dense = index_put(has_coordinates ? empty : reshape(empty, {-1}),
                                   {subscripts.begin(), subscripts.end()}, constant(values->array));
    return {values->name, reshape(dense, sizes)};
  } catch (const ArgumentError& error) {
    fail<FormatError>("sparse tensor {}: {}", quote(values->name), error.what());
  }
}

}  // namespace plait::onnx
