#include <vector>

#include "base/text.h"
#include "export/loader/format.h"

namespace plait::exports {

#if defined(__x86_64__)

std::string missing_features(std::string_view target) {
  struct Feature {
    std::string_view lowest_target;
    std::string_view name;
    bool is_present;
  };
// The builtin takes only a literal. It also asks whether the system saves the registers.
#define PLAIT_FEATURE(level, name) Feature{"x86-64-" level, name, __builtin_cpu_supports(name) != 0}
  const std::array features{PLAIT_FEATURE("v2", "ssse3"),    PLAIT_FEATURE("v2", "sse4.2"),
                            PLAIT_FEATURE("v2", "popcnt"),   PLAIT_FEATURE("v3", "avx2"),
                            PLAIT_FEATURE("v3", "fma"),      PLAIT_FEATURE("v3", "bmi"),
                            PLAIT_FEATURE("v3", "bmi2"),     PLAIT_FEATURE("v4", "avx512f"),
                            PLAIT_FEATURE("v4", "avx512bw"), PLAIT_FEATURE("v4", "avx512cd"),
                            PLAIT_FEATURE("v4", "avx512dq"), PLAIT_FEATURE("v4", "avx512vl")};
#undef PLAIT_FEATURE
  if (!target.starts_with("x86-64-")) return "that architecture";
  std::vector<std::string_view> missing;
  for (const auto& [lowest_target, name, is_present] : features) {
    if (lowest_target <= target && !is_present) missing.push_back(name);
  }
  return join(missing);
}

#else

std::string missing_features(std::string_view target) {
  return target == "aarch64" ? "" : "that architecture";
}

#endif

}  // namespace plait::exports
