#include "plait/random.h"

#include "binding.h"

namespace plait::python {

namespace {

/// JAX takes the key first. Here its two words would pass for a shape, or for something to shuffle.
struct NoKeyFirst {
  static void precall(PyObject** arguments, size_t /*count*/, nb::detail::cleanup_list* /*list*/) {
    if (!nb::isinstance<Variable>(arguments[0])) return;
    const Tensor first = to_tensor(arguments[0]);
    if (first.dtype() == DType::UInt32 && first.ndim() == 1 && first.size(0) == 2)
      throw ArgumentError("the first argument of this draw is a key: pass it as key=");
  }
  static void postcall(PyObject** /*arguments*/, size_t /*count*/, nb::handle /*result*/) {}
};
using Keyless = nb::call_policy<NoKeyFirst>;

}  // namespace

void bind_random(nb::module_& module) {
  // A draw may wait for another thread's turn at the global state.
  nb::module_ draws = module.def_submodule(
      "random",
      "Random numbers. A draw with a key is pure. One without takes its key from state(), and "
      "advances that, inside jit too.");
  draws.def("seed", &random::seed, "number"_a, "Restarts the stream of draws that have no key.");
  draws.def("state", &random::state,
            "The place in that stream, to save with a checkpoint and to assign to.");
  draws.def("key", &random::key, "number"_a, "A key, two uint32 elements, from an integer.");
  draws.def("split", &random::split, "key"_a, "num"_a = 2, "num independent keys, one to a row.");
  draws.def("uniform", &random::uniform, "shape"_a = nb::tuple(), "low"_a = 0, "high"_a = 1,
            nb::kw_only(), default_float(), "key"_a = nb::none(), Keyless(), Unlocked(),
            "Floats from low up to but not including high, which broadcast to the shape.");
  draws.def("normal", &random::normal, "shape"_a = nb::tuple(), "mean"_a = 0, "deviation"_a = 1,
            nb::kw_only(), default_float(), "key"_a = nb::none(), Keyless(), Unlocked(),
            "Normally distributed floats. The parameters broadcast to the shape.");
  draws.def("fold_in", &random::fold_in, "key"_a, "number"_a, "A key for each integer.");
  draws.def("truncated_normal", &random::truncated_normal, "shape"_a, "lower"_a, "upper"_a,
            nb::kw_only(), default_float(), "key"_a = nb::none(), Keyless(), Unlocked(),
            "Standard normal floats, given that they lie between the bounds.");
  draws.def("exponential", &random::exponential, "shape"_a = nb::tuple(), "scale"_a = 1,
            nb::kw_only(), default_float(), "key"_a = nb::none(), Keyless(), Unlocked(),
            "Exponentially distributed floats, whose mean is the scale.");
  draws.def("gamma", &random::gamma, "shape"_a, "concentration"_a, "scale"_a = 1, nb::kw_only(),
            default_float(), "key"_a = nb::none(), Keyless(), Unlocked(),
            "Gamma distributed floats, or NaN where the concentration is not positive.");
  draws.def("beta", &random::beta, "shape"_a, "a"_a, "b"_a, nb::kw_only(), default_float(),
            "key"_a = nb::none(), Keyless(), Unlocked(),
            "Beta distributed floats, or NaN where a or b is not positive.");
  draws.def("poisson", &random::poisson, "shape"_a, "rate"_a, nb::kw_only(), "dtype"_a = "int64",
            "key"_a = nb::none(), Keyless(), Unlocked(),
            "Counts whose mean is the rate, or -1 where that is negative, NaN or past 2^53.");
  draws.def("choice", &random::choice, "x"_a, "shape"_a = nb::tuple(), nb::kw_only(),
            "replace"_a = true, "p"_a = nb::none(), "key"_a = nb::none(), Keyless(), Unlocked(),
            "Rows of a tensor, or for a number, integers below it. p has a weight for each.");
  draws.def("randint", &random::randint, "shape"_a, "low"_a, "high"_a, nb::kw_only(),
            "dtype"_a = "int64", "key"_a = nb::none(), Keyless(), Unlocked(),
            "Integers from low up to but not including high, which broadcast to the shape.");
  draws.def("bernoulli", &random::bernoulli, "shape"_a, "probability"_a = 0.5, nb::kw_only(),
            "key"_a = nb::none(), Keyless(), Unlocked(),
            "Bools that are true with this probability.");
  draws.def("permutation", &random::permutation, "x"_a, nb::kw_only(), "key"_a = nb::none(),
            Keyless(), Unlocked(),
            "Shuffles a tensor along its first axis, or for a number, the integers below it.");
  draws.def("categorical", &random::categorical, "logits"_a, nb::kw_only(), "axis"_a = -1,
            "key"_a = nb::none(), Keyless(), Unlocked(),
            "A position along an axis, with the probabilities softmax(logits).");
  draws.def(
      "top_p_sampling",
      [](const Tensor& probabilities, const Operand& p, const std::optional<Tensor>& key) {
        const auto [values, indices] = random::top_p_sampling(probabilities, p, key);
        return std::pair(values, indices);
      },
      "probabilities"_a, "p"_a, nb::kw_only(), "key"_a = nb::none(), Keyless(), Unlocked(),
      "Samples each row among its likeliest elements, as few as have a mass of p. Gives the chosen "
      "probability and its position.");
}

}  // namespace plait::python
