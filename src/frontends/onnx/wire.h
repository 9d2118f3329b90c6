#pragma once

#include <optional>
#include <protozero/pbf_reader.hpp>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

namespace plait::onnx {

/// A protobuf message. protozero trusts its caller to know each field's wire type; this checks.
class Message {
 public:
  explicit Message(std::string_view bytes) : reader_(bytes.data(), bytes.size()) {}

  bool next() { return reader_.next(); }
  uint32_t field() const { return reader_.tag(); }
  void skip() { reader_.skip(); }

  std::string_view bytes() {
    expect(protozero::pbf_wire_type::length_delimited);
    const protozero::data_view view = reader_.get_view();
    return {view.data(), view.size()};
  }
  std::string string() { return std::string(bytes()); }
  Message message() { return Message(bytes()); }

  /// The key and the value of a StringStringEntryProto.
  std::pair<std::string, std::string> entry() {
    const Message fields = message();
    return {fields.find<std::string>(1).value_or(""), fields.find<std::string>(2).value_or("")};
  }

  /// The last occurrence of a field that holds a number, a string or a message.
  template <class Field>
  std::optional<Field> find(uint32_t wanted) const {
    std::optional<Field> found;
    for (Message rest = *this; rest.reader_.next(wanted);) {
      if constexpr (std::is_arithmetic_v<Field>) {
        found = rest.number<Field>();
      } else {
        found.emplace(rest.bytes());
      }
    }
    return found;
  }

  /// Calls `visit` with each occurrence of a field that holds a message, and stays where it is.
  template <class Visit>
  void for_each(uint32_t wanted, const Visit& visit) const {
    for (Message rest = *this; rest.reader_.next(wanted);) visit(rest.message());
  }

  /// `Number` is int64_t for every kind of varint.
  template <class Number>
  Number number() {
    if constexpr (std::is_same_v<Number, float>) {
      expect(protozero::pbf_wire_type::fixed32);
      return reader_.get_float();
    } else if constexpr (std::is_same_v<Number, double>) {
      expect(protozero::pbf_wire_type::fixed64);
      return reader_.get_double();
    } else {
      expect(protozero::pbf_wire_type::varint);
      return reader_.get_int64();
    }
  }

  /// Appends one occurrence of a repeated field, which a writer may have packed or not.
  template <class Number, class Element>
  void append_to(std::vector<Element>& numbers) {
    const auto append = [&](const auto& range) {
      for (const Number value : range) numbers.push_back(value);
    };
    if (reader_.wire_type() != protozero::pbf_wire_type::length_delimited) {
      numbers.push_back(number<Number>());
    } else if constexpr (std::is_same_v<Number, float>) {
      append(reader_.get_packed_float());
    } else if constexpr (std::is_same_v<Number, double>) {
      append(reader_.get_packed_double());
    } else {
      append(reader_.get_packed_int64());
    }
  }

 private:
  void expect(protozero::pbf_wire_type type) const {
    if (reader_.wire_type() != type) throw protozero::unknown_pbf_wire_type_exception();
  }

  protozero::pbf_reader reader_;
};

}  // namespace plait::onnx
