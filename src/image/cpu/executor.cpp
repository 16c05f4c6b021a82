#include "image/cpu/executor.hpp"

#include <utility>

#include "image/array_pool.hpp"
#include "image/cpu/masks.hpp"

namespace headrace::cpu {
namespace {

class CpuExecutor : public Executor {
 public:
  explicit CpuExecutor(const ExecutorOptions& options)
      : options_(options), interpreters_(options.worker_count), mask_transformers_(options.worker_count) {}

  std::unique_ptr<BatchWriter> begin_batch(const BatchShape& shape) override {
    // In addition to the prefetched batches, the caller has the current batch and the one that it is about to
    // release.
    const size_t max_free_blocks =
        (options_.prefetch_depth + 2) * (shape.views.size() + (shape.has_masks ? 1 : 0));
    BatchImages images;
    for (const ViewShape& view : shape.views) {
      images.views.push_back(pool_.acquire_array(
          options_.dtype, compute_batch_extents(shape.sample_count, view, options_.layout), max_free_blocks));
    }
    if (shape.has_masks) images.masks = allocate_mask_batch(pool_, shape, options_, max_free_blocks);
    return std::make_unique<Writer>(*this, std::move(images));
  }

 private:
  class Writer : public BatchWriter {
   public:
    Writer(CpuExecutor& executor, BatchImages images) : executor_(executor), images_(std::move(images)) {}

    void write_sample(int worker_index, int64_t slot, std::span<const Plan> plans,
                      PlanInputs& inputs) override {
      for (size_t i = 0; i < plans.size(); ++i) {
        const Array& view = images_.views[i];
        const size_t view_bytes = view.size_bytes();
        const OutputSlot output_slot{view.get_data<uint8_t>() + view_bytes / view.shape[0] * slot, view.dtype,
                                     executor_.options_.layout, view_bytes >= min_streaming_bytes};
        executor_.interpreters_[worker_index].run_plan(plans[i], inputs, output_slot);
      }
      if (images_.masks)
        executor_.mask_transformers_[worker_index].write_mask(plans[0], inputs.get_mask(), executor_.options_,
                                                              images_.masks, slot);
    }

    BatchImages finish_batch() override { return std::move(images_); }

   private:
    CpuExecutor& executor_;
    BatchImages images_;
  };

  ExecutorOptions options_;
  std::vector<PlanInterpreter> interpreters_;
  std::vector<MaskTransformer> mask_transformers_;
  ArrayPool pool_;
};

}  // namespace

std::unique_ptr<Executor> make_executor(const ExecutorOptions& options) {
  return std::make_unique<CpuExecutor>(options);
}

}  // namespace headrace::cpu
