#include <bit>
#include <cstring>

#include "base/text.h"
#include "ops/quantization/packed_matrix.h"
#include "platform/cores.h"
#include "runtime/threads/cancellation.h"

// Turns the rows of a file into panels. For the codes that is a fixed permutation of each block's
// bits, which is worked out once from the table of formats and applied to a whole panel at a time.

namespace plait {

using namespace ops;

namespace {

/// Moves some bits from one 32-bit word of a block to one item.
struct BitMove {
  int word;
  int item;
  int rotation;
  uint32_t mask;
};

template <class T>
T load_unaligned(const std::byte* address) {
  T value;
  std::memcpy(&value, address, sizeof(T));
  return value;
}

/// Half of 2^(exponent - 127), as the bits of a bfloat16.
uint16_t halved_power_of_two(int exponent) {
  return static_cast<uint16_t>(exponent < 2 ? 0x20 << exponent : (exponent - 1) << 7);
}

class PanelPacker {
 public:
  PanelPacker(const MatrixSource& source, const std::array<Array, PartCount>& parts)
      : format_(*source.format),
        columns_(source.sizes.back()),
        row_bytes_(row_bytes(format_, columns_)),
        parts_(parts),
        scale_factors_(plan_factors(format_.scales)),
        minimum_factors_(plan_factors(format_.minimums)) {
    for (int field = 0; field < count(format_.fields); ++field) plan_moves(field);
  }

  /// `rows` has a whole panel's rows. The panels of a stack are numbered right through.
  void pack(int64_t panel, const std::byte* rows) const {
    if (format_.block == 0) {
      return byte_width(format_.code_type) == 2 ? transpose<uint16_t>(panel, rows)
                                                : transpose<uint32_t>(panel, rows);
    }
    for (int64_t block = 0; block < columns_ / format_.block; ++block) {
      const std::byte* first = rows + block * format_.block_bytes;
      const int64_t number = panel * (columns_ / format_.block) + block;
      pack_codes(first, number);
      pack_scales(format_.scales, scale_factors_, Scales, ScaleFactors, first, number);
      if (!format_.minimums.exists()) continue;
      pack_scales(format_.minimums, minimum_factors_, Minimums, MinimumFactors, first, number);
    }
  }

 private:
  struct Factors {
    /// The bytes of a block that hold factors, and the pieces of each item, among those bytes.
    std::vector<int> bytes;
    std::vector<std::vector<BitField>> items;
    int sign = 1;
  };

  static constexpr int most_factor_bytes = 16;
  static constexpr int most_words = 64;

  Factors plan_factors(const BlockScale& scale) const {
    const int per_item = factors_per_item(scale);
    Factors factors{{}, {}, per_item == 1 ? scale.sign : 1};
    for (int group = 0; scale.factor != nullptr && group < format_.block / format_.group; ++group) {
      if (group % per_item == 0) factors.items.emplace_back();
      for (BitField piece : scale.factor(group)) {
        if (!contains(factors.bytes, piece.byte)) factors.bytes.push_back(piece.byte);
        piece.byte =
            static_cast<int>(std::ranges::find(factors.bytes, piece.byte) - factors.bytes.begin());
        factors.items.back().push_back(piece);
      }
    }
    return factors;
  }

  void plan_moves(int field) {
    const CodeField& place = format_.fields[field];
    const int first_word = count(word_starts_);
    for (int word = 0; word < format_.block * place.bits / 32; ++word) {
      word_starts_.push_back(place.start + 4 * word);
    }
    std::map<std::array<int, 3>, uint32_t> masks;
    for (int position = 0; position < format_.block; ++position) {
      const BitField from = place.of(position);
      const int from_bit = (from.byte - place.start) * 8 + from.shift;
      const QuadPlace to = place_of_quad(format_, field, position % run_length / 4);
      const int to_bit = position % 4 * 8 + to.shift;
      masks[{first_word + from_bit / 32, position / run_length * format_.code_bits() + to.item,
             (to_bit - from_bit) & 31}] |= ((1U << place.bits) - 1) << to_bit;
    }
    for (const auto& [key, mask] : masks) moves_.push_back({key[0], key[1], key[2], mask});
  }

  template <class T>
  T* items(PackedPart part, int64_t first) const {
    return reinterpret_cast<T*>(parts_[part].data()) + first * panel_rows;
  }

  template <class T>
  void transpose(int64_t panel, const std::byte* rows) const {
    const int64_t padded = parts_[Codes].sizes[2];
    T* next = items<T>(Codes, panel * padded);
    for (int64_t column = 0; column < columns_; ++column) {
      for (int row = 0; row < panel_rows; ++row) {
        *next++ = load_unaligned<T>(rows + row * row_bytes_ + column * sizeof(T));
      }
    }
    std::fill_n(next, (padded - columns_) * panel_rows, 0);
  }

