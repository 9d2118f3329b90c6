#pragma once

#include <concepts>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "plait/convolution.h"
#include "plait/model.h"
#include "plait/recurrent.h"
#include "plait/types.h"
#include "plait/variable.h"

// Layers that own their weights. The names, layouts and initial distributions of the weights are
// PyTorch's, so state moves between the two by name.

namespace plait::nn {

/// Named parameters, buffers and child modules. Copies share them all.
///
///     struct Regressor : nn::Module {
///       nn::Linear hidden = add_module("hidden", nn::Linear(3, 32));
///       nn::Linear output = add_module("output", nn::Linear(32, 1));
///       Tensor operator()(const Tensor& x) const { return output(relu(hidden(x))); }
///     };
class PLAIT_API Module {
 public:
  Module();

  /// What training changes, so none that is frozen, by dotted name. A variable with several names
  /// has only its first.
  NamedVariables parameters() const;
  /// The parameters and the buffers.
  NamedVariables state() const;
  /// As plait::load_state of state(), but a tied variable may come under any of its names.
  void load_state(const NamedTensors& tensors, bool strict = true) const;

  /// Moves the state, and so the work that uses it.
  void to_device(const std::string& device) const;

  /// Switches this module and all below it. A module starts out training.
  void train(bool training = true) const;
  void eval() const { train(false); }
  bool is_training() const;

  /// A variable of this module itself. It replaces any earlier one of that name, so this also ties
  /// weights: `head.add_parameter("weight", tokens.at("weight"))`.
  Variable add_parameter(const std::string& name, const Variable& variable) const;
  /// Registers state that has no gradient.
  Variable add_buffer(const std::string& name, const Variable& variable) const;
  std::optional<Variable> find(const std::string& name) const;
  Variable at(const std::string& name) const;

  /// With an empty name, the child's variables count as this module's own.
  template <std::derived_from<Module> Child>
  Child add_module(const std::string& name, Child child) const {
    add_child(name, child);
    return child;
  }

 private:
  struct Contents;
  void add_child(const std::string& name, const Module& child) const;

  std::shared_ptr<Contents> contents_;
};

/// Makes constants of its parameters and buffers, as plait::freeze does.
PLAIT_API void freeze(const Module& module);

struct NamedGradients {
  Tensor value;
  NamedTensors gradients;
};

/// The value of `loss` and its gradient for each of `parameters`, as an optimiser takes them.
PLAIT_API NamedGradients value_and_grad(const std::function<Tensor()>& loss,
                                        const NamedVariables& parameters);

class PLAIT_API Linear : public Module {
 public:
  Linear(int64_t in_features, int64_t out_features, bool bias = true,
         DType dtype = default_dtype());
  Tensor operator()(const Tensor& x) const;
};

class PLAIT_API Conv : public Module {
 public:
  Conv(Convolution kind, int64_t in_channels, int64_t out_channels, const PerAxis& kernel_size,
       ConvOptions options, bool bias, DType dtype);
  Tensor operator()(const Tensor& x) const;

 private:
  Convolution kind_;
  ConvOptions options_;
};

template <int Dimensions, bool IsTransposed>
struct ConvOf : Conv {
  ConvOf(int64_t in_channels, int64_t out_channels, const PerAxis& kernel_size,
         const ConvOptions& options = {}, bool bias = true, DType dtype = default_dtype())
      : Conv({Dimensions, IsTransposed}, in_channels, out_channels, kernel_size, options, bias,
             dtype) {}
};

using Conv1d = ConvOf<1, false>;
using Conv2d = ConvOf<2, false>;
using Conv3d = ConvOf<3, false>;
using ConvTranspose1d = ConvOf<1, true>;
using ConvTranspose2d = ConvOf<2, true>;
using ConvTranspose3d = ConvOf<3, true>;

class PLAIT_API Embedding : public Module {
 public:
  /// The row `padding_idx` starts as zeros, and gets no gradient.
  Embedding(int64_t num_embeddings, int64_t embedding_dim, std::optional<int64_t> padding_idx = {},
            DType dtype = default_dtype());
  Tensor operator()(const Tensor& indices) const;

 private:
  std::optional<int64_t> padding_idx_;
};

struct NormOptions {
  /// Unset for the default of the operator.
  std::optional<double> eps = {};
  /// Whether there is a learned scale, and with it a learned shift. RMSNorm never has the shift.
  bool affine = true;
  bool bias = true;
  DType dtype = default_dtype();
};

class PLAIT_API LayerNorm : public Module {
 public:
  explicit LayerNorm(SizeList normalized_shape, const NormOptions& options = {});
  Tensor operator()(const Tensor& x) const;

