#include "data/loader/loader_context.hpp"

#include <cstdlib>

#include "core/error.hpp"
#include "core/rank_cores.hpp"
#include "core/system_resources.hpp"
#include "data/loader/block_shuffle.hpp"
#include "image/executor_factory.hpp"

namespace headrace {
namespace {

constexpr int max_thread_count = 1024;
constexpr int max_default_thread_count = 64;

// If the launcher does not report the number of ranks on this node, all ranks are assumed to be on it.
int infer_local_rank_count(const LoaderOptions& options) {
  // In an `srun --pty` shell, Slurm's variables count tasks that do not run this executable.
  const bool is_interactive_slurm_shell = options.sampler.world_size == 1 &&
                                          std::getenv("SLURM_PTY_PORT") != nullptr &&
                                          std::getenv("LOCAL_WORLD_SIZE") == nullptr;
  return is_interactive_slurm_shell ? 1 : get_local_rank_count(options.sampler.world_size);
}

void validate_options(const LoaderContext& context) {
  const LoaderOptions& options = context.options;
  const TargetFields fields = context.source->get_target_fields();
  if (context.views.empty()) fail_input("views is empty; specify at least one list of transforms");
  if (options.thread_count < 0 || options.thread_count > max_thread_count)
    fail_input("threads is {}; use 1 to {}, or 0 for all cores", options.thread_count, max_thread_count);
  if (options.prefetch_depth < 1) fail_input("prefetch is {}; use 1 or more", options.prefetch_depth);
  if (options.cache_bytes.value_or(0) < 0)
    fail_input("the cache size is {}; use 0 or more bytes", *options.cache_bytes);
  if (options.device_cache_bytes.value_or(0) < 0)
    fail_input("the device cache size is {}; use 0 or more bytes", *options.device_cache_bytes);
  if (const double decode_fraction = options.gpu_decode_fraction.value_or(0);
      !(decode_fraction >= 0 && decode_fraction <= 1))
    fail_input("gpu_decode is {}; use a fraction from 0 to 1", decode_fraction);
  if (options.one_hot_class_count > 0 && !fields.has_mask)
    fail_input("one_hot requires masks, but this dataset has none; remove one_hot");
  if (options.dtype == DType::int64)
    fail_input("dtype is int64; use uint8 or a floating-point type for images");
  if (options.dtype == DType::uint8 && context.traits.normalizes)
    fail_input(
        "dtype is uint8, but uint8 cannot hold the result of Normalize; remove it, or use a float dtype");
  if (context.traits.mixes_labels &&
      (options.returns_attachments || has_targets_other_than(fields, {.has_label = true})))
    fail_input(
        "MixUp and CutMix support only class labels; remove them for this dataset, or use BoxMixUp for "
        "boxes");
  if (context.traits.combines_samples && (has_targets_other_than(fields, {.has_boxes = true}) ||
                                          (options.returns_attachments && !fields.has_boxes))) {
    fail_input("Mosaic and BoxMixUp support only boxes, but this dataset has {}; remove them",
               fields.has_label  ? "class labels"
               : fields.has_mask ? "masks"
               : fields.has_text ? "text"
                                 : "multi-label or numeric targets");
  }
  if (context.traits.needs_epoch_count && !options.epoch_count)
    fail_input(
        "a negative until_epoch is relative to the epoch count, which a standalone loader does not have; "
        "use a non-negative epoch");
}

void configure_width_bucketing(LoaderContext& context) {
  const TargetFields fields = context.source->get_target_fields();
  const bool has_other_targets = has_targets_other_than(fields, {.has_text = true});
  // Text that accompanies other targets is a caption, not a transcription.
  if (!context.options.has_text_lines && !context.traits.requires_text_lines &&
      (!fields.has_text || has_other_targets))
    return;
  if (context.options.returns_attachments)
    fail_input("ResizeHeight requires text lines, but this dataset has other targets; use Resize");
  if (context.traits.mixes_labels || context.traits.combines_samples)
    fail_input("text lines cannot be mixed; remove the transforms that mix images");
  if (!context.options.has_text_lines && !fields.has_text && has_other_targets) {
    fail_input(
        "ResizeHeight requires text lines, but this dataset has other targets; if they are transcriptions, "
        "open it with the format text; otherwise, use Resize");
  }
  context.width_bucketer =
      std::make_shared<WidthBucketer>(context.source, context.views, context.options.sampler.seed);
  if (context.width_bucketer->has_variable_width(0) &&
      context.options.sampler.group_by_width.value_or(context.sampler.is_random()))
    context.sampler.set_bucket_function(
        std::bind_front(&WidthBucketer::compute_buckets, context.width_bucketer));
}

void configure_shard_access(LoaderContext& context) {
  std::optional<ShardLayout> layout = find_shard_layout(*context.source);
  if (!layout) return;
  const SamplerOptions& options = context.sampler.options();
  if (layout->shards_per_block > 0 && options.shuffle && options.weights.empty())
    context.sampler.set_block_shuffle(std::make_shared<BlockShuffle>(*layout, options.seed));
  if (layout->streaming.prefetch_shard) context.shard_prefetcher.emplace(*std::move(layout), context.sampler);
}

}  // namespace

LoaderContext make_loader_context(SourcePtr source, std::vector<TransformList> views, LoaderOptions options) {
  Sampler sampler(source->size(), options.sampler);
  options.sampler.weights = {};
  if (!options.make_executor) options.make_executor = make_executor;
  LoaderContext context{std::move(source), std::move(views), std::move(options), std::move(sampler)};
  if (context.source->get_collated_dataset() != nullptr) return context;
  TransformList all_transforms;
  for (const TransformList& view : context.views)
    all_transforms.insert(all_transforms.end(), view.begin(), view.end());
  context.traits = merge_traits(all_transforms);
  validate_options(context);
  for (const TransformList& view : context.views) {
    check_channel_counts(view, context.source->get_channel_count());
    context.view_substreams.push_back(
        std::max<int64_t>(std::ssize(context.view_substreams) - merge_traits(view).shared_view_offset, 0));
  }
  configure_shard_access(context);
  configure_width_bucketing(context);
  if (const TransformTraits first_view_traits = merge_traits(context.views.front());
      first_view_traits.mixes_labels) {
    context.mixed_class_count = first_view_traits.mixed_class_count > 0
                                    ? first_view_traits.mixed_class_count
                                    : std::max<int64_t>(std::ssize(context.source->get_class_names()), 1);
  }
  if (context.options.cache_bytes != 0) {
    context.cache = std::make_unique<DecodedCache>(context.get_seek_index_key(context.source->size()),
                                                   context.source->size(), context.options.cache_bytes,
                                                   infer_local_rank_count(context.options));
  }
  return context;
}

int LoaderContext::resolve_thread_count() const {
  return options.thread_count > 0
             ? options.thread_count
             : std::min(get_cores_per_rank(infer_local_rank_count(options)), max_default_thread_count);
}

}  // namespace headrace
