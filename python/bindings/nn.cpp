#include <cstring>
#include <set>

#include "layer_arguments.h"
#include "plait/types.h"

namespace plait::python {
namespace {

using nn::Module;
using ModuleHandle = nb::handle_t<Module>;

constexpr const char* buffer_names = "_buffer_names";

/// Holds Python callables, which live in its `__dict__` under their positions.
struct Sequential : Module {};

nb::dict attributes_of(nb::handle object) { return nb::borrow<nb::dict>(object.attr("__dict__")); }

/// A subclass of Module itself need not call its `__init__`.
const Module& native(nb::handle module) {
  if (!nb::inst_ready(module)) {
    if (nb::type_info(module.type()) != typeid(Module)) {
      throw ArgumentError("a subclass of a layer must call super().__init__");
    }
    new (nb::inst_ptr<Module>(module)) Module();
    nb::inst_mark_ready(module);
  }
  return nb::cast<const Module&>(module);
}

/// Counts against Python's recursion limit, so that RecursionError comes before the stack runs out.
struct RecursionGuard {
  RecursionGuard() {
    if (Py_EnterRecursiveCall(" in the attributes of a module") != 0) throw nb::python_error();
  }
  ~RecursionGuard() { Py_LeaveRecursiveCall(); }
  RecursionGuard(const RecursionGuard&) = delete;
  RecursionGuard& operator=(const RecursionGuard&) = delete;
};

bool can_be_parameter(const Variable& variable) {
  const DType dtype = variable.value().dtype();
  return isdtype(dtype, "real floating") || isdtype(dtype, "complex floating");
}

/// Mirrors a Python module, as its attributes stand now, in a tree of C++ ones.
class Mirror {
 public:
  static Module of(nb::handle module) {
    Module root;
    Mirror().add(root, "", module, false);
    return root;
  }

 private:
  void add(const Module& parent, const std::string& name, nb::handle value, bool is_buffer) {
    if (nb::isinstance<Variable>(value)) return add_tensor(parent, name, value, is_buffer);
    const RecursionGuard guard;
    // An attribute may refer back to a module that holds it.
    if (!ancestors_.insert(value.ptr()).second) return;
    if (nb::isinstance<Module>(value)) {
      add_attributes(parent.add_module(name, Module()), value);
    } else if (nb::isinstance<nb::dict>(value)) {
      for (const auto [key, item] : nb::borrow<nb::dict>(value)) {
        add(parent, name + "." + nb::cast<std::string>(nb::str(key)), item, is_buffer);
      }
    } else if (nb::isinstance<nb::list>(value) || nb::isinstance<nb::tuple>(value)) {
      int position = 0;
      for (const nb::handle item : value) {
        add(parent, name + "." + std::to_string(position++), item, is_buffer);
      }
    }
    ancestors_.erase(value.ptr());
  }

  static void add_tensor(const Module& parent, const std::string& name, nb::handle tensor,
                         bool is_buffer) {
    const auto& variable = nb::cast<const Variable&>(tensor);
    if (parent.find(name)) throw ArgumentError("two tensors of a module are named '" + name + "'");
    if (!is_buffer && can_be_parameter(variable)) {
      parent.add_parameter(name, variable);
    } else {
      parent.add_buffer(name, variable);
    }
  }

  void add_attributes(const Module& mirror, nb::handle module) {
    const Module own = mirror.add_module("", native(module));
    const auto buffers = nb::cast<nb::set>(nb::getattr(module, buffer_names, nb::set()));
    for (const auto [key, value] : attributes_of(module)) {
      const auto name = nb::cast<std::string>(key);
      if (!own.find(name)) add(mirror, name, value, buffers.contains(key));
    }
  }

