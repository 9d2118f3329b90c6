#include "plait/distributed.h"

#include "binding.h"

namespace plait::python {
namespace {

distributed::Reduction reduction_of_ranks(const std::string& name) {
  using enum distributed::Reduction;
  const std::map<std::string, distributed::Reduction> known{
      {"sum", Sum}, {"mean", Mean}, {"max", Max}, {"min", Min}};
  if (known.contains(name)) return known.at(name);
  throw ArgumentError("all_reduce: the reduction is 'sum', 'mean', 'max' or 'min', not " + name);
}

}  // namespace

void bind_distributed(nb::module_& module) {
  using namespace distributed;
  nb::module_ submodule = module.def_submodule(
      "distributed",
      "Work across the processes that an MPI launcher has started. Every rank must make the same "
      "calls in the same order.");
  submodule.def("rank", &rank, Unlocked(), "This process's number, from 0.");
  submodule.def("world_size", &world_size, Unlocked(),
                "The number of processes, which is 1 without a launcher.");
  submodule.def(
      "all_reduce",
      [](const Tensor& x, const std::string& reduction) {
        return all_reduce(x, reduction_of_ranks(reduction));
      },
      "x"_a, "reduction"_a = "sum", Unlocked(),
      "The 'sum', 'mean', 'max' or 'min' of the ranks' tensors, element by element.");
  submodule.def("broadcast", &broadcast, "x"_a, "root"_a = 0, Unlocked(),
                "The tensor of the rank `root`.");
  submodule.def("all_gather", &all_gather, "x"_a, "axis"_a = 0, Unlocked(),
                "Joins the ranks' tensors along `axis`. Tensors of rank 0 make a vector.");
  submodule.def("reduce_scatter", &reduce_scatter, "x"_a, "axis"_a = 0, Unlocked(),
                "This rank's share of the sum, which is cut along `axis` into one for each rank.");
  submodule.def("average_gradients", &average_gradients, "gradients"_a, nb::kw_only(),
                "bucket_bytes"_a = default_bucket_bytes, Unlocked(),
                "The mean of each gradient of a dict over the ranks.\n\n"
                "They travel in buckets, and inside `jit` each leaves as soon as the backward pass "
                "has filled it.");
  submodule.def("barrier", &barrier, Unlocked(), "Waits until every rank has come here.");
}

}  // namespace plait::python
