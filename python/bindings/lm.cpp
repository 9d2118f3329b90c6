#include "plait/lm.h"

#include <nanobind/stl/filesystem.h>

#include "binding.h"
#include "plait/lm_scheduler.h"

// plait.lm adds downloads and text to these.

namespace plait::python {
namespace {

void bind_step(nb::module_& module) {
  using lm::Step;
  nb::class_<Step>(module, "Step",
                   "What an architecture is written with: one pass over some new tokens of some "
                   "texts.\n\nWeights and settings have GGUF's names. A layer is named without its "
                   "'.weight', and a setting without the architecture's prefix.")
      .def_prop_ro("tokens", &Step::tokens, "The tokens, as int64 [texts, length].")
      .def_prop_ro("positions", &Step::positions, "The tokens' positions in their texts.")
      .def("number", &Step::number, "key"_a, "otherwise"_a = nb::none(), "A setting, as a float.")
      .def("integer", &Step::integer, "key"_a, "otherwise"_a = nb::none(), "A setting that counts.")
      .def("integers", &Step::integers, "key"_a, "A setting that is a list, or else an empty one.")
      .def("has", &Step::has, "layer"_a, "Whether the model has this layer.")
      .def("weight", &Step::weight, "name"_a, "A small weight by its whole name, as float32.")
      .def("embed", &Step::embed, "layer"_a, "indices"_a, "Rows of the layer's matrix.")
      .def("linear", &Step::linear, "layer"_a, "x"_a, "choices"_a = nb::none(),
           "x @ matrix.T, plus any bias. For a layer of experts, `choices` names each row's.")
      .def("norm", &Step::norm, "layer"_a, "x"_a, "The model's kind of norm over the last axis.")
      .def("rotate", &Step::rotate, "x"_a, "interleaved"_a = false, "base"_a = nb::none(),
           Unlocked(),
           "The model's rotary embedding on [texts, length, heads, depth]. With a `base` of its "
           "own, it has no scaling.")
      .def(
          "attend",
          [](const Step& step, const Tensor& query, const Tensor& key, const Tensor& value,
             std::optional<double> scale, std::optional<double> soft_cap,
             std::optional<int64_t> left_window) {
            return step.attend(query, key, value, {scale, soft_cap, left_window});
          },
          "query"_a, "key"_a, "value"_a, nb::kw_only(), "scale"_a = nb::none(),
          "soft_cap"_a = nb::none(), "left_window"_a = nb::none(),
          "Causal attention on [texts, length, heads, depth], with a KV cache of its own.")
      .def("recur", &Step::recur, "shape"_a, "update"_a,
           "Gives a layer a float32 state [texts, *shape] that starts as zeros. `update` takes it, "
           "and returns the layer's result and the next state.")
      .def("wanted", &Step::wanted, "x"_a,
           "Keeps the positions of [texts, length, ...] whose logits are wanted.");
}

void bind_language_model(nb::module_& module) {
  using lm::Model;
  nb::class_<lm::GenerationOptions>(module, "_GenerationOptions")
      .def(nb::init<std::optional<int64_t>, double, std::optional<int64_t>, double,
                    std::optional<uint64_t>, bool>(),
           "max_tokens"_a = nb::none(), "temperature"_a = 0.0, "top_k"_a = nb::none(),
           "top_p"_a = 1.0, "seed"_a = nb::none(), "ignore_eos"_a = false);
  nb::class_<lm::Text>(module, "Text", "What a model keeps of one text, such as its KV cache.")
      .def_prop_ro(
          "tokens", [](const lm::Text& text) { return without_gil([&] { return text.tokens(); }); },
          "The tokens so far.");
  nb::class_<lm::Generation>(module, "_Generation").def("next", &lm::Generation::next, Unlocked());
  nb::class_<Model>(module, "_Model")
      .def("metadata", [](const Model& model) { return metadata_to_python(model.metadata()); })
      .def("context_length", &Model::context_length)
      .def("vocabulary_size", &Model::vocabulary_size)
      .def("end_tokens", &Model::end_tokens)
      .def("logits", &Model::logits, Unlocked())
      .def("generate", &Model::generate, "prompt"_a, "options"_a, "text"_a.none())
      .def("generate_batch", &Model::generate_batch, Unlocked())
      .def("new_text", &Model::new_text)
      .def("extend", &Model::extend, Unlocked())
      .def("new_adapter", &Model::new_adapter, Unlocked())
      .def("adapter_loss",
           [](const Model& model, const NamedTensors& adapter, double scale,
              const std::vector<std::pair<lm::Tokens, std::vector<bool>>>& pairs,
              bool with_gradients) {
             std::vector<lm::Example> examples;
             examples.reserve(pairs.size());
             for (const auto& [tokens, is_learned] : pairs)
               examples.push_back({tokens, is_learned});
             const lm::AdapterLoss found = without_gil(
                 [&] { return model.adapter_loss(adapter, scale, examples, with_gradients); });
             return std::pair(found.loss, found.gradients);
           })
      .def("explain", &Model::explain, Unlocked())
      .def("profile",
           [](const Model& model, int64_t texts, int64_t length, int64_t earlier) {
             return profile_to_python(
                 without_gil([&] { return model.profile(texts, length, earlier); }));
           })
      .def("compile_count", &Model::compile_count);
  module.def("_ends_of_turns", [] {
    return std::vector<std::string>(lm::ends_of_turns.begin(), lm::ends_of_turns.end());
  });
  module.def(
      "_load",
      [](const std::filesystem::path& path, const std::optional<std::string>& quantize,
         std::optional<int64_t> context_length, DType cache_type, const std::string& device,
         std::optional<int> threads, const std::map<std::string, lm::Architecture>& architectures,
         const std::optional<std::filesystem::path>& adapter) {
        report_reading(path);
        const lm::LoadOptions options{quantize, context_length, cache_type, device,
                                      threads,  architectures,  adapter};
        return without_gil([&] { return lm::load(path, options); });
      },
      "path"_a, "quantize"_a.none(), "context_length"_a.none(), "cache_type"_a, "device"_a,
      "threads"_a.none(), "architectures"_a, "adapter"_a.none());
}

void bind_scheduler(nb::module_& module) {
  using lm::Event;
  using lm::Scheduler;
  using lm::SchedulerLoad;
  nb::class_<Event>(module, "_Event")
      .def_ro("request", &Event::request)
      .def_ro("token", &Event::token)
      .def_prop_ro("finish",
                   [](const Event& event) {
                     constexpr std::array names{"", "stop", "length", "error"};
                     return names.at(static_cast<size_t>(event.finish));
                   })
      .def_ro("error", &Event::error)
      .def_ro("cached_tokens", &Event::cached_tokens)
      .def_ro("logprob", &Event::logprob)
      .def_ro("top_logprobs", &Event::top_logprobs);
  nb::class_<SchedulerLoad>(module, "_SchedulerLoad")
      .def_ro("running", &SchedulerLoad::running)
      .def_ro("waiting", &SchedulerLoad::waiting)
      .def_ro("cache_bytes", &SchedulerLoad::cache_bytes)
      .def_ro("preemptions", &SchedulerLoad::preemptions);
  nb::class_<lm::RequestOptions>(module, "_RequestOptions")
      .def(nb::init<lm::GenerationOptions, std::optional<int64_t>, double, double,
                    std::map<int64_t, double>>(),
           "generation"_a, "top_logprobs"_a = nb::none(), "presence_penalty"_a = 0.0,
           "frequency_penalty"_a = 0.0, "logit_bias"_a = std::map<int64_t, double>());
  nb::class_<Scheduler>(module, "_Scheduler")
      .def(
          "__init__",
          [](Scheduler* self, const lm::Model& model, int64_t slots, int64_t cache_bytes) {
            new (self) Scheduler(model, {slots, cache_bytes});
          },
          "model"_a, "slots"_a, "cache_bytes"_a)
      .def("context_length", &Scheduler::context_length)
      .def("submit", &Scheduler::submit)
      .def("restrict_next_token",
           [](Scheduler& scheduler, int64_t request, const nb::bytes& mask) {
             scheduler.restrict_next_token(request,
                                           std::as_bytes(std::span(mask.c_str(), mask.size())));
           })
      .def("cancel", &Scheduler::cancel)
      .def("step", &Scheduler::step, Unlocked())
      .def("load", &Scheduler::load);
}

}  // namespace

void bind_lm(nb::module_& module) {
  nb::module_ submodule = module.def_submodule("_lm", "The native half of plait.lm.");
  bind_step(submodule);
  bind_language_model(submodule);
  bind_scheduler(submodule);
}

}  // namespace plait::python
