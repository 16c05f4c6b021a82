#include "image/cuda/launch_plan.hpp"

#include <cstring>

#include "core/error.hpp"
#include "image/plan/index_mapping.hpp"
#include "image/plan/scalar_pixel_ops.hpp"

namespace headrace::cuda {

// Builds the passes of one plan. Stages are fused into the current pass until one needs other pixels of that
// pass's output.
class LaunchPlan::PassBuilder {
 public:
  PassBuilder(LaunchPlan& launch_plan, const InputProvider& get_next_input, const Plan& plan,
              size_t stage_count)
      : launch_plan_(launch_plan),
        get_next_input_(get_next_input),
        is_grayscale_(plan.source_channel_count == 1) {
    const bool reads_input = plan.get_mosaic() == nullptr;
    if (reads_input) {
      const ReadInput read_input = get_next_input();
      pass_ = {.sampler = read_input, .size = {read_input.stage.x.length, read_input.stage.y.length}};
    }
    for (size_t i = reads_input ? 1 : 0; i < stage_count; ++i) std::visit(*this, plan.stages[i]);
  }

  void write_to_output(const OutputImage& output, const Rescale& output_rescale) {
    pass_.output = output;
    pass_.output_rescale = output_rescale;
    schedule_current_pass();
  }

  void operator()(const Resample& stage) { begin_pass(stage, {stage.x.length, stage.y.length}); }
  void operator()(const Sharpen& stage) { begin_pass(stage, pass_.size); }
  void operator()(const CropPadFlip& stage) {
    begin_pass(stage, stage.window.size());
    preserve_grayscale();
  }
  void operator()(const Warp& stage) {
    begin_pass(stage, stage.size);
    preserve_grayscale();
  }
  void operator()(const Displace& /*stage*/) const {
    fail("a plan with a Displace stage must run on the host");
  }
  void operator()(const Blur& stage) {
    begin_pass(Convolve{false, stage.radius_y, add_gaussian_weights(stage.sigma, stage.radius_y)},
               pass_.size);
    begin_pass(Convolve{true, stage.radius_x, add_gaussian_weights(stage.sigma, stage.radius_x)}, pass_.size);
  }
  void operator()(const ColorChain& stage) {
    if (stage.steps[0].op == ColorOp::contrast) add_reduction(ReductionKind::gray_sum, sizeof(GraySum));
    ops_.insert(ops_.end(), stage.steps.begin(), stage.steps.begin() + stage.step_count);
  }
  void operator()(const Equalize& stage) {
    add_reduction(ReductionKind::histogram, sizeof(Histogram));
    launch_plan_.schedule_pass({.sampler = BuildEqualizeLut{},
                                .size = {3, 1},
                                .input_reduction_offset = pass_.input_reduction_offset},
                               depth_++);
    ops_.emplace_back(stage);
  }
  void operator()(const Autocontrast& stage) {
    add_reduction(ReductionKind::min_max, sizeof(MinMax));
    ops_.emplace_back(stage);
  }
  void operator()(const Rescale& stage) {
    ops_.emplace_back(stage);
    preserve_grayscale();
  }
  void operator()(const Erase& stage) {
    ops_.emplace_back(stage);
    preserve_grayscale();
  }
  void operator()(const Noise& stage) {
    ops_.emplace_back(stage);
    preserve_grayscale();
  }
  void operator()(const ConvertChannels& stage) {
    is_grayscale_ = stage.channel_count == 1;
    preserve_grayscale();
  }
  void operator()(const Mix& stage) {
    PassBuilder other_builder(launch_plan_, get_next_input_, *stage.other, stage.other->stages.size());
    ops_.emplace_back(Blend{other_builder.write_to_scratch(), stage.area, stage.weight});
    depth_ = std::max(depth_, other_builder.depth_);
  }
  void operator()(const Mosaic& stage) {
    MosaicTiles tiles{.fill = stage.fill};
    for (size_t i = 0; i < stage.tiles.size(); ++i) {
      const Tile& tile = stage.tiles[i];
      PassBuilder tile_builder(launch_plan_, get_next_input_, tile.plan, tile.plan.stages.size());
      tiles.areas.at(i) = tile.get_rect();
      tiles.image_offsets[i] = tile_builder.write_to_scratch();
      depth_ = std::max(depth_, tile_builder.depth_);
    }
    pass_ = {.sampler = tiles, .size = stage.size};
    preserve_grayscale();
  }

 private:
  // Makes the channels of a grayscale image equal again, after a stage that treats them differently.
  void preserve_grayscale() {
    if (is_grayscale_) ops_.emplace_back(BroadcastFirstChannel{});
  }

  void schedule_current_pass() {
    pass_.first_op = static_cast<int>(launch_plan_.ops_.size());
    pass_.op_count = static_cast<int>(ops_.size());
    launch_plan_.ops_.insert(launch_plan_.ops_.end(), ops_.begin(), ops_.end());
    ops_.clear();
    launch_plan_.schedule_pass(pass_, depth_++);
  }