  std::set<PyObject*> ancestors_;
};

nb::object call_forward(ModuleHandle self, const nb::args& args, const nb::kwargs& kwargs) {
  return self.attr("forward")(*args, **kwargs);
}

nb::object set_training(ModuleHandle self, bool mode) {
  Mirror::of(self).train(mode);
  return nb::borrow(self);
}

/// The modules that have a container among their attributes, by address. A container can gain a
/// tensor without its module hearing of it.
nb::handle modules_with_containers() {
  static const nb::handle modules =
      nb::module_::import_("weakref").attr("WeakValueDictionary")().release();
  return modules;
}

bool is_container(nb::handle value) {
  return nb::isinstance<nb::dict>(value) || nb::isinstance<nb::list>(value) ||
         nb::isinstance<nb::tuple>(value);
}

/// A derivative may be asked for a parameter before anything has listed the module's tensors.
void mark_parameters(nb::handle value, std::set<PyObject*>& seen) {
  if (nb::isinstance<Variable>(value)) {
    const auto& variable = nb::cast<const Variable&>(value);
    if (!variable.is_parameter() && can_be_parameter(variable))
      Module().add_parameter("x", variable);
  } else if (is_container(value) && seen.insert(value.ptr()).second) {
    const RecursionGuard guard;
    const nb::object items =
        nb::isinstance<nb::dict>(value) ? value.attr("values")() : nb::borrow(value);
    for (const nb::handle item : items) mark_parameters(item, seen);
  }
}

void mark_parameters_in_containers() {
  std::set<PyObject*> seen;
  for (const nb::handle reference : modules_with_containers().attr("valuerefs")()) {
    const nb::object module = reference();
    if (!module.is_none()) mark_parameters(attributes_of(module), seen);
  }
}

void set_attribute(ModuleHandle self, const nb::str& name, nb::handle value) {
  if (PyObject_GenericSetAttr(self.ptr(), name.ptr(), value.ptr()) != 0) throw nb::python_error();
  if (is_container(value)) {
    modules_with_containers()[nb::int_(reinterpret_cast<uintptr_t>(self.ptr()))] = self;
  } else {
    std::set<PyObject*> seen;
    mark_parameters(value, seen);
  }
}

void register_buffer(ModuleHandle self, const nb::str& name, nb::handle value) {
  const bool is_tensor = nb::isinstance<Variable>(value);
  nb::setattr(self, name, is_tensor ? nb::borrow(value) : to_python(to_tensor(value)));
  attributes_of(self).attr("setdefault")(buffer_names, nb::set()).attr("add")(name);
}

/// A layer keeps the arguments of its constructor, from which a copy or a pickle is made.
struct RemembersArguments {
  static void precall(PyObject** /*arguments*/, size_t /*count*/, nb::detail::cleanup_list*) {}
  static void postcall(PyObject** arguments, size_t count, nb::handle result) {
    if (!result) return;
    nb::list given;
    for (PyObject* value : std::span(arguments, count).subspan(1)) given.append(nb::handle(value));
    attributes_of(arguments[0])["_arguments"] = nb::tuple(given);
  }
};
using Remembered = nb::call_policy<RemembersArguments>;

/// Gives the class a method that a function of the Python package carries out.
void delegate_to_package(nb::class_<Module>& type, const char* name, const char* function,
                         const char* signature) {
  const auto method = [function](nb::handle self, const nb::args& arguments) {
    return from_package("_modules", function)(self, *arguments);
  };
  type.def(name, method, nb::sig(signature));
}

void bind_module(nb::module_& module) {
  module.def("_own_state", [](ModuleHandle self) { return native(self).state(); });
  module.def("_set_own_training", [](ModuleHandle self, bool mode) { native(self).train(mode); });
  module.def("_mark_parameters_in_containers", &mark_parameters_in_containers);
  nb::class_<Module> type(
      module, "Module", nb::dynamic_attr(), nb::is_weak_referenceable(),
      "The base of models. A subclass sets attributes and defines `forward`.\n\n"
      "Modules and Tensors among the attributes belong to it, also inside lists, tuples and dicts. "
      "A Tensor of floats is a parameter, and any other a buffer.");
  delegate_to_package(type, "__reduce__", "reduce",
                      "def __reduce__(self) -> tuple[typing.Any, ...]");
  delegate_to_package(type, "__setstate__", "restore",
                      "def __setstate__(self, state: typing.Any, /) -> None");
  delegate_to_package(type, "__repr__", "represent", "def __repr__(self) -> str");
  type.def(nb::init<>())
      .def("__setattr__", set_attribute, "name"_a, "value"_a.none())
      .def("__call__", call_forward,
           nb::sig("def __call__(self, *args: typing.Any, **kwargs: typing.Any) -> typing.Any"),
           "Calls `forward`.")
      .def(
          "parameters", [](ModuleHandle self) { return Mirror::of(self).parameters(); },
          "The tensors that training changes, so none that is frozen, by dotted name. A tied one "
          "appears once.")
      .def(
          "state", [](ModuleHandle self) { return Mirror::of(self).state(); },
          "The parameters and the buffers, by dotted name.")
      .def(
          "load_state",
          [](ModuleHandle self, const NamedTensors& tensors, bool strict) {
            const Module mirror = Mirror::of(self);
            without_gil([&] { mirror.load_state(tensors, strict); });
          },
          "tensors"_a, "strict"_a = true,
          "Assigns the state by name, or if anything does not fit, lists it and assigns nothing."
          "\n\nUnless `strict`, missing and extra names are passed over.")
      .def("register_buffer", register_buffer, "name"_a, "tensor"_a,
           "Sets an attribute that belongs to the state, but is no parameter.")
      .def(
          "to_device",
          [](ModuleHandle self, const std::string& device) {
            const Module mirror = Mirror::of(self);
            without_gil([&] { mirror.to_device(device); });
            return self;
          },
          "device"_a, nb::sig("def to_device(self, device: str) -> typing.Self"),
          "Moves the state, and so the work that uses it.")
      .def("train", set_training, "mode"_a = true,
           nb::sig("def train(self, mode: bool = True) -> typing.Self"),
           "Switches this module and all below it to training.")
      .def(
          "eval", [](ModuleHandle self) { return set_training(self, false); },
          nb::sig("def eval(self) -> typing.Self"), "The same as train(False).")
      .def_prop_ro(
          "training", [](ModuleHandle self) { return native(self).is_training(); },
          "Whether it is training. A compiled function keeps a specialisation for each answer.");
}

/// Puts another tensor in the place of a layer's, as in `head.weight = tokens.weight`.
void replace_variable(ModuleHandle self, const char* name, nb::handle value) {
  const Module& layer = native(self);
  const Variable variable =
      nb::isinstance<Variable>(value) ? nb::cast<Variable>(value) : Variable(to_tensor(value));
  if (variable.value().shape() != layer.at(name).value().shape()) {
    throw ArgumentError(std::string("the new ") + name + " must have the shape of the old");
  }
  if (std::strstr(name, "weight") != nullptr || std::strstr(name, "bias") != nullptr) {
    layer.add_parameter(name, variable);
  } else {
    layer.add_buffer(name, variable);
  }
  // This is where `jit` looks for changes.
  attributes_of(self)[name] = variable;
}

/// Shows the variables `names` as attributes of the class `type`.
void add_properties(nb::handle type, std::initializer_list<const char*> names) {
  auto layer = nb::borrow<nb::class_<Module>>(type);
  for (const char* name : names) {
    layer.def_prop_rw(
        name, [name](ModuleHandle self) { return native(self).find(name); },
        [name](ModuleHandle self, nb::handle value) { replace_variable(self, name, value); },
        nb::for_getter(nb::sig((std::string("def ") + name + "(self, /) -> Tensor").c_str())),
        "Shares the layer's own tensor, and is None if it has none.");
  }
}

/// A layer that maps one tensor to another.
template <class Layer>
nb::class_<Layer, Module> bind_layer(nb::module_& module, const char* name,
                                     std::initializer_list<const char*> variables,
                                     const char* description) {
  nb::class_<Layer, Module> layer(module, name, description);
  layer.def(
      "forward",
      [](const Layer& self, const Tensor& x) { return without_gil([&] { return self(x); }); },
      "x"_a, "Applies the layer.");
  layer.def("__call__", call_forward, nb::sig("def __call__(self, x: TensorLike) -> Tensor"),
            "Calls `forward`.");
  add_properties(layer, variables);
  return layer;
}

template <int Dimensions>
void bind_convolutions(nb::module_& module) {
  using Plain = nn::ConvOf<Dimensions, false>;
  using Transposed = nn::ConvOf<Dimensions, true>;
  const std::string suffix = std::to_string(Dimensions) + "d";
  bind_layer<Plain>(module, ("Conv" + suffix).c_str(), {"weight", "bias"},
                    "A convolution of [batch, channels, spatial...].")
      .def(
          "__init__",
          [](Plain* self, int64_t in, int64_t out, const Numbers& kernel_size,
             const Numbers& stride, const PaddingArgument& padding, const Numbers& dilation,
             int64_t groups, bool bias, DType dtype) {
            new (self) Plain(in, out, per_axis(kernel_size),
                             {per_axis(stride), to_padding(padding), per_axis(dilation), groups},
                             bias, dtype);
          },
          "in_channels"_a, "out_channels"_a, "kernel_size"_a, "stride"_a = 1, "padding"_a = 0,
          "dilation"_a = 1, "groups"_a = 1, "bias"_a = true, nb::kw_only(), default_float(),
          Remembered());
  bind_layer<Transposed>(module, ("ConvTranspose" + suffix).c_str(), {"weight", "bias"},
                         "A transposed convolution of [batch, channels, spatial...].")
      .def(
          "__init__",
          [](Transposed* self, int64_t in, int64_t out, const Numbers& kernel_size,
             const Numbers& stride, const PaddingArgument& padding, const Numbers& output_padding,
             int64_t groups, bool bias, const Numbers& dilation, DType dtype) {
            new (self) Transposed(in, out, per_axis(kernel_size),
                                  {per_axis(stride), to_padding(padding), per_axis(dilation),
                                   groups, per_axis(output_padding)},
                                  bias, dtype);
          },
          "in_channels"_a, "out_channels"_a, "kernel_size"_a, "stride"_a = 1, "padding"_a = 0,
          "output_padding"_a = 0, "groups"_a = 1, "bias"_a = true, "dilation"_a = 1, nb::kw_only(),
          default_float(), Remembered());
}

void bind_norm_layers(nb::module_& module) {
  bind_layer<nn::LayerNorm>(module, "LayerNorm", {"weight", "bias"},
                            "Gives the last axes mean 0 and variance 1, then scales and shifts.")
      .def(
          "__init__",
          [](nn::LayerNorm* self, const SizeList& shape, double eps, bool affine, bool bias,
             DType dtype) { new (self) nn::LayerNorm(shape, {eps, affine, bias, dtype}); },
          "normalized_shape"_a, "eps"_a = 1e-5, "elementwise_affine"_a = true, "bias"_a = true,
          nb::kw_only(), default_float(), Remembered());
  bind_layer<nn::RMSNorm>(module, "RMSNorm", {"weight"},
                          "Divides the last axes by their root mean square, then scales.")
      .def(
          "__init__",
          [](nn::RMSNorm* self, const SizeList& shape, std::optional<double> eps, bool affine,
             DType dtype) { new (self) nn::RMSNorm(shape, {eps, affine, false, dtype}); },
          "normalized_shape"_a, "eps"_a = nb::none(), "elementwise_affine"_a = true, nb::kw_only(),
          default_float(), Remembered());
  bind_layer<nn::GroupNorm>(module, "GroupNorm", {"weight", "bias"},
                            "Normalises each group of channels of each sample.")
      .def(
          "__init__",
          [](nn::GroupNorm* self, int64_t groups, int64_t channels, double eps, bool affine,
             DType dtype) {
            new (self) nn::GroupNorm(groups, channels, {eps, affine, true, dtype});
          },
          "num_groups"_a, "num_channels"_a, "eps"_a = 1e-5, "affine"_a = true, nb::kw_only(),
          default_float(), Remembered());
  bind_layer<nn::BatchNorm>(
      module, "BatchNorm", {"weight", "bias", "running_mean", "running_var", "num_batches_tracked"},
      "Normalises each channel of [batch, channels, ...]. Training updates its running statistics.")
      .def(
          "__init__",
          [](nn::BatchNorm* self, int64_t features, double eps, double momentum, bool affine,
             DType dtype) {
            new (self) nn::BatchNorm(features, momentum, {eps, affine, true, dtype});
          },
          "num_features"_a, "eps"_a = 1e-5, "momentum"_a = 0.1, "affine"_a = true, nb::kw_only(),
          default_float(), Remembered());
}

void bind_multihead_attention(nb::module_& module) {
  using Attention = nn::MultiheadAttention;
  nb::class_<Attention, Module> layer(module, "MultiheadAttention",
                                      "Attention over [batch..., length, embed_dim].");
  layer
      .def(nb::init<int64_t, int64_t, double, bool, DType>(), "embed_dim"_a, "num_heads"_a,
           "dropout"_a = 0.0, "bias"_a = true, nb::kw_only(), default_float(), Remembered())
      .def("forward", &Attention::operator(), "query"_a, "key"_a = nb::none(),
           "value"_a = nb::none(), nb::kw_only(), "mask"_a = nb::none(), "is_causal"_a = false,
           "The key is by default the query, and the value the key.\n\n"
           "A bool mask is true where a query sees a key, and any other is added to the scores. It "
           "broadcasts to [batch..., heads, queries, keys].")
      .def("__call__", call_forward,
           nb::sig("def __call__(self, query: TensorLike, key: TensorLike | None = None, value: "
                   "TensorLike | None = None, *, mask: TensorLike | None = None, is_causal: bool = "
                   "False) -> Tensor"),
           "Calls `forward`.")
      .def_prop_ro("out_proj", &Attention::out_proj, "The Linear that mixes the heads.");
  add_properties(layer, {"in_proj_weight", "in_proj_bias"});
}

/// The names of a recurrent layer's weights depend on its options, so they cannot be properties.
template <class Layer>
void construct_recurrent(nb::pointer_and_handle<Layer> self, const auto&... arguments) {
  new (self.p) Layer(arguments...);
  for (const auto& [name, variable] : self.p->state())
    attributes_of(self.h)[name.c_str()] = variable;
}

void set_recurrent_attribute(ModuleHandle self, const nb::str& name, nb::handle value) {
  if (nb::inst_ready(self) && native(self).find(name.c_str())) {
    replace_variable(self, name.c_str(), value);
  } else {
    set_attribute(self, name, value);
  }
}

template <class Layer, class State>
nb::class_<Layer, Module> bind_recurrent_layer(nb::module_& module, const char* name,
                                               const char* description) {
  nb::class_<Layer, Module> layer(module, name, description);
  layer.def("__setattr__", set_recurrent_attribute, "name"_a, "value"_a.none());
  layer.def(
      "forward",
      [](const Layer& self, const Tensor& x, const std::optional<State>& state,
         const std::optional<Tensor>& lengths) {
        return without_gil(
            [&] { return output_and_state<State>(self(x, state_list(state), lengths)); });
      },
      "x"_a, "state"_a = nb::none(), nb::kw_only(), "lengths"_a = nb::none(),
      "Gives the last layer's hidden state after each step, and the last state of every layer.\n\n"
      "`lengths` has the number of steps of each sequence, in the place of a packed sequence.");
  return layer;
}

template <class Layer, class State>
void bind_gated_layer(nb::module_& module, const char* name, const char* description) {
  bind_recurrent_layer<Layer, State>(module, name, description)
      .def(
          "__init__",
          [](nb::pointer_and_handle<Layer> self, int64_t in, int64_t hidden, int64_t layers,
             bool bias, bool batch_first, double p, bool bidirectional, DType dtype) {
            construct_recurrent(
                self, in, hidden,
                nn::RecurrentLayerOptions{layers, bias, batch_first, p, bidirectional, dtype});
          },
          "input_size"_a, "hidden_size"_a, "num_layers"_a = 1, "bias"_a = true,
          "batch_first"_a = false, "dropout"_a = 0.0, "bidirectional"_a = false, nb::kw_only(),
          default_float(), Remembered());
}

void bind_recurrent_layers(nb::module_& module) {
  bind_recurrent_layer<nn::RNN, Tensor>(module, "RNN",
                                        "Elman's layers over [steps, batch, features].")
      .def(
          "__init__",
          [](nb::pointer_and_handle<nn::RNN> self, int64_t in, int64_t hidden, int64_t layers,
             const std::string& nonlinearity, bool bias, bool batch_first, double p,
             bool bidirectional, DType dtype) {
            construct_recurrent(
                self, in, hidden,
                nn::RecurrentLayerOptions{layers, bias, batch_first, p, bidirectional, dtype},
                nonlinearity);
          },
          "input_size"_a, "hidden_size"_a, "num_layers"_a = 1, "nonlinearity"_a = "tanh",
          "bias"_a = true, "batch_first"_a = false, "dropout"_a = 0.0, "bidirectional"_a = false,
          nb::kw_only(), default_float(), Remembered());
  bind_gated_layer<nn::GRU, Tensor>(module, "GRU",
                                    "Gated recurrent units over [steps, batch, features].");
  bind_gated_layer<nn::LSTM, StatePair>(
      module, "LSTM",
      "Long short-term memory over [steps, batch, features]. Its state is (hidden, cell).");
}

nb::list layers_of(nb::handle sequential) {
  const nb::dict attributes = attributes_of(sequential);
  nb::list layers;
  while (attributes.contains(std::to_string(layers.size()))) {
    layers.append(attributes[std::to_string(layers.size()).c_str()]);
  }
  return layers;
}

void bind_sequential(nb::module_& module) {
  using Self = nb::handle_t<Sequential>;
  nb::class_<Sequential, Module>(
      module, "Sequential",
      "Applies modules and plain functions in turn. Each is named by its position.")
      .def(
          "__init__",
          [](nb::pointer_and_handle<Sequential> self, const nb::args& layers) {
            for (size_t position = 0; position < layers.size(); ++position) {
              if (PyCallable_Check(layers[position].ptr()) == 0) {
                throw ArgumentError("Sequential: layer " + std::to_string(position) +
                                    " cannot be called");
              }
              attributes_of(self.h)[std::to_string(position).c_str()] = layers[position];
            }
            new (self.p) Sequential();
          },
          "layers"_a,
          nb::sig("def __init__(self, *layers: collections.abc.Callable[..., typing.Any]) -> None"))
      .def(
          "forward",
          [](Self self, nb::object x) {
            for (const nb::handle layer : layers_of(self)) x = layer(x);
            return x;
          },
          "x"_a, nb::sig("def forward(self, x: typing.Any) -> typing.Any"), "Applies the layers.")
      .def("__call__", call_forward, nb::sig("def __call__(self, x: TensorLike) -> Tensor"),
           "Calls `forward`.")
      .def("__len__", [](Self self) { return layers_of(self).size(); })
      .def(
          "__getitem__",
          [](Self self, int64_t position) { return layers_of(self).attr("__getitem__")(position); },
          nb::sig("def __getitem__(self, position: int, /) -> typing.Any"));
}

}  // namespace

void bind_nn(nb::module_ module) {
  bind_module(module);
  bind_layer<nn::Linear>(module, "Linear", {"weight", "bias"}, "x @ weight.T + bias.")
      .def(nb::init<int64_t, int64_t, bool, DType>(), "in_features"_a, "out_features"_a,
           "bias"_a = true, nb::kw_only(), default_float(), Remembered());
  bind_layer<nn::Embedding>(module, "Embedding", {"weight"}, "A learned vector for each index.")
      .def(nb::init<int64_t, int64_t, std::optional<int64_t>, DType>(), "num_embeddings"_a,
           "embedding_dim"_a, "padding_idx"_a = nb::none(), nb::kw_only(), default_float(),
           Remembered());
  bind_layer<nn::Dropout>(module, "Dropout", {},
                          "In training, zeroes each element with probability `p`.")
      .def(nb::init<double>(), "p"_a = 0.5, Remembered());
  bind_convolutions<1>(module);
  bind_convolutions<2>(module);
  bind_convolutions<3>(module);
  bind_norm_layers(module);
  bind_multihead_attention(module);
  bind_recurrent_layers(module);
  bind_sequential(module);
}

}  // namespace plait::python
