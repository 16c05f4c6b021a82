// This file runs a user's `headrace.Task` as the trainer's Task.

#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "core/error.hpp"
#include "nn/custom/custom_module.hpp"
#include "nn/custom/forward_scope.hpp"
#include "python_objective.hpp"
#include "tasks/evaluation.hpp"
#include "train/engine/generator_seeding.hpp"

namespace headrace::python {
namespace {

using nb::literals::operator""_a;
using Mode = ForwardContext::Mode;

/// Returns a copy, since the loader recycles a batch's memory, and a user's code may keep a reference.
nb::object wrap_copy(const at::Tensor& tensor) { return wrap_tensor(tensor.clone()); }

nb::list make_box_targets(const Inputs& inputs) {
  const at::Device device = inputs.views.at(0).device();
  nb::list targets;
  for (const int64_t batch_index : inputs.batch_indices) {
    std::vector<float> corners;
    std::vector<int64_t> labels;
    for (const Box& box : inputs.batch->targets.boxes[batch_index]) {
      corners.insert(corners.end(), {box.left, box.top, box.right, box.bottom});
      labels.push_back(box.label);
    }
    nb::dict target;
    target["boxes"] = wrap_tensor(at::tensor(corners).view({-1, 4}).to(device));
    target["labels"] = wrap_tensor(at::tensor(labels).to(device));
    targets.append(target);
  }
  return targets;
}

nb::object make_targets(const Inputs& inputs) {
  const BatchTargets& targets = inputs.batch->targets;
  if (inputs.widths.defined()) {
    nb::list texts;
    for (const int64_t batch_index : inputs.batch_indices) {
      if (!targets.texts.empty()) texts.append(targets.texts[batch_index]);
    }
    nb::dict text_targets;
    text_targets["text"] = targets.texts.empty() ? nb::none() : nb::object(texts);
    text_targets["widths"] = wrap_copy(inputs.widths.cpu());
    return text_targets;
  }
  if (!targets.boxes.empty()) return make_box_targets(inputs);
  for (const at::Tensor& tensor : {inputs.vectors, inputs.masks, inputs.labels}) {
    if (tensor.defined()) return wrap_copy(tensor);
  }
  return nb::none();
}

/// Returns the batch as `headrace.Loader` or the user's collate function yields it. Needs the GIL.
nb::object make_batch(const Inputs& inputs, bool copies_images) {
  if (inputs.python_batch) return *std::static_pointer_cast<nb::object>(inputs.python_batch);
  nb::list views;
  for (const at::Tensor& view : inputs.views)
    views.append(copies_images ? wrap_copy(view) : wrap_tensor(view));
  return nb::make_tuple(inputs.views.size() == 1 ? nb::object(views[0]) : nb::tuple(views),
                        make_targets(inputs));
}

/// Returns the batch of the training samples `indices[rows]`. Needs the GIL.
nb::object make_example_batch(const TaskContext& context, const std::vector<int64_t>& indices,
                              const std::vector<int64_t>& rows) {
  SharedObject batch;
  {
    const nb::gil_scoped_release gil_release;
    // Selecting rows keeps the padding of text lines and the partners of mixed samples constant.
    context.visit_example_batch(indices, [&](Inputs inputs) {
      if (inputs.python_batch) return;
      for (at::Tensor* tensor : inputs.get_defined_tensors()) *tensor = tensor->index({at::tensor(rows)});
      const std::vector<int64_t> batch_indices = std::exchange(inputs.batch_indices, {});
      for (const int64_t row : rows) inputs.batch_indices.push_back(batch_indices[row]);
      batch = call_with_gil([&] { return share_object(make_batch(inputs, false)); });
    });
    if (!batch) {
      std::vector<int64_t> selected_indices(rows.size());
      std::ranges::transform(rows, selected_indices.begin(), [&](int64_t row) { return indices[row]; });
      context.visit_example_batch(selected_indices, [&](const Inputs& inputs) {
        batch = std::static_pointer_cast<nb::object>(inputs.python_batch);
      });
    }
  }
  return *batch;
}

/// Holds the task's tensors, where weight files are loaded into and exported from.
class TaskTensors : public torch::nn::Module, public ModuleInstance {
 public:
  explicit TaskTensors(ModuleTensors tensors) : tensors_(std::move(tensors)) { tensors_.register_in(*this); }
  const ModuleTensors& get_module_tensors() const override { return tensors_; }

 private:
  ModuleTensors tensors_;
};

class PythonTask : public Task, public PythonObjective {
 public:
  explicit PythonTask(const ObjectiveContext& context)
      : PythonObjective(context, context.config.custom_task, "TaskRunner") {
    register_module(TransferableModules().custom_model, std::make_shared<TaskTensors>(tensors_));
    if (context.task_context.visit_example_batch) probe_task(context.task_context);
  }

