#include "image/cuda/executor.hpp"

#include <unordered_set>

#include "core/error.hpp"
#include "image/annotation.hpp"
#include "image/cpu/masks.hpp"
#include "image/cuda/batch_pool.hpp"
#include "image/cuda/input_stager.hpp"
#include "image/cuda/stream_context.hpp"

namespace headrace::cuda {
namespace {

bool can_run_on_device(const Plan& plan) {
  return is_gray_or_rgb(plan.source_channel_count) && !plan.is_high_precision() && !plan.has_displacement();
}

class CudaExecutor : public Executor {
 public:
  CudaExecutor(const ExecutorOptions& options, std::shared_ptr<Gpu> gpu, const ExecutorTuning& tuning)
      : options_(options),
        tuning_(tuning),
        gpu_(std::move(gpu)),
        policy_(tuning.uses_jpeg_kernels ? std::make_unique<DecodePolicy>(options) : nullptr),
        selector_(tuning.uses_jpeg_kernels ? nullptr : std::make_unique<DecoderSelector>(*gpu_, options)),
        pinned_pool_(*gpu_, tuning.pinned_block_bytes),
        batch_pool_(gpu_, options.device),
        interpreters_(options.worker_count) {
    if (options.cache_bytes != 0 && options.key_count > 0)
      cache_ =
          std::make_unique<DeviceCache>(*gpu_, options.dataset_size, options.key_count, options.cache_bytes);
  }

  std::unique_ptr<BatchWriter> begin_batch(const BatchShape& shape) override;
  int get_finisher_thread_count() const override { return tuning_.stream_count; }
  int64_t get_cached_bytes() const override { return cache_ ? cache_->get_allocated_bytes() : 0; }

  std::optional<Size> get_cached_size(int64_t key) const override {
    const DeviceCache::Image* image = cache_ ? cache_->find(key) : nullptr;
    return image != nullptr ? std::optional(image->size) : std::nullopt;
  }

 private:
  class Writer;

  std::unique_ptr<StreamContext> acquire_context() {
    const std::lock_guard lock(mutex_);
    if (idle_contexts_.empty()) return std::make_unique<StreamContext>(*gpu_);
    std::unique_ptr<StreamContext> context = std::move(idle_contexts_.back());
    idle_contexts_.pop_back();
    return context;
  }

  void release_context(std::unique_ptr<StreamContext> context) {
    const std::lock_guard lock(mutex_);
    idle_contexts_.push_back(std::move(context));
  }

  ExecutorOptions options_;
  ExecutorTuning tuning_;
  std::shared_ptr<Gpu> gpu_;
  std::unique_ptr<DecodePolicy> policy_;
  std::unique_ptr<DecoderSelector> selector_;
  PinnedBlockPool pinned_pool_;
  BatchPool batch_pool_;
  std::unique_ptr<DeviceCache> cache_;
  std::vector<cpu::PlanInterpreter> interpreters_;
  std::vector<Buffer> host_view_buffers_ = std::vector<Buffer>(options_.worker_count);
  std::vector<cpu::MaskTransformer> mask_transformers_ =
      std::vector<cpu::MaskTransformer>(options_.worker_count);
  ArrayPool host_mask_pool_;
  std::mutex mutex_;
  std::vector<std::unique_ptr<StreamContext>> idle_contexts_;
};

class CudaExecutor::Writer : public BatchWriter {
 public:
  Writer(CudaExecutor& executor, BatchShape shape)
      : executor_(executor),
        shape_(std::move(shape)),
        slots_(shape_.sample_count),
        input_staging_(executor.pinned_pool_) {
    for (cpu::PlanInterpreter& interpreter : executor.interpreters_)
      stagers_.emplace_back(InputStager::Dependencies{executor.cache_.get(), executor.policy_.get(),
                                                      executor.selector_.get(), input_staging_, interpreter});
    const ExecutorOptions& options = executor.options_;
    if (shape_.has_masks && (options.ignore_index != ignore_label || options.one_hot_class_count > 0)) {
      host_masks_ =
          cpu::allocate_mask_batch(executor.host_mask_pool_, shape_, options, options.prefetch_depth + 2);
      shape_.has_masks = false;
    }
  }

