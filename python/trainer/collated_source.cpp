#include "collated_source.hpp"

#include <nanobind/stl/array.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "core/error.hpp"
#include "data/external/collated_dataset.hpp"

namespace headrace::python {
namespace {

// More processes rarely add throughput, and each one holds two batches.
constexpr int max_default_worker_count = 16;

Array convert_tensor(const nb::object& object) {
  if (object.is_none()) return {};
  const auto tensor = std::make_shared<at::Tensor>(unwrap_tensor(object));
  return {.data = tensor->data_ptr(),
          .dtype = tensor->is_floating_point() ? DType::float32 : DType::int64,
          .shape = tensor->sizes().vec(),
          .owner = tensor};
}

std::vector<Box> convert_boxes(nb::handle rows) {
  std::vector<Box> boxes;
  for (const auto& row : nb::cast<std::vector<std::array<float, 6>>>(rows))
    boxes.push_back({row[0], row[1], row[2], row[3], static_cast<int64_t>(row[4]), 1, row[5] != 0});
  return boxes;
}

Batch convert_task_batch(const nb::object& task_batch) {
  Batch batch;
  for (const nb::handle view : task_batch.attr("views"))
    batch.views.push_back(convert_tensor(nb::borrow(view)));
  batch.targets.labels = convert_tensor(task_batch.attr("labels"));
  batch.targets.masks = convert_tensor(task_batch.attr("masks"));
  batch.widths = convert_tensor(task_batch.attr("widths"));
  batch.has_variable_width = static_cast<bool>(batch.widths);
  if (const nb::object texts = task_batch.attr("texts"); !texts.is_none())
    batch.targets.texts = nb::cast<std::vector<std::string>>(texts);
  if (const nb::object boxes = task_batch.attr("boxes"); !boxes.is_none()) {
    for (const nb::handle rows : boxes) batch.targets.boxes.push_back(convert_boxes(rows));
  }
  // The original images are unknown, so targets and predictions are in the pixels of the first view.
  const std::vector<int64_t>& shape = batch.views.front().shape;
  batch.view_transforms.assign(shape[0], {{static_cast<int>(shape[2]), static_cast<int>(shape[1])}});
  return batch;
}

Batch convert_batch(const nb::object& batch) {
  if (nb::isinstance(batch, import_attribute("_task_batch", "TaskBatch"))) return convert_task_batch(batch);
  const auto upload_batch = [host_batch = share_object(batch)](const std::string& device,
                                                               const std::string& dtype) {
    return call_with_gil([&] {
      return share_object(import_attribute("_collated_dataset", "upload_batch")(*host_batch, device, dtype));
    });
  };
  return {.upload_python_batch = upload_batch};
}

class PythonBatchWorkers : public BatchWorkers {
 public:
  explicit PythonBatchWorkers(const nb::object& workers)
      : workers_(share_object(workers)), capacity_(nb::cast<size_t>(workers.attr("capacity"))) {}
  PythonBatchWorkers(const PythonBatchWorkers&) = delete;
  PythonBatchWorkers& operator=(const PythonBatchWorkers&) = delete;
  ~PythonBatchWorkers() override {
    const nb::gil_scoped_acquire gil;
    if (!nb::steal(PyObject_CallMethod(workers_->ptr(), "close", nullptr)).is_valid())
      PyErr_WriteUnraisable(workers_->ptr());
  }

  size_t get_capacity() const override { return capacity_; }
  void submit_request(const BatchRequest& request) override {
    call_with_gil([&] { workers_->attr("submit_request")(request.indices, request.seeds); });
  }
  Batch receive_batch() override {
    return call_with_gil([&] { return convert_batch(workers_->attr("receive_batch")()); });
  }

 private:
  SharedObject workers_;
  size_t capacity_;
};

class CollatedSource : public Source, public CollatedDataset {
 public:
  explicit CollatedSource(const nb::object& source)
      : source_(share_object(source)),
        name_(nb::cast<std::string>(source.attr("dataset").attr("name"))),
        sample_count_(nb::cast<int64_t>(source.attr("sample_count"))),
        fields_(parse_target_kind(nb::cast<std::string>(source.attr("target_kind")))),
        class_names_(nb::cast<std::vector<std::string>>(source.attr("class_names"))) {}

  int64_t size() const override { return sample_count_; }
  TargetFields get_target_fields() const override { return fields_; }
  const std::vector<std::string>& get_class_names() const override { return class_names_; }
  int get_channel_count() const override { return get_attribute<int>("channel_count"); }
  uint64_t compute_fingerprint() const override { return get_attribute<uint64_t>("fingerprint"); }
  std::vector<std::string> get_warnings() const override {
    return get_attribute<std::vector<std::string>>("warnings");
  }
  std::string get_sample_name(int64_t index) const override { return fmt::format("{}[{}]", name_, index); }
  int64_t get_label(int64_t index) const override {
    return fields_.has_label ? get_scanned_target<int64_t>(index) : 0;
  }
  std::string get_text(int64_t index) const override {
    return fields_.has_text ? get_scanned_target<std::string>(index) : "";
  }
  Sample read_sample(int64_t /*index*/, Buffer& /*buffer*/) const override {
    fail_input("{} has its own transforms, so its raw images cannot be read", name_);
  }
  const CollatedDataset* get_collated_dataset() const override { return this; }

  std::unique_ptr<BatchWorkers> start_workers(const LoaderOptions& options) const override {
    return call_with_gil([&] {
      return std::make_unique<PythonBatchWorkers>(source_->attr("dataset").attr("start_workers")(
          std::clamp(options.thread_count, 1, max_default_worker_count)));
    });
  }
  Batch load_batch(const BatchRequest& request) const override {
    return call_with_gil([&] {
      return convert_batch(source_->attr("dataset").attr("load_batch")(request.indices, request.seeds));
    });
  }
  bool depends_on_batch() const override { return get_attribute<bool>("depends_on_batch"); }

 private:
  template <class T>
  T get_attribute(const char* name) const {
    return call_with_gil([&] { return nb::cast<T>(source_->attr(name)); });
  }
  template <class T>
  T get_scanned_target(int64_t index) const {
    return call_with_gil([&] { return nb::cast<T>(source_->attr("scanned_targets")[index]); });
  }

  SharedObject source_;
  std::string name_;
  int64_t sample_count_;
  TargetFields fields_;
  std::vector<std::string> class_names_;
};

}  // namespace

SourcePtr make_collated_source(const nb::object& source) { return std::make_shared<CollatedSource>(source); }

}  // namespace headrace::python
