#pragma once

#include <memory>
#include <string>

namespace plait::onnx {

/// A pattern in RE2's syntax, over UTF-8.
class RegularExpression {
 public:
  /// Throws FormatError for a pattern that is not valid.
  explicit RegularExpression(const std::string& pattern);
  ~RegularExpression();

  /// Whether all of `subject` matches. Throws Error if finding that out takes too many steps.
  bool matches(const std::string& subject);

 private:
  struct Compiled;

  std::unique_ptr<Compiled> compiled_;
};

}  // namespace plait::onnx