  void write_sample(int worker_index, int64_t slot, std::span<const Plan> plans,
                    PlanInputs& inputs) override {
    Slot sample{.plans = {plans.begin(), plans.end()}};
    InputStager& stager = stagers_[worker_index];
    if (std::ranges::all_of(plans, can_run_on_device)) {
      stager.stage_views(plans, inputs, sample.bindings);
    } else {
      for (const Plan& plan : plans)
        sample.host_view_offsets.push_back(render_on_host(worker_index, plan, inputs));
    }
    if (host_masks_)
      executor_.mask_transformers_[worker_index].write_mask(plans.front(), inputs.get_mask(),
                                                            executor_.options_, host_masks_, slot);
    if (shape_.has_masks && inputs.get_mask().channel_count > 1)
      fail_input(
          "a mask has labels above 255; on a GPU, set the source's ignore_index to a value other than 255");
    if (shape_.has_masks && plans.front().has_displacement()) {
      const ImageView mask =
          executor_.mask_transformers_[worker_index].transform_mask(plans.front(), inputs.get_mask());
      sample.bindings.push_back(stager.stage_mask(sample.plans.emplace_back(0, plans.front().size, 1), mask));
    } else if (shape_.has_masks) {
      sample.bindings.push_back(
          stager.stage_mask(sample.plans.emplace_back(make_mask_plan(plans.front())), inputs.get_mask()));
    }
    slots_[slot] = std::move(sample);
  }

  BatchImages finish_batch() override {
    std::vector<Array> arrays = acquire_arrays();
    // If this throws, `context` is destroyed first, and waits for the operations that use this writer's
    // memory.
    std::unique_ptr<StreamContext> context = executor_.acquire_context();
    context->decode_with_nvjpeg(list_nvjpeg_transfers(), input_staging_);
    const uint8_t* uploaded_inputs = context->upload_inputs(input_staging_);
    upload_host_views(context->get_stream(), arrays);
    BatchImages images{.masks = std::move(host_masks_)};
    for (int64_t slot = 0; slot < shape_.sample_count;) {
      const SubBatch sub_batch = collect_sub_batch(slot);
      images.needs_retry |= !run_sub_batch(*context, sub_batch, uploaded_inputs, arrays);
      slot = sub_batch.end_slot;
    }
    executor_.release_context(std::move(context));

    if (shape_.has_masks) images.masks = std::move(arrays.back());
    arrays.resize(shape_.views.size());
    images.views = std::move(arrays);
    return images;
  }

 private:
  struct Slot {
    std::vector<Plan> plans;  // One per output array.
    std::vector<InputBinding> bindings;
    /// If the CPU has computed the sample's views, their offsets in `host_view_staging_`.
    std::vector<size_t> host_view_offsets;
  };

  /// Consecutive slots whose JPEGs fit in the workspace together.
  struct SubBatch {
    int64_t begin_slot = 0;
    int64_t end_slot = 0;
    std::vector<ImageTransfer*> transfers;
    JpegBatchBuilder jpeg_builder;  // The transfers of kind `jpeg_kernels`, in order.
  };

  /// Computes a view with the CPU's kernels, and returns its offset in `host_view_staging_`.
  size_t render_on_host(int worker_index, const Plan& plan, PlanInputs& inputs) {
    const ExecutorOptions& options = executor_.options_;
    const size_t size_bytes = plan.size.get_area() * plan.channel_count * get_element_size(options.dtype);
    uint8_t* data = executor_.host_view_buffers_[worker_index].reserve(size_bytes);
    executor_.interpreters_[worker_index].run_plan(plan, inputs, {data, options.dtype, options.layout});
    return host_view_staging_.append(data, size_bytes);
  }

  void upload_host_views(Stream& stream, const std::vector<Array>& arrays) const {
    for (int64_t slot = 0; slot < shape_.sample_count; ++slot) {
      const std::vector<size_t>& offsets = slots_[slot].host_view_offsets;
      for (size_t i = 0; i < offsets.size(); ++i) {
        const size_t size_bytes = arrays[i].size_bytes() / shape_.sample_count;
        host_view_staging_.upload_range(stream, offsets[i], size_bytes,
                                        arrays[i].get_data<uint8_t>() + size_bytes * slot);
      }
    }
  }

  std::vector<ImageTransfer*> list_nvjpeg_transfers() {
    std::vector<ImageTransfer*> transfers;
    for (InputStager& stager : stagers_) {
      for (ImageTransfer& transfer : stager.transfers()) {
        if (transfer.kind == ImageTransfer::TransferKind::nvjpeg) transfers.push_back(&transfer);
      }
    }
    return transfers;
  }

  SubBatch collect_sub_batch(int64_t begin_slot) const {
    SubBatch sub_batch{begin_slot, begin_slot};
    std::unordered_set<const ImageTransfer*> collected_transfers;
    do {
      for (const InputBinding& binding : slots_[sub_batch.end_slot].bindings) {
        if (!collected_transfers.insert(binding.transfer).second) continue;
        ImageTransfer& transfer = *sub_batch.transfers.emplace_back(binding.transfer);
        if (transfer.kind == ImageTransfer::TransferKind::jpeg_kernels)
          transfer.bitmap = sub_batch.jpeg_builder.add_image(transfer.jpeg, transfer.orientation);
      }
    } while (++sub_batch.end_slot < shape_.sample_count &&
             sub_batch.jpeg_builder.get_workspace_bytes() < executor_.tuning_.jpeg_workspace_bytes);
    return sub_batch;
  }

