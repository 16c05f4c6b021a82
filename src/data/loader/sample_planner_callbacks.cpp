// Runs user functions, the only transforms that need pixels during planning.

#include "core/error.hpp"
#include "data/loader/sample_planner.hpp"
#include "data/transforms/external_transform.hpp"
#include "image/cpu/executor.hpp"
#include "image/cpu/masks.hpp"

namespace headrace {
namespace {

OwnedSample::Image copy_pixels(const ImageView& pixels) {
  OwnedSample::Image image{.size = pixels.region.size(), .channel_count = pixels.channel_count};
  for (int y = 0; y < image.size.height; ++y)
    image.bytes.insert(image.bytes.end(), pixels.at(0, y), pixels.at(image.size.width, y));
  return image;
}

}  // namespace

/// Executes a partially built plan on the CPU.
class SamplePlanner::PlanRenderer : private PlanInputs {
 public:
  explicit PlanRenderer(SamplePlanner& planner) : planner_(planner) {}

  /// Returns float32 pixels from 0 to 1 for a high-precision plan, and otherwise uint8 pixels.
  OwnedSample::Image render_image(const Plan& plan) {
    const DType dtype = plan.is_high_precision() ? DType::float32 : DType::uint8;
    OwnedSample::Image image{
        std::vector<uint8_t>(plan.size.get_area() * plan.channel_count * get_element_size(dtype)), plan.size,
        plan.channel_count, dtype == DType::uint8 ? SampleType::uint8 : SampleType::float32};
    interpreter_.run_plan(plan, *this, {image.bytes.data(), dtype, Layout::nhwc});
    return image;
  }
  OwnedSample::Image render_mask(const Plan& plan) {
    return copy_pixels(mask_transformer_.transform_mask(plan, get_mask()));
  }

 private:
  ImageView get_pixels(const Plan& plan) override {
    InputImage& image = planner_.images_[plan.source_index];
    // The regions of the other views are not known yet, so one decode of the full image serves all views.
    if (planner_.context_.views.size() > 1)
      image.decoded_pixels = planner_.decode_region(image, Rect::from_size(image.size));
    return planner_.decode_region(image, plan.compute_source_region());
  }
  ImageView get_mask() override { return planner_.get_mask(); }

  SamplePlanner& planner_;
  cpu::PlanInterpreter interpreter_;
  cpu::MaskTransformer mask_transformer_;
};

void SamplePlanner::run_user_function(TransformContext& transform_context, const UserFunction& function,
                                      std::array<uint64_t, 2> key, int64_t index, bool with_targets) {
  Plan& plan = transform_context.plan;
  if (plan.is_normalized)
    fail_input("a transform function receives unnormalized pixels; put it before Normalize");
  if (!renderer_) renderer_ = std::make_shared<PlanRenderer>(*this);
  const TargetFields target_fields = with_targets ? context_.source->get_target_fields() : TargetFields{};
  const TargetFields passed_fields = function.accepts_target ? target_fields : TargetFields{};
  OwnedSample input{.image = renderer_->render_image(plan), .targets = {.geometry = plan.geometry}};
  OwnedSample::Image transformed_mask =
      target_fields.has_mask ? renderer_->render_mask(plan) : OwnedSample::Image{};
  if (passed_fields.has_mask && transformed_mask.channel_count > 1)
    fail_input(
        "its mask has labels above 254, which cannot be passed to a transform function; "
        "accept (image, generator) instead");
  if (passed_fields.has_mask) input.mask = std::exchange(transformed_mask, {});

  OwnedSample output = function.request_queue->submit_and_wait(
      {index, context_.source->get_sample_name(index), key, passed_fields, std::move(input)});
  const Size size = output.image.size;
  if (size != plan.size &&
      (context_.width_bucketer || (!function.accepts_target && (has_spatial_targets(target_fields) ||
                                                                !plan.geometry.keypoints.empty())))) {
    fail_input("a transform function changed the image size from {}x{} to {}x{}; keep the size{}",
               plan.size.width, plan.size.height, size.width, size.height,
               context_.width_bucketer ? " of a text line"
                                       : ", or accept (image, target, generator) and return both");
  }
  if (!passed_fields.has_mask) output.mask = std::move(transformed_mask);

  if (open_image_count_ == images_.size()) images_.emplace_back();
  InputImage& image = images_[open_image_count_];
  image.position = function_output_position;
  image.size = size;
  image.function_output = std::move(output);
  image.decoded_pixels = image.function_output.image.get_view(image.function_output.image.bytes.data());
  if (target_fields.has_mask) {
    const ImageView mask = images_.front().sample.targets.mask =
        image.function_output.mask.get_view(image.function_output.mask.bytes.data());
    if (const std::string error_message = find_mask_error(mask, size); !error_message.empty())
      fail_input("after a transform function, {}", error_message);
  }
  const SampleType sample_type = image.decoded_pixels.sample_type;
  Plan output_plan(static_cast<int>(open_image_count_++), size,
                   std::max(plan.channel_count, image.decoded_pixels.channel_count), sample_type,
                   sample_type == SampleType::float32 ? IntensityRange{0, 1} : IntensityRange{});
  output_plan.geometry = std::exchange(plan.geometry, {});
  if (passed_fields.has_boxes) {
    output_plan.geometry.boxes = std::move(image.function_output.targets.geometry.boxes);
    output_plan.geometry.apply_transform(AffineTransform{.size = size});
  }
  output_plan.image_to_view = plan.image_to_view;
  if (with_targets && context_.options.returns_attachments)
    planned_sample_.first_view_plans.push_back(std::make_shared<Plan>(std::move(plan)));
  plan = std::move(output_plan);
}

}  // namespace headrace
