#include "tasks/evaluation.hpp"

#include "core/error.hpp"
#include "distributed/torch_pch.hpp"

namespace headrace {

std::vector<int64_t> SampleRows::find_worst(const at::Tensor& errors) const {
  constexpr int64_t max_sample_count = 12;
  const at::Tensor order =
      errors.argsort(/*stable=*/true, 0, /*descending=*/true).slice(0, 0, max_sample_count);
  const at::Tensor worst_indices = indices.take(order).masked_select(errors.take(order) > 0);
  return {worst_indices.data_ptr<int64_t>(), worst_indices.data_ptr<int64_t>() + worst_indices.numel()};
}

bool Evaluation::has_labels(int64_t class_count) const {
  const Source& source = validation_loader_.get_source();
  if (!source.get_target_fields().has_label) return false;
  if (source.get_collated_dataset() != nullptr) return true;  // It checks the labels of each batch.
  for (int64_t index = 0; index < source.size(); ++index) {
    if (source.get_label(index) >= class_count) {
      fail_input("{} has label {}, but the training set has {} classes; use labels from 0 to {}",
                 source.get_sample_name(index), source.get_label(index), class_count, class_count - 1);
    }
  }
  return true;
}

void Evaluation::iterate_loader(Loader& loader,
                                const std::function<void(const at::Tensor&, const Inputs&)>& callback) {
  for (Cursor cursor; cursor.epoch == 0;) {
    const Batch batch = loader.get_batch(cursor);
    cursor = batch.slice.next;
    const auto process_valid_samples = [&](Inputs inputs) {
      at::Tensor indices = uploader_.upload_array(batch.indices);
      if (!batch.substituted_slots.empty()) {
        const at::Tensor valid_mask = at::ones({batch.slice.size}, at::kBool)
                                          .index_fill_(0, at::tensor(batch.substituted_slots), false);
        for (at::Tensor* tensor : inputs.get_defined_tensors()) *tensor = tensor->index({valid_mask});
        indices = indices.index({valid_mask});
        std::erase_if(inputs.batch_indices, [&](int64_t batch_index) {
          return std::ranges::binary_search(batch.substituted_slots, batch_index);
        });
      }
      callback(indices, inputs);
    };
    if (batch.slice.size > std::ssize(batch.substituted_slots))
      uploader_.upload_batch(batch, process_valid_samples);
    on_batch_end_();
  }
}

void Evaluation::for_each_batch(const std::function<void(const Inputs&)>& callback) {
  iterate_loader(validation_loader_,
                 [&](const at::Tensor& /*indices*/, const Inputs& inputs) { callback(inputs); });
}

SampleRows Evaluation::gather_rows(Loader& loader, int64_t width, const BatchFunction& batch_function) {
  const int64_t sample_count = loader.get_source().size();
  const at::TensorOptions options = at::device(uploader_.device()).dtype(at::kFloat);
  const at::Tensor values = at::zeros({sample_count, width}, options);
  const at::Tensor visit_counts = at::zeros({sample_count}, options);
  // Each rank fills its rows and leaves zeros elsewhere, so that an all-reduce merges them.
  iterate_loader(loader, [&](const at::Tensor& indices, const Inputs& inputs) {
    values.index_copy_(0, indices, batch_function(inputs).to(options));
    visit_counts.index_fill_(0, indices, 1);
  });
  if (width > 0) collectives_.all_reduce_in_place(values);
  collectives_.all_reduce_in_place(visit_counts);
  const at::Tensor indices = visit_counts.nonzero().squeeze(1);
  return {indices, indices.numel() < sample_count ? values.index_select(0, indices) : values};
}

SampleRows Evaluation::collect_rows(int64_t width, const BatchFunction& batch_function) {
  const auto [indices, values] = gather_rows(validation_loader_, width, batch_function);
  return {indices.cpu(), values.cpu()};
}

std::vector<double> Evaluation::compute_means_and_rows(
    int64_t value_count, int64_t row_width, SampleRows& rows,
    const std::function<std::pair<at::Tensor, at::Tensor>(const Inputs&)>& batch_function) {
  // Sums of multiples of this step are exact up to 2^33, so the result depends on neither the summation order
  // nor the world size.
  constexpr double quantization_step = 0x1p-20;
  const at::Tensor sums = at::zeros({value_count}, at::device(uploader_.device()).dtype(at::kDouble));
  rows = collect_rows(row_width, [&](const Inputs& inputs) {
    const auto [batch_sums, batch_rows] = batch_function(inputs);
    sums.add_(at::round(batch_sums.to(at::kDouble) / quantization_step), quantization_step);
    return batch_rows.defined() ? batch_rows : sums.new_zeros({std::ssize(inputs.batch_indices), row_width});
  });
  collectives_.all_reduce_in_place(sums);
  const at::Tensor means = sums.cpu() / rows.indices.numel();
  return {means.data_ptr<double>(), means.data_ptr<double>() + value_count};
}

std::vector<double> Evaluation::mean(int64_t value_count, const BatchFunction& batch_function) {
  SampleRows rows;
  return compute_means_and_rows(value_count, 0, rows, [&](const Inputs& inputs) {
    return std::pair(batch_function(inputs), at::Tensor());
  });
}

Evaluation::FeatureBank Evaluation::collect_feature_bank(int64_t feature_count,
                                                         const BatchFunction& batch_function) {
  // float32 represents every label exactly.
  const at::Tensor rows =
      gather_rows(*bank_loader_, feature_count + 1, [&](const Inputs& inputs) {
        return at::cat({batch_function(inputs), inputs.labels.to(at::kFloat).unsqueeze(1)}, 1);
      }).values;
  return {rows.narrow(1, 0, feature_count), rows.select(1, feature_count).to(at::kLong)};
}

}  // namespace headrace