  /// Returns false if the kernels failed to decode any JPEG.
  bool run_sub_batch(StreamContext& context, const SubBatch& sub_batch, const uint8_t* uploaded_inputs,
                     const std::vector<Array>& arrays) {
    jpeg_staging_.clear();
    plan_staging_.clear();
    const uint8_t* jpeg_workspace = context.decode_jpegs(sub_batch.jpeg_builder, jpeg_staging_);
    LaunchPlan launch_plan(executor_.tuning_.scratch_bytes);
    for (ImageTransfer* transfer : sub_batch.transfers) {
      if (transfer->kind == ImageTransfer::TransferKind::uploaded) transfer->bitmap.data = uploaded_inputs;
      if (transfer->kind == ImageTransfer::TransferKind::jpeg_kernels) transfer->bitmap.data = jpeg_workspace;
      transfer->should_cache = transfer->should_cache && add_copy_to_cache(launch_plan, *transfer);
    }
    for (int64_t slot = sub_batch.begin_slot; slot < sub_batch.end_slot; ++slot)
      add_sample(launch_plan, slot, arrays);
    launch_plan.flush();
    context.launch_kernels(launch_plan, plan_staging_);
    context.synchronize();

    bool has_succeeded = true;
    size_t jpeg_index = 0;
    for (const ImageTransfer* transfer : sub_batch.transfers) {
      if (transfer->kind == ImageTransfer::TransferKind::jpeg_kernels &&
          context.has_jpeg_failed(jpeg_index++)) {
        executor_.policy_->reject_key(transfer->key);
        has_succeeded = false;
      } else if (transfer->should_cache) {
        executor_.cache_->publish(transfer->key);
      }
    }
    return has_succeeded;
  }

  // Returns one array per view, followed by the masks.
  std::vector<Array> acquire_arrays() {
    const ExecutorOptions& options = executor_.options_;
    // Two batches exist in addition to the prefetched ones: the caller's current batch, and the one that it
    // is about to release.
    const size_t max_free_blocks = (options.prefetch_depth + executor_.get_finisher_thread_count() + 2) *
                                   (shape_.views.size() + (shape_.has_masks ? 1 : 0));
    std::vector<Array> arrays;
    arrays.reserve(shape_.views.size() + 1);
    for (const ViewShape& view : shape_.views)
      arrays.push_back(executor_.batch_pool_.acquire_array(
          options.dtype, compute_batch_extents(shape_.sample_count, view, options.layout), max_free_blocks));
    const Size size = shape_.views.front().size;
    if (shape_.has_masks)
      arrays.push_back(executor_.batch_pool_.acquire_array(
          DType::int64, {shape_.sample_count, size.height, size.width}, max_free_blocks));
    return arrays;
  }

  /// Returns false if the cache does not admit the image.
  bool add_copy_to_cache(LaunchPlan& launch_plan, const ImageTransfer& transfer) {
    uint8_t* memory = executor_.cache_->reserve(transfer.key, transfer.region.size(), transfer.channel_count);
    if (memory != nullptr)
      launch_plan.add_copy(transfer.bitmap, transfer.region.size(),
                           {.data = memory, .channel_count = transfer.channel_count});
    return memory != nullptr;
  }

  void add_sample(LaunchPlan& launch_plan, int64_t slot, const std::vector<Array>& arrays) const {
    const Slot& sample = slots_[slot];
    auto next_binding = sample.bindings.begin();
    const LaunchPlan::InputProvider get_next_input = [&next_binding] {
      const InputBinding& binding = *next_binding++;
      return ReadInput{binding.stage, binding.transfer->bitmap};
    };
    for (size_t i = sample.host_view_offsets.size(); i < arrays.size(); ++i) {
      const Array& array = arrays[i];
      launch_plan.add_plan(sample.plans[i], get_next_input,
                           {array.get_data<uint8_t>() + array.size_bytes() / shape_.sample_count * slot,
                            array.dtype, executor_.options_.layout, sample.plans[i].channel_count});
    }
  }

  CudaExecutor& executor_;
  BatchShape shape_;
  Array host_masks_;  // Used for mask formats that the kernels do not support.
  std::vector<Slot> slots_;
  StagingBuffer input_staging_;
  StagingBuffer host_view_staging_{executor_.pinned_pool_};
  StagingBuffer jpeg_staging_{executor_.pinned_pool_};
  StagingBuffer plan_staging_{executor_.pinned_pool_};
  std::deque<InputStager> stagers_;  // One per worker.
};

std::unique_ptr<BatchWriter> CudaExecutor::begin_batch(const BatchShape& shape) {
  return std::make_unique<Writer>(*this, shape);
}

}  // namespace

std::unique_ptr<Executor> make_executor(const ExecutorOptions& options, std::shared_ptr<Gpu> gpu,
                                        const ExecutorTuning& tuning) {
  return std::make_unique<CudaExecutor>(options, std::move(gpu), tuning);
}

}  // namespace headrace::cuda