 private:
  SizeList shape_;
  double eps_;
};

class PLAIT_API RMSNorm : public Module {
 public:
  explicit RMSNorm(SizeList normalized_shape, const NormOptions& options = {});
  Tensor operator()(const Tensor& x) const;

 private:
  SizeList shape_;
  std::optional<double> eps_;
};

class PLAIT_API GroupNorm : public Module {
 public:
  GroupNorm(int64_t num_groups, int64_t num_channels, const NormOptions& options = {});
  Tensor operator()(const Tensor& x) const;

 private:
  int64_t groups_;
  double eps_;
};

/// For [batch, channels] and any further axes. Each call in training updates its buffers.
class PLAIT_API BatchNorm : public Module {
 public:
  explicit BatchNorm(int64_t num_features, double momentum = 0.1, const NormOptions& options = {});
  Tensor operator()(const Tensor& x) const;

 private:
  double momentum_;
  double eps_;
};

class PLAIT_API Dropout : public Module {
 public:
  explicit Dropout(double p = 0.5);
  Tensor operator()(const Tensor& x) const;

 private:
  double p_;
};

/// Attention over [batch..., length, embed_dim]. The mask is that of scaled_dot_product_attention,
/// true where a query sees a key, and broadcasts to [batch..., heads, queries, keys].
class PLAIT_API MultiheadAttention : public Module {
 public:
  MultiheadAttention(int64_t embed_dim, int64_t num_heads, double dropout = 0, bool bias = true,
                     DType dtype = default_dtype());

  /// The key is by default the query, and the value the key.
  Tensor operator()(const Tensor& query, const std::optional<Tensor>& key = {},
                    const std::optional<Tensor>& value = {}, const std::optional<Tensor>& mask = {},
                    bool is_causal = false) const;

  const Linear& out_proj() const { return out_proj_; }

 private:
  int64_t heads_;
  double dropout_;
  Linear out_proj_;
};

struct RecurrentLayerOptions {
  int64_t num_layers = 1;
  bool bias = true;
  /// Whether the input and the output are [batch, steps, ...]. The state never has the batch first.
  bool batch_first = false;
  /// In training, dropout with this probability comes between the layers.
  double dropout = 0;
  bool bidirectional = false;
  DType dtype = default_dtype();
};

/// A stack of recurrent layers over [steps, batch, features], or one sequence [steps, features].
/// Its weights are named as "weight_ih_l0" and "bias_hh_l1_reverse" are.
class PLAIT_API Recurrent : public Module {
 public:
  /// Each tensor of `state` is [layers * directions, batch, hidden_size], and by default zeros.
  /// `lengths` has the number of steps of each sequence, as in RecurrentOptions.
  RecurrentResult operator()(const Tensor& x, const Tensors& state = {},
                             const std::optional<Tensor>& lengths = {}) const;

 protected:
  using Layer = std::function<RecurrentResult(const Tensor&, const RecurrentWeights&,
                                              const RecurrentOptions&)>;

  Recurrent(std::string name, Layer layer, int64_t gates, int64_t input_size, int64_t hidden_size,
            const RecurrentLayerOptions& options);

 private:
  std::string name_;
  Layer layer_;
  int64_t hidden_size_;
  RecurrentLayerOptions options_;
};

struct PLAIT_API RNN : Recurrent {
  /// `nonlinearity` is "tanh" or "relu".
  RNN(int64_t input_size, int64_t hidden_size, const RecurrentLayerOptions& options = {},
      const std::string& nonlinearity = "tanh");
};

struct PLAIT_API GRU : Recurrent {
  GRU(int64_t input_size, int64_t hidden_size, const RecurrentLayerOptions& options = {});
};

/// The state is two tensors: the hidden state, and the cell.
struct PLAIT_API LSTM : Recurrent {
  LSTM(int64_t input_size, int64_t hidden_size, const RecurrentLayerOptions& options = {});
};

/// Applies modules and plain functions in turn. Each module is named by its position.
class Sequential : public Module {
 public:
  template <class... Layers>
  explicit Sequential(const Layers&... layers) {
    (append(layers), ...);
  }

  template <class Layer>
  void append(const Layer& layer) {
    if constexpr (std::derived_from<Layer, Module>) {
      add_module(std::to_string(layers_.size()), layer);
    }
    layers_.emplace_back(layer);
  }

  Tensor operator()(Tensor x) const {
    for (const auto& layer : layers_) x = layer(x);
    return x;
  }

 private:
  std::vector<std::function<Tensor(const Tensor&)>> layers_;
};

}  // namespace plait::nn