  Loss loss(const Inputs& inputs) override {
    const BatchSlice& slice = inputs.batch->slice;
    const BatchPosition position{run_info_.seed, slice.start.epoch, slice.start.position, slice.offset,
                                 slice.size};
    rng_.begin_step(position);
    rng_.begin_pass(slice.size);
    seed_global_generators(compute_step_seed(position), device_context_.device());
    return call_with_gil([&] {
      const nb::object batch = make_batch(inputs, false);
      return make_loss(call_in_scope(Mode::training, get_method("compute_loss"), batch), inputs);
    });
  }

  Metrics evaluate(Evaluation& evaluation) override {
    call_with_gil([&] { get_method("begin_evaluation")(); });
    evaluation.for_each_batch([&](const Inputs& inputs) {
      call_with_gil([&] {
        // The evaluation data has one view, so a loss on several views cannot be computed.
        const bool computes_loss = inputs.python_batch || run_info_.dataset_info.view_count == 1;
        call_in_scope(Mode::evaluation, get_method("add_evaluation_batch"), make_batch(inputs, true),
                      inputs.batch_indices.size(), computes_loss);
      });
    });
    const NoAutocastGuard no_autocast;
    return call_with_gil([&] { return nb::cast<Metrics>(get_method("finish_evaluation")(Metrics())); });
  }

  Prediction predict(const Inputs& inputs) override {
    if (inputs.views.empty()) return Task::predict(inputs);
    const at::Tensor outputs = call_with_gil([&] {
      return unwrap_tensor(
          call_in_scope(Mode::evaluation, get_method("predict_images"), wrap_tensor(inputs.views[0])));
    });
    const DatasetInfo& data = run_info_.dataset_info;
    const bool has_logits = data.fields.has_label && outputs.size(1) == data.class_count;
    return {outputs, has_logits ? outputs : at::Tensor()};
  }

  std::vector<std::pair<std::string, at::Tensor>> outputs(const Inputs& inputs) override {
    const at::Tensor& images = inputs.views.at(0);
    tensors_.move_constants(images.device(), images.scalar_type());
    return call_with_gil([&] {
      const nb::object tensors =
          call_in_scope(Mode::evaluation, get_method("compute_exported_outputs"), wrap_tensor(images));
      std::vector<std::pair<std::string, at::Tensor>> named_outputs;
      for (const nb::handle tensor : tensors) {
        named_outputs.emplace_back(
            nb::len(tensors) == 1 ? "output" : "output_" + std::to_string(named_outputs.size()),
            unwrap_tensor(tensor));
      }
      return named_outputs;
    });
  }

  void on_batch_start(const TrainingProgress& progress) override {
    if (progress.epoch == std::exchange(epoch_, progress.epoch)) return;
    call_with_gil([&] { get_method("start_epoch")(progress.epoch); });
  }

  void on_optimizer_step(const TrainingProgress& /*progress*/) override {
    call_with_gil([&] { get_method("finish_optimizer_step")(); });
  }

 private:
  /// Calls `function` with the operator overrides. Needs the GIL.
  template <class... Arguments>
  nb::object call_in_scope(Mode mode, nb::handle function, const Arguments&... arguments) {
    ForwardContext forward_context{"the task", mode, device_context_.get_layer_context(), rng_};
    const ForwardScope scope(forward_context);
    return function(arguments...);
  }

  void probe_task(const TaskContext& context) {
    const auto run_pass = [&](int64_t row_count, nb::handle function) {
      rng_.begin_probe(row_count);
      return call_in_scope(Mode::probe, function);
    };
    const auto make_example = [&](const std::vector<int64_t>& indices, const std::vector<int64_t>& rows) {
      return make_example_batch(context, indices, rows);
    };
    const auto set_sync_batch_norm = [](bool is_synchronized) {
      if (ForwardContext* forward_context = ForwardScope::get_context())
        forward_context->layer_context.sync_batch_norm = is_synchronized;
    };
    call_with_gil([&] {
      get_method("probe_task")(import_attribute("_objective", "ProbeContext")(
          "sample_count"_a = run_info_.batches_per_epoch * run_info_.global_batch_size,
          "sync_batch_norm"_a = context.layer_context.sync_batch_norm,
          "run_pass"_a = nb::cpp_function(run_pass), "make_example_batch"_a = nb::cpp_function(make_example),
          "set_sync_batch_norm"_a = nb::cpp_function(set_sync_batch_norm)));
    });
  }

  KeyedRng rng_;
  int64_t epoch_ = -1;  ///< The epoch of the latest batch.
};

}  // namespace

std::shared_ptr<CustomObjective> load_python_task(const ObjectiveContext& context) {
  return std::make_shared<PythonTask>(context);
}

}  // namespace headrace::python