  int64_t write_to_scratch() {
    const bool is_in_place = std::holds_alternative<Copy>(pass_.sampler);
    pass_.output_offset =
        is_in_place ? pass_.input_offset : static_cast<int64_t>(launch_plan_.scratch_used_texels_);
    if (!is_in_place) launch_plan_.scratch_used_texels_ += pass_.size.get_area();
    schedule_current_pass();
    return pass_.output_offset;
  }

  void begin_pass(const PixelSampler& sampler, Size size) {
    const int64_t input_offset = write_to_scratch();
    pass_ = {.sampler = sampler,
             .size = size,
             .input_offset = input_offset,
             .input_size = pass_.size,
             .input_reduction = pass_.output_reduction,
             .input_reduction_offset = pass_.output_reduction_offset};
  }

  void add_reduction(ReductionKind kind, size_t accumulator_bytes) {
    pass_.output_reduction = kind;
    pass_.output_reduction_offset = launch_plan_.allocate_table(accumulator_bytes);
    begin_pass(Copy{}, pass_.size);
  }

  int64_t add_gaussian_weights(float sigma, int radius) {
    const int64_t offset = launch_plan_.allocate_table((radius + 1) * sizeof(float));
    auto* weights = reinterpret_cast<float*>(&launch_plan_.tables_[offset]);
    float sum = 0;
    for (int k = -radius; k <= radius; ++k)
      sum += weights[std::abs(k)] = scalar::compute_gaussian_weight(k, sigma);
    for (int k = 0; k <= radius; ++k) weights[k] /= sum;
    return offset;
  }

  LaunchPlan& launch_plan_;
  const InputProvider& get_next_input_;
  bool is_grayscale_;
  Pass pass_;
  std::vector<PixelOp> ops_;  // The ops of `pass_`.
  size_t depth_ = 0;          // The index of the earliest launch that may run `pass_`.
};

void LaunchPlan::add_plan(const Plan& plan, const InputProvider& get_next_input, const OutputImage& output) {
  if (scratch_used_texels_ >= scratch_limit_texels_) flush();
  const auto* final_rescale = std::get_if<Rescale>(&plan.stages.back());
  const DType rescale_dtype = output.dtype == DType::int64 ? DType::uint8 : output.dtype;
  PassBuilder(*this, get_next_input, plan, plan.stages.size() - (final_rescale != nullptr ? 1 : 0))
      .write_to_output(output, scalar::make_output_rescale(
                                   rescale_dtype, final_rescale != nullptr ? *final_rescale : Rescale{}));
}

void LaunchPlan::add_copy(const Bitmap& source, Size size, const OutputImage& output) {
  schedule_pass({.sampler = ReadInput{Plan(0, size, source.channel_count).get_source_stage(), source},
                 .size = size,
                 .output = output},
                0);
}

void LaunchPlan::flush() {
  for (std::vector<Pass>& passes : pending_launches_) {
    if (passes.empty()) continue;
    // The grid fits a pass of the mean size. In larger passes, each block processes several tiles.
    int64_t tile_count = 0;
    for (const Pass& pass : passes)
      tile_count += (pass.size.get_area() + pixels_per_tile - 1) / pixels_per_tile;
    const auto pass_count = static_cast<int>(passes.size());
    launches_.push_back({static_cast<int>(passes_.size()), pass_count,
                         static_cast<int>((tile_count + pass_count - 1) / pass_count)});
    passes_.insert(passes_.end(), passes.begin(), passes.end());
    passes.clear();
  }
  scratch_peak_texels_ = std::max(scratch_peak_texels_, scratch_used_texels_);
  scratch_used_texels_ = 0;
}

void LaunchPlan::schedule_pass(const Pass& pass, size_t depth) {
  if (pending_launches_.size() <= depth) pending_launches_.resize(depth + 1);
  pending_launches_[depth].push_back(pass);
}

int64_t LaunchPlan::allocate_table(size_t size_bytes) {
  const size_t offset = tables_.size();
  tables_.resize(offset + (size_bytes + alignof(GraySum) - 1) / alignof(GraySum) * alignof(GraySum));
  return static_cast<int64_t>(offset);
}

Plan make_mask_plan(const Plan& plan) {
  constexpr ChannelArray ignore_fill = broadcast_to_channels(ignore_label);
  Plan mask_plan(plan.source_index, plan.size, 1);
  mask_plan.stages.clear();
  for (Stage stage : plan.stages) {
    if (auto* resample = std::get_if<Resample>(&stage)) {
      if (!is_nearest(resample->interpolation)) resample->interpolation = Interpolation::nearest_exact;
    } else if (auto* crop_pad_flip = std::get_if<CropPadFlip>(&stage)) {
      crop_pad_flip->fill = ignore_fill;
    } else if (auto* warp = std::get_if<Warp>(&stage)) {
      warp->interpolation = Interpolation::nearest;
      warp->fill = ignore_fill;
    } else {
      continue;
    }
    mask_plan.stages.push_back(std::move(stage));
  }
  return mask_plan;
}

}  // namespace headrace::cuda
