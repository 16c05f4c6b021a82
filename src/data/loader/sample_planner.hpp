#pragma once

#include <deque>

#include "data/external/request_queue.hpp"
#include "data/loader/batch.hpp"
#include "data/loader/loader_context.hpp"
#include "image/executor.hpp"

namespace headrace {

/// The plans and targets of one sample.
struct PlannedSample {
  int64_t index = 0;
  std::vector<Plan> plans;  ///< One plan per view.
  /// The sample's targets. `geometry` is in the first view's pixels; the executor transforms the mask.
  Targets targets;
  std::vector<WeightedLabel> mixed_labels;  ///< The first view's labels with their MixUp or CutMix weights.
  ViewTransform view_transform;
  std::vector<std::shared_ptr<const Plan>> first_view_plans;  ///< See `SampleAttachments::plans`.
  std::vector<SkippedSample> skipped_samples;  ///< The corrupt samples that this sample replaces.
};

/// Resolves a position to a sample, builds its plans, and decodes the pixels that an executor requests. It is
/// not thread-safe: each worker thread has one.
class SamplePlanner : private PlanInputs {
 public:
  /// The planner does not read the files of images that `executor` has cached.
  explicit SamplePlanner(const LoaderContext& context, const Executor* executor = nullptr)
      : context_(context), executor_(executor) {}

  /// Plans the sample at `cursor` and passes it to `callback`. If an image is corrupt, which `callback` may
  /// also detect, it throws InputError or retries with a substitute, according to `on_error`. Unless
  /// `sampled_parameters` is null, it receives one list per view.
  void visit_sample(Cursor cursor, const std::function<void(PlannedSample&, PlanInputs&)>& callback,
                    std::vector<std::vector<SampledParameters>>* sampled_parameters = nullptr);
  /// Makes `indices[position]` replace the sampler's choice, until the next call. They may be empty.
  void set_sample_indices(std::span<const int64_t> indices) { sample_indices_ = indices; }

 private:
  /// An image that the plans read. `images_[0]` is the primary sample's image.
  struct InputImage {
    int64_t position = 0;
    int64_t index = 0;
    Sample sample;
    Size size;
    SampleType sample_type = SampleType::uint8;
    ImageView decoded_pixels;   ///< The full image, if it is cached or already decoded.
    bool is_file_read = false;  ///< False if a cache hit made reading the file unnecessary.
    int reduction = 1;
    Buffer file_buffer;
    Decoder decoder;
    OwnedSample function_output;  ///< A user function's result, if `position` is `function_output_position`.
  };
  static constexpr int64_t function_output_position = -1;
  class PlanRenderer;
  struct CorruptSampleError : std::exception {
    CorruptSampleError(int64_t sample_position, SkippedSample skipped_sample)
        : position(sample_position), sample(std::move(skipped_sample)) {}

    int64_t position;
    SkippedSample sample;
  };

  void plan_sample(std::vector<std::vector<SampledParameters>>* sampled_parameters);
  void select_decode_reductions();
  /// Applies a view's transforms, up to `stop_before`, to the sample at `position`. `substream` separates the
  /// random numbers of several contexts at one position.
  TransformContext plan_view(int64_t position, size_t view_index, uint64_t substream,
                             const Transform* stop_before,
                             std::vector<SampledParameters>* sampled_parameters);
  /// Runs `function` on the current pixels, and restarts the plan of `transform_context` from its result.
  void run_user_function(TransformContext& transform_context, const UserFunction& function,
                         std::array<uint64_t, 2> key, int64_t index, bool with_targets);
  int open_image(int64_t position);
  /// Reads the sample of `image`, and opens its file in `image.decoder`.
  Sample read_sample(InputImage& image) const;
  int64_t get_sample_index(int64_t position) const;
  int64_t get_cache_key(const InputImage& image) const;
  ImageView decode_region(InputImage& image, Rect region);
  /// Reopens the file of `image` with its seek index, which is built and cached if it is missing.
  void attach_seek_index(InputImage& image) const;
  /// Returns an error message, or an empty string if `mask` is valid.
  std::string find_mask_error(const ImageView& mask, Size image_size) const;
  /// Validates a mask that was just read, and caches it.
  void validate_and_cache_mask(const InputImage& image) const;
  [[noreturn]] void throw_corrupt_sample(const InputImage& image, std::string_view reason) const;

  ImageView get_pixels(const Plan& plan) override;
  SourceImage get_source_image(const Plan& plan) override;
  ImageView get_mask() override { return images_.front().sample.targets.mask; }

  const LoaderContext& context_;
  const Executor* executor_;
  Cursor cursor_;
  std::span<const int64_t> sample_indices_;
  std::vector<int64_t> corrupt_positions_;  ///< Has one entry per failure, so positions may repeat.
  std::deque<InputImage> images_;
  size_t open_image_count_ = 0;
  PlannedSample planned_sample_;
  int extra_sample_count_ = 0;
  ImageView primary_pixels_;
  std::shared_ptr<PlanRenderer> renderer_;  ///< Created when the first user function runs.
};

}  // namespace headrace
