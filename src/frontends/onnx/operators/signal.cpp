#include "ops/signal/signal.h"

#include "frontends/onnx/operators.h"
#include "plait/fft.h"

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
  const Tensors numbers = unstack(widen(x), -1);
  return parts == 1 ? numbers[0] : complex(numbers[0], numbers[1]);
}

/// The inverse of signal_input.
Tensor signal_output(const Call& call, const Tensor& y) {
  const Tensor parts = is_complex(y.dtype()) ? stack({real(y), imag(y)}, -1) : expand_dims(y, -1);
  return cast(parts, call.input(0).dtype());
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
  const Tensor x = signal_input(call);
  const bool is_inverse = call.flag("inverse");
  const bool is_one_sided = call.flag("onesided");
  if (is_one_sided && is_complex(x.dtype()) != is_inverse) {
    throw ArgumentError("a one-sided transform takes real numbers, and its inverse complex ones");
  }
  std::optional<Size> length;
  if (call.has_input(1)) length = single_size_input(call, 1, 1);
  const auto transform =
      is_one_sided ? (is_inverse ? fft::irfft : fft::rfft) : (is_inverse ? fft::ifft : fft::fft);
  return signal_output(call, transform(x, length, axis, "backward"));
}

Results translate_stft(Call& call) {
  // PyTorch exports a real signal without its last axis, and ONNX Runtime takes it so.
  const Tensor& given = float_input(call);
  Tensor x = rank_of(given) == 2 ? widen(given) : signal_input(call);
  if (rank_of(x) != 2) {
    fail<ArgumentError>("expected [batch, length, 1 or 2], got {}", type_of(call.input(0)));
  }
  const Expr step = single_size_input(call, 1, 1);
  const std::optional<Tensor> window = call.optional_input(2);
  Expr length = window ? element_count(shape_of(*window)) : shape_of(x)[1];
  if (call.has_input(3)) length = single_size_input(call, 3, 1);
  if (!assume_at_least(length, 1)) throw ArgumentError("the frames are empty");
  x = sliding_frames(x, length, step);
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

Tensor translate_window(Call& call, const std::vector<double>& weights) {
  return in_output_datatype(
      call, cosine_window(single_size_input(call, 0, 0), weights, call.flag("periodic", true)));
}

Results translate_hamming_window(Call& call) {
  if (call.opset() < 29) return translate_window(call, {25.0 / 46, -21.0 / 46});
  return translate_window(call, {call.real("alpha", 0.54F), -call.real("beta", 0.46F)});
}

Results translate_mel_weight_matrix(Call& call) {
  return in_output_datatype(
      call, mel_filter_bank(single_size_input(call, 0, 0), single_size_input(call, 1, 0),
                            single_real_input(call, 2), single_real_input(call, 3),
                            single_real_input(call, 4)));
}

}  // namespace

OperatorTable signal_operators() {
  return {
      {"BlackmanWindow", [](Call& call) { return translate_window(call, {0.42, -0.5, 0.08}); }},
      {"DFT", translate_dft},
      {"HammingWindow", translate_hamming_window},
      {"HannWindow", [](Call& call) { return translate_window(call, {0.5, -0.5}); }},
      {"MelWeightMatrix", translate_mel_weight_matrix},
      {"STFT", translate_stft},
  };
}

}  // namespace plait::onnx
