#include <numbers>

#include "base/text.h"
#include "frontends/onnx/element_types.h"
#include "frontends/onnx/input_checks.h"
#include "frontends/onnx/operators.h"
#include "ops/core/checks.h"
#include "ops/core/creation.h"
#include "ops/core/elementwise.h"
#include "ops/core/views.h"
#include "ops/nn/normalization.h"
#include "ops/signal/fourier.h"

namespace plait::onnx {
namespace {

using namespace ops;

/// The first input, whose last axis holds a real number or the two parts of a complex one.
Tensor signal_input(const Call& call) {
  const Tensor& x = float_input(call);
  const int64_t parts = rank_of(x) < 2 ? 0 : specialize(shape_of(x).back());
  if (parts != 1 && parts != 2) {
    fail<ArgumentError>("a signal must be [..., length, 1 or 2], not {}", type_of(x));
  }
  const Tensors numbers = unstack(cast(x, arithmetic_type(x.dtype())), -1);
  return parts == 1 ? numbers[0] : complex(numbers[0], numbers[1]);
}

/// The inverse of signal_input.
Tensor signal_output(const Call& call, const Tensor& y) {
  const Tensor parts = is_complex(y.dtype()) ? stack({real(y), imag(y)}, -1) : expand_dims(y, -1);
  return cast(parts, call.input(0).dtype());
}

Tensor cropped_or_padded(const Tensor& x, const Expr& length) {
  return pad_axis(x, rank_of(x) - 1, 0, length - shape_of(x).back(), zeros({}, x.dtype()));
}

Expr one_sided_bins(const Expr& length) { return floor_divide(length, 2) + 1; }

/// Each bin stands for its conjugate too, unless it is its own mirror image.
Tensor real_signal_from_bins(const Tensor& bins, const Expr& length) {
  const Tensor kept = cropped_or_padded(bins, one_sided_bins(length));
  const Tensor bin = positions({one_sided_bins(length)}, 0);
  const Tensor weighted = where((bin == 0) | (bin * 2 == size_value(length)), kept, kept + kept);
  return real(fourier_transform(cropped_or_padded(weighted, length), length, FourierSign::Inverse));
}

int dft_axis(Call& call) {
  const int rank = rank_of(call.input(0));
  int64_t given = call.opset() < 20 ? call.integer("axis", 1) : -2;
  if (call.opset() >= 20 && call.has_input(2)) given = call.scalar(2).cast(DType::Int64).integer();
  const int axis = normalize_axis(given, rank, "dft");
  if (axis == rank - 1) throw ArgumentError("the last axis holds the parts of complex numbers");
  return axis;
}

Results translate_dft(Call& call) {
  const int axis = dft_axis(call);
  const Tensor x = swapaxes(signal_input(call), axis, -1);
  const bool is_inverse = call.flag("inverse");
  const bool is_one_sided = call.flag("onesided");
  if (is_one_sided && is_complex(x.dtype()) != is_inverse) {
    throw ArgumentError("a one-sided transform takes real numbers, and its inverse complex ones");
  }
  Expr length = is_one_sided && is_inverse ? (shape_of(x).back() - 1) * 2 : shape_of(x).back();
  if (call.has_input(1)) length = single_size_input(call, 1, 1);
  if (!assume_at_least(length, is_one_sided ? 1 : 0)) throw ArgumentError("the signal is empty");
  const Tensor y =
      is_one_sided && is_inverse
          ? real_signal_from_bins(x, length)
          : fourier_transform(cropped_or_padded(x, length),
                              is_one_sided ? one_sided_bins(length) : length,
                              is_inverse ? FourierSign::Inverse : FourierSign::Forward);
  const Tensor scale = reciprocal(cast(size_value(length), real_type(y.dtype())));
  return signal_output(call, swapaxes(is_inverse ? y * scale : y, axis, -1));
}

Results translate_stft(Call& call) {
  // PyTorch exports a real signal without its last axis, and ONNX Runtime takes it so.
  const Tensor& given = float_input(call);
  Tensor x = rank_of(given) == 2 ? cast(given, arithmetic_type(given.dtype())) : signal_input(call);
  if (rank_of(x) != 2) {
    fail<ArgumentError>("expected [batch, length, 1 or 2], got {}", type_of(call.input(0)));
  }
  const Expr step = single_size_input(call, 1, 1);
  const std::optional<Tensor> window = call.optional_input(2);
  Expr length = window ? element_count(shape_of(*window)) : shape_of(x)[1];
  if (call.has_input(3)) length = single_size_input(call, 3, 1);
  if (!assume_at_least(length, 1)) throw ArgumentError("the frames are empty");
  const Expr frames = floor_divide(maximum(shape_of(x)[1] - length + step, 0), step);
  const Shape shape = {shape_of(x)[0], frames, length};
  const Indices at = identity_indices(shape);
  x = reindex(x, shape, {at[0], at[1] * step + at[2]});
  if (window) {
    check_floats(*window, "stft");
    check_shape(*window, {length}, "stft", "window");
    x = x * cast(*window, real_type(x.dtype()));
  }
  const Expr bins = call.flag("onesided", true) ? one_sided_bins(length) : length;
  return signal_output(call, fourier_transform(x, bins, FourierSign::Forward));
}

Tensor in_output_datatype(Call& call, const Tensor& x) {
  return cast(x, element_type(call.integer("output_datatype", 1)));
}

/// The sum of weights[k] * cos(k * angle), as the angle goes round once.
Tensor cosine_window(Call& call, const std::vector<double>& weights) {
  const Expr size = single_size_input(call, 0, 0);
  const Expr period = call.flag("periodic", true) ? size : size - 1;
  const Tensor angle = cast(positions({size}, 0), DType::Float64) * (2 * std::numbers::pi) /
                       cast(size_value(period), DType::Float64);
  Tensor total = scalar_like(angle, weights[0]);
  for (int k = 1; k < count(weights); ++k) total = total + cos(angle * k) * weights[k];
  return in_output_datatype(call, total);
}

Results translate_hamming_window(Call& call) {
  if (call.opset() < 29) return cosine_window(call, {25.0 / 46, -21.0 / 46});
  return cosine_window(call, {call.real("alpha", 0.54F), -call.real("beta", 0.46F)});
}

/// The bins at which the triangles start, peak and end. The constants of the mel scale cancel.
Tensor mel_band_edges(const Call& call, const Expr& bands) {
  const Tensor lowest = log1p(single_real_input(call, 3) / 700);
  const Tensor highest = log1p(single_real_input(call, 4) / 700);
  const Tensor step = (highest - lowest) / cast(size_value(bands + 2), DType::Float64);
  const Tensor hertz = expm1(cast(positions({bands + 2}, 0), DType::Float64) * step + lowest) * 700;
  return floor((single_real_input(call, 1) + 1) * hertz / single_real_input(call, 2));
}

Results translate_mel_weight_matrix(Call& call) {
  const Expr bands = single_size_input(call, 0, 0);
  const Shape shape = {one_sided_bins(single_size_input(call, 1, 0)), bands};
  const Tensor edges = mel_band_edges(call, bands);
  const Tensor start = narrow(edges, 0, 0, bands);
  const Tensor peak = narrow(edges, 0, 1, bands);
  const Tensor end = narrow(edges, 0, 2, bands);
  const Tensor bin = cast(positions(shape, 0), DType::Float64);
  const Tensor slope =
      where(bin < peak, (bin - start) / (peak - start), (end - bin) / (end - peak));
  return in_output_datatype(call,
                            where(bin == peak, 1, where((bin > start) & (bin < end), slope, 0)));
}

}  // namespace

OperatorTable signal_operators() {
  return {
      {"BlackmanWindow", [](Call& call) { return cosine_window(call, {0.42, -0.5, 0.08}); }},
      {"DFT", translate_dft},
      {"HammingWindow", translate_hamming_window},
      {"HannWindow", [](Call& call) { return cosine_window(call, {0.5, -0.5}); }},
      {"MelWeightMatrix", translate_mel_weight_matrix},
      {"STFT", translate_stft},
  };
}

}  // namespace plait::onnx