  void pack_codes(const std::byte* first, int64_t block) const {
    using Lanes = std::array<uint32_t, panel_rows>;
    std::array<Lanes, most_words> words;
    std::array<Lanes, most_words> moved;
    const int word_count = count(word_starts_);
    for (int word = 0; word < word_count; ++word) {
      moved[word] = {};
      for (int row = 0; row < panel_rows; ++row) {
        words[word][row] = load_unaligned<uint32_t>(first + row * row_bytes_ + word_starts_[word]);
      }
    }
    for (const auto [word, item, rotation, mask] : moves_) {
      for (int row = 0; row < panel_rows; ++row) {
        const uint32_t bits = words[word][row];
        moved[item][row] |= (bits << rotation | bits >> (-rotation & 31)) & mask;
      }
    }
    std::memcpy(items<uint32_t>(Codes, block * word_count), moved.data(),
                word_count * sizeof(Lanes));
  }

  void pack_scales(const BlockScale& scale, const Factors& factors, PackedPart shared_part,
                   PackedPart factor_part, const std::byte* first, int64_t block) const {
    uint16_t* shared = items<uint16_t>(shared_part, block);
    for (int row = 0; row < panel_rows; ++row) {
      const std::byte* place = first + row * row_bytes_ + scale.start;
      shared[row] = scale.type == DType::Float16 ? load_unaligned<uint16_t>(place)
                                                 : halved_power_of_two(static_cast<int>(*place));
    }
    if (factors.items.empty()) return;
    using Lanes = std::array<uint8_t, panel_rows>;
    std::array<Lanes, most_factor_bytes> bytes;
    for (int n = 0; n < count(factors.bytes); ++n) {
      const std::byte* column = first + factors.bytes[n];
      for (int row = 0; row < panel_rows; ++row)
        bytes[n][row] = static_cast<uint8_t>(column[row * row_bytes_]);
    }
    auto* next = items<int8_t>(factor_part, block * count(factors.items));
    for (const std::vector<BitField>& pieces : factors.items) {
      std::array<uint16_t, panel_rows> numbers{};
      int place = 0;
      for (const auto [byte, shift, bits] : pieces) {
        const int mask = (1 << bits) - 1;
        for (int row = 0; row < panel_rows; ++row)
          numbers[row] |= (bytes[byte][row] >> shift & mask) << place;
        place += bits;
      }
      const int offset = scale.offset;
      const int sign = factors.sign;
      next = std::ranges::transform(numbers, next, [=](int n) {
               return static_cast<int8_t>((n - offset) * sign);
             }).out;
    }
  }

