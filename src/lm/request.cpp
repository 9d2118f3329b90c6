#include "lm/request.h"

#include <cmath>

#include "base/containers.h"
#include "base/text.h"

namespace plait::lm {
namespace {

void add_logprobs(Event& event, std::span<const float> logits, int64_t likeliest) {
  const float largest = std::ranges::max(logits);
  double total = 0;
  for (const float logit : logits) total += std::exp(logit - largest);
  const double normalizer = largest + std::log(total);
  event.logprob = logits[event.token.value()] - normalizer;
  std::vector<int> tokens = sequence(0, count(logits));
  const auto is_likelier = [&](int x, int y) {
    return std::pair(logits[x], y) > std::pair(logits[y], x);
  };
  std::ranges::partial_sort(tokens, tokens.begin() + likeliest, is_likelier);
  for (const int token : std::span(tokens).first(likeliest)) {
    event.top_logprobs.emplace_back(token, logits[token] - normalizer);
  }
}

}  // namespace

Request::Request(const std::shared_ptr<Engine>& engine, int64_t own_number, const Tokens& prompt,
                 const RequestOptions& given, int64_t context_length)
    : number(own_number),
      options(given),
      prompt_length(std::ssize(prompt)),
      text(engine),
      sampler_(given.generation),
      // The last token is only drawn, so it needs no room in the context.
      longest_(prompt_length + std::min(given.generation.max_tokens.value_or(INT64_MAX),
                                        context_length + 1 - prompt_length)) {
  engine->check_tokens(prompt);
  if (prompt_length > context_length) {
    fail<ArgumentError>("the text has {} tokens, and the caches have room for {}", prompt_length,
                        context_length);
  }
  if (longest_ == prompt_length) throw ArgumentError("max_tokens must be at least 1");
  const int64_t vocabulary = engine->definition.survey.vocabulary_size;
  if (const int64_t top = options.top_logprobs.value_or(0); top < 0 || top > vocabulary) {
    fail<ArgumentError>("top_logprobs must be from 0 to {}, not {}", vocabulary, top);
  }
  double sum = options.presence_penalty + options.frequency_penalty;
  for (const auto& [token, bias] : options.logit_bias) {
    engine->check_tokens({token});
    sum += bias;
  }
  if (!std::isfinite(sum)) throw ArgumentError("penalties and biases must be finite");
  text.tokens = prompt;
}

std::vector<float> Request::adjusted(std::span<const float> logits) const {
  std::vector<float> values(logits.begin(), logits.end());
  for (const auto& [token, bias] : options.logit_bias) values[token] += static_cast<float>(bias);
  for (const auto& [token, times] : occurrences_) {
    values[token] -= static_cast<float>(options.presence_penalty +
                                        options.frequency_penalty * static_cast<double>(times));
  }
  for (size_t token = 0; !mask.empty() && token < values.size(); ++token) {
    if ((mask[token / 8] >> token % 8 & std::byte{1}) == std::byte{0}) values[token] = -INFINITY;
  }
  return values;
}

Event Request::advance(std::span<const float> logits) {
  const bool is_plain = mask.empty() && options.logit_bias.empty() &&
                        options.presence_penalty == 0 && options.frequency_penalty == 0;
  const int64_t token = is_plain ? sampler_.draw(logits) : sampler_.draw(adjusted(logits));
  mask.clear();
  Event event{.request = number, .cached_tokens = cached_tokens.value_or(0)};
  if (!options.generation.ignore_eos && contains(text.engine->definition.end_tokens, token)) {
    event.finish = Event::Finish::EndToken;
    return event;
  }
  event.token = token;
  text.tokens.push_back(token);
  ++occurrences_[token];
  if (options.top_logprobs) add_logprobs(event, logits, *options.top_logprobs);
  if (std::ssize(text.tokens) == longest_) event.finish = Event::Finish::Length;
  return event;
}

}  // namespace plait::lm
