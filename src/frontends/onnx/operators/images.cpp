#include "frontends/onnx/operators/translations.h"
#include "ops/image/image.h"
#include "plait/image.h"

namespace plait::onnx {
namespace {

using namespace ops;

Results translate_grid_sample(Call& call) {
  return sample_grid(call.input(0), call.input(1),
                     call.choice("mode", {"linear", "nearest", "cubic", "bilinear", "bicubic"}),
                     call.choice("padding_mode", {"zeros", "border", "reflection"}),
                     call.flag("align_corners"), /*moves_points=*/false);
}

Results translate_affine_grid(Call& call) {
  return affine_grid(call.input(0), call.shape(1), call.flag("align_corners"));
}

Translation moving_blocks(Tensor (*function)(const Tensor&, int64_t, BlockOrder)) {
  return [function](Call& call) {
    const auto side = call.required<int64_t>("blocksize");
    if (side < 1) fail<ArgumentError>("blocksize must be positive, not {}", side);
    const bool is_channel_first = call.choice("mode", {"DCR", "CRD"}) == "CRD";
    return function(input_of_rank(call, 0, 4), side,
                    is_channel_first ? BlockOrder::ChannelFirst : BlockOrder::ChannelLast);
  };
}

Results translate_roi_align(Call& call) {
  const bool is_half_pixel =
      call.opset() >= 16 && call.choice("coordinate_transformation_mode",
                                        {"half_pixel", "output_half_pixel"}) == "half_pixel";
  return roi_align(call.input(0), call.input(1), call.input(2),
                   {.bins = {call.integer("output_height", 1), call.integer("output_width", 1)},
                    .spatial_scale = call.real("spatial_scale", 1),
                    .sampling_ratio = call.integer("sampling_ratio", 0),
                    .is_half_pixel = is_half_pixel,
                    .is_average = call.choice("mode", {"avg", "max"}) == "avg"});
}

Results translate_max_roi_pool(Call& call) {
  return max_roi_pool(call.input(0), call.input(1), read_axis_list(call, "pooled_shape", 2, 0),
                      call.real("spatial_scale", 1));
}

Results translate_non_max_suppression(Call& call) {
  return non_max_suppression(call.input(0), call.input(1),
                             {.most_per_class = call.optional_input(2).value_or(size_value(0)),
                              .iou_threshold = call.optional_input(3).value_or(zeros({})),
                              .score_threshold = call.optional_input(4),
                              .is_centered = call.flag("center_point_box")});
}

}  // namespace

OperatorTable image_operators() {
  return {
      {"AffineGrid", translate_affine_grid},
      {"DepthToSpace", moving_blocks(depth_to_space)},
      {"GridSample", translate_grid_sample},
      {"MaxRoiPool", translate_max_roi_pool},
      {"NonMaxSuppression", translate_non_max_suppression},
      {"RoiAlign", translate_roi_align},
      {"SpaceToDepth", moving_blocks(space_to_depth)},
  };
}

}  // namespace plait::onnx
