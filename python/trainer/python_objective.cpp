#include "python_objective.hpp"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "core/error.hpp"
#include "core/random.hpp"
#include "nn/custom/keyed_rng.hpp"
#include "python_module.hpp"
#include "tasks/common/custom_criterion.hpp"
#include "train/engine/generator_seeding.hpp"

namespace headrace::python {
namespace {

using nb::literals::operator""_a;

/// Collective. Returns a Python function that creates a new instance of `code`, or None without `code`.
nb::object make_code_loader(const std::optional<CodeReference>& code, const ProcessGroup& group) {
  if (!code) return nb::none();
  return nb::cpp_function(
      [code = *code, contents = code->broadcast_contents(group)] { return load_code(code, contents); });
}

/// Returns the live tensors of `runner`'s module, after moving them to the model's device and dtype.
ModuleTensors prepare_tensors(SharedObject runner, const DeviceContext& device_context) {
  ModuleTensors tensors(PythonModuleRuntime(std::move(runner)).list_tensors());
  tensors.move_tensors(device_context.device(), device_context.get_weight_dtype());
  return tensors;
}

/// Collective. Returns a `headrace._objective.context.TrainerContext`.
nb::object make_trainer_context(const ObjectiveContext& context, const std::optional<CodeReference>& code) {
  DeviceContext& device_context = context.device_context;
  const ProcessGroup& group = device_context.group();
  const auto all_reduce = [&device_context](nb::handle object) {
    at::Tensor tensor = unwrap_tensor(object);
    {
      const nb::gil_scoped_release gil_release;
      tensor =
          device_context.collectives().all_reduce(tensor.to(device_context.device())).to(tensor.device());
    }
    return wrap_tensor(tensor);
  };
  const auto all_gather_bytes = [&group](const nb::bytes& bytes) {
    std::vector<std::string> contents{{bytes.c_str(), bytes.size()}};
    {
      const nb::gil_scoped_release gil_release;
      contents = group.all_gather(contents.front());
    }
    nb::list result;
    for (const std::string& item : contents) result.append(nb::bytes(item.data(), item.size()));
    return result;
  };
  const auto seed_generators = [seed = context.run_info.seed,
                                device = device_context.device()](uint64_t key) {
    seed_global_generators(mix_bits(mix_bits(seed) + key), device);
  };
  const auto prepare_runner = [&device_context](nb::object runner) {
    prepare_tensors(share_object(std::move(runner)), device_context);
  };
  // The order of evaluation of arguments is unspecified, and these calls are collective.
  const nb::object load_module = make_code_loader(code, group);
  const nb::object load_metrics = make_code_loader(context.config.custom_metrics, group);
  return import_attribute("_objective", "TrainerContext")(
      "rank"_a = group.rank(), "world_size"_a = group.size(), "device"_a = device_context.device().str(),
      "prepare_runner"_a = nb::cpp_function(prepare_runner),
      "class_names"_a = context.run_info.dataset_info.class_names, "load_module"_a = load_module,
      "load_metrics"_a = load_metrics, "all_reduce"_a = nb::cpp_function(all_reduce),
      "all_gather_bytes"_a = nb::cpp_function(all_gather_bytes),
      "seed_generators"_a = nb::cpp_function(seed_generators));
}

class PythonCriterion : public CustomCriterion, public PythonObjective {
 public:
  explicit PythonCriterion(const ObjectiveContext& context)
      : PythonObjective(context, context.config.custom_loss, "CriterionRunner"),
        has_loss_(context.config.custom_loss.has_value()) {
    tensors_.register_in(*this);
  }

  bool has_loss() const override { return has_loss_; }

  Loss compute_loss(const Inputs& inputs, const at::Tensor& outputs, const at::Tensor& targets) override {
    // All ranks compute the same function, so they also need the same random numbers.
    const Cursor& start = inputs.batch->slice.start;
    seed_global_generators(mix_bits(compute_step_seed({run_info_.seed, start.epoch, start.position})),
                           device_context_.device());
    const NoAutocastGuard no_autocast;
    return call_with_gil([&] {
      return make_loss(get_method("compute_loss")(wrap_tensor(outputs), wrap_tensor(targets)), inputs);
    });
  }

  void begin_evaluation() override {
    call_with_gil([&] { get_method("begin_evaluation")(); });
  }

  void add_evaluation_batch(const at::Tensor& outputs, const at::Tensor& targets) override {
    const NoAutocastGuard no_autocast;
    call_with_gil([&] { get_method("add_evaluation_batch")(wrap_tensor(outputs), wrap_tensor(targets)); });
  }

  Metrics finish_evaluation(const Metrics& metrics) override {
    const NoAutocastGuard no_autocast;
    return call_with_gil([&] { return nb::cast<Metrics>(get_method("finish_evaluation")(metrics)); });
  }

 private:
  bool has_loss_;
};

}  // namespace

PythonObjective::PythonObjective(const ObjectiveContext& context, const std::optional<CodeReference>& code,
                                 const char* class_name)
    : run_info_(context.run_info),
      device_context_(context.device_context),
      runner_(call_with_gil([&] {
        return share_object(import_attribute("_objective", class_name)(make_trainer_context(context, code)));
      })),
      tensors_(prepare_tensors(runner_, device_context_)) {
  const int process_count = device_context_.group().size();
  const bool is_training = context.task_context.visit_example_batch != nullptr;
  if (code && is_training && run_info_.global_batch_size < process_count) {
    fail_input(
        "global_batch_size is {}, but a custom loss needs a sample on each of the {} processes; use a larger "
        "batch or fewer processes",
        run_info_.global_batch_size, process_count);
  }
}

Loss PythonObjective::make_loss(nb::handle terms, const Inputs& inputs) {
  const double batch_fraction =
      static_cast<double>(inputs.batch->slice.size) / static_cast<double>(inputs.global_size);
  Loss loss;
  for (const auto& [name, value] : nb::borrow<nb::dict>(terms))
    loss.terms.emplace_back(nb::cast<std::string>(name),
                            unwrap_tensor(value).to(at::kDouble) * batch_fraction);
  loss.objective = loss.terms.front().second;
  return loss;
}

void PythonObjective::start_training() {
  call_with_gil([&] { get_method("start_training")(); });
}

void PythonObjective::finish_step() {
  call_with_gil([&] { get_method("restore_buffers")(); });
}

std::string PythonObjective::save_state() {
  return call_with_gil([&] {
    const auto state = nb::cast<nb::bytes>(get_method("save_state")());
    return std::string(state.c_str(), state.size());
  });
}

void PythonObjective::load_state(const std::string& state) {
  call_with_gil([&] { get_method("load_state")(nb::bytes(state.data(), state.size())); });
}

std::optional<MetricDirection> PythonObjective::find_metric_direction(const std::string& logged_name) {
  const auto is_maximized = call_with_gil(
      [&] { return nb::cast<std::optional<bool>>(get_method("is_metric_maximized")(logged_name)); });
  if (!is_maximized) return {};
  return *is_maximized ? MetricDirection::maximize : MetricDirection::minimize;
}

std::shared_ptr<CustomObjective> load_python_objective(const ObjectiveContext& context) {
  return context.config.custom_task ? load_python_task(context) : std::make_shared<PythonCriterion>(context);
}

}  // namespace headrace::python
