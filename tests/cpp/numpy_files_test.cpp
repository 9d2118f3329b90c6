#include <gtest/gtest.h>

#include "formats/numpy.h"

namespace plait::testing {
namespace {

TEST(NumpyFiles, EachPartOfAComplexNumberHasItsOwnByteOrder) {
  std::string file = npy_header(Array::uninitialized(DType::Complex64, {1}));
  file[file.find("<c8")] = '>';
  file += std::string("\x3f\x80\0\0\xc0\0\0\0", 8);
  const Scalar number = parse_npy(file, "x.npy").at(0);
  EXPECT_EQ(number.real(), 1);
  EXPECT_EQ(number.imaginary(), -2);
}

TEST(NumpyFiles, TypesThatTheFormatLacksAreRefused) {
  for (const DType dtype : {DType::BFloat16, DType::Int4, DType::String}) {
    EXPECT_THROW(npy_header(Array::uninitialized(dtype, {2})), UnsupportedError);
  }
}

}  // namespace
}  // namespace plait::testing