  const QuantizationFormat& format_;
  const int64_t columns_;
  const int64_t row_bytes_;
  const std::array<Array, PartCount>& parts_;
  const Factors scale_factors_;
  const Factors minimum_factors_;
  /// The first byte of each word that holds codes.
  std::vector<int> word_starts_;
  std::vector<BitMove> moves_;
};

void check_packable(const MatrixSource& source) {
  const auto& [format, sizes, read] = source;
  checked_byte_count(DType::Float32, sizes);
  if ((sizes.size() != 2 && sizes.size() != 3) || contains(sizes, 0)) {
    fail<ArgumentError>("only a matrix or a stack of them can be packed, not [{}]", join(sizes));
  }
  if (format->block > 0 && sizes.back() % format->block != 0) {
    fail<ArgumentError>("the rows of [{}] are no whole blocks of {}, which have {} elements",
                        join(sizes), format->name, format->block);
  }
}

Shape shape_of_part(const MatrixSource& source, PackedPart which) {
  const auto& [format, sizes, read] = source;
  const int64_t columns = sizes.back();
  int64_t items = align_up(columns, run_length);
  if (format->block > 0) {
    items = which == Codes ? columns / run_length * format->code_bits() : columns / format->block;
  }
  if (which == ScaleFactors || which == MinimumFactors) {
    items = columns / format->group /
            factors_per_item(which == ScaleFactors ? format->scales : format->minimums);
  }
  return {sizes.size() == 3 ? sizes[0] : 1, ceil_divide(sizes.rbegin()[1], panel_rows), items,
          panel_rows};
}

void pack_panels_of(const MatrixSource& source, const std::array<Array, PartCount>& parts,
                    int threads) {
  const PanelPacker packer(source, parts);
  const int64_t rows = source.sizes.rbegin()[1];
  const int64_t panels = parts[Codes].sizes[1];
  const int64_t bytes = row_bytes(*source.format, source.sizes.back());
  const auto pack_range = [&](int64_t begin, int64_t end, int thread) {
    std::vector<std::byte> buffer(panel_rows * bytes);
    for (int64_t panel = begin; panel < end; ++panel) {
      if (thread == 0) poll_cancellation();
      const int64_t first = panel % panels * panel_rows;
      const int64_t filled = std::min<int64_t>(rows - first, panel_rows) * bytes;
      source.read(panel / panels * rows + first, std::span(buffer).first(filled));
      std::fill(buffer.begin() + filled, buffer.end(), std::byte{0});
      packer.pack(panel, buffer.data());
    }
  };
  parallel_for(parts[Codes].sizes[0] * panels, 4, threads, pack_range);
}

}  // namespace

QuadPlace ops::place_of_quad(const QuantizationFormat& format, int field, int quad) {
  int first = 0;
  for (int earlier = 0; earlier < field; ++earlier) first += format.fields[earlier].bits;
  const int bits = format.fields[field].bits;
  return {first + quad / (8 / bits), quad % (8 / bits) * bits};
}

int ops::factors_per_item(const BlockScale& scale) {
  if (scale.factor == nullptr || scale.offset != 0) return 1;
  const std::vector<BitField> pieces = scale.factor(0);
  return pieces.size() == 1 && pieces[0].bits == 4 ? 2 : 1;
}

bool ops::is_packable(const QuantizationFormat& format) {
  if (format.block == 0) return is_float(format.code_type);
  const DType scales = format.scales.type;
  return !format.fields.empty() && (scales == DType::Float16 || scales == DType::Float8E8M0);
}

std::optional<DType> ops::part_type(const QuantizationFormat& format, PackedPart part) {
  if (part == Codes) return format.block == 0 ? format.code_type : DType::UInt32;
  if (part == ZeroPoints) return format.has_zero_points ? std::optional(DType::Int8) : std::nullopt;
  const BlockScale& scale = part < Minimums ? format.scales : format.minimums;
  if (part == ScaleFactors || part == MinimumFactors) {
    return scale.factor != nullptr ? std::optional(DType::Int8) : std::nullopt;
  }
  if (!scale.exists()) return std::nullopt;
  return scale.type == DType::Float8E8M0 ? DType::BFloat16 : scale.type;
}

int64_t ops::row_bytes(const QuantizationFormat& format, int64_t columns) {
  return format.block == 0 ? columns * byte_width(format.code_type)
                           : columns / format.block * format.block_bytes;
}

std::vector<PackedMatrix> ops::pack_sources(std::vector<MatrixSource> sources, int threads) {
  const auto for_each_part = [](const MatrixSource& source, const auto& visit) {
    for (int n = 0; n < PartCount; ++n) {
      const auto which = static_cast<PackedPart>(n);
      if (const std::optional<DType> dtype = part_type(*source.format, which)) visit(which, *dtype);
    }
  };
  std::vector<TensorType> types;
  for (const MatrixSource& source : sources) {
    check_packable(source);
    for_each_part(source, [&](PackedPart which, DType dtype) {
      types.push_back({dtype, shape_of_part(source, which)});
    });
  }
  const std::vector<Array> arrays = allocate_together(types);
  auto next = arrays.begin();
  std::vector<PackedMatrix> matrices;
  for (MatrixSource& source : sources) {
    std::array<Array, PartCount> parts;
    PackedMatrix::Storage storage{source.format, source.sizes, {}};
    for_each_part(source, [&](PackedPart which, DType /*dtype*/) {
      parts[which] = *next++;
      storage.parts[which] = constant(parts[which]);
    });
    pack_panels_of(source, parts, threads);
    source.read = nullptr;
    matrices.emplace_back(std::make_shared<const PackedMatrix::Storage>(std::move(storage)));
  }
  return matrices;
}

PackedMatrix PackedMatrix::from_blocks(std::span<const std::byte> blocks, std::string_view format,
                                       const std::vector<int64_t>& shape) {
  const QuantizationFormat* found = QuantizationFormat::of_blocks(format);
  if (found == nullptr || !is_packable(*found)) {
    fail<UnsupportedError>("a packed matrix cannot have the format {}", quote(format));
  }
  MatrixSource source{found, shape, nullptr};
  check_packable(source);
  const int64_t needed = row_bytes(*found, checked_byte_count(DType::UInt8, shape));
  if (std::ssize(blocks) != needed) {
    fail<ArgumentError>("{}[{}] takes {} bytes, but {} came", format, join(shape), needed,
                        blocks.size());
  }
  source.read = [&](int64_t first_row, std::span<std::byte> rows) {
    std::memcpy(rows.data(), &blocks[first_row * row_bytes(*found, shape.back())], rows.size());
  };
  return pack_sources({source}, choose_thread_count(std::nullopt))[0];
}

}  // namespace plait
