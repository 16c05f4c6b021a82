#include "python_data.hpp"

#include <ATen/Parallel.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>
#include <unistd.h>

#include "collated_source.hpp"
#include "data/external/user_function.hpp"
#include "data/sources/forwarding_source.hpp"
#include "distributed/launch/launcher.hpp"

namespace headrace::python {
namespace {

/// A source of `headrace._native`. It keeps the Python object alive, whose threads may serve its samples.
class NativeDatasetSource : public ForwardingSource {
 public:
  NativeDatasetSource(SourcePtr source, const nb::object& dataset)
      : ForwardingSource(std::move(source)),
        dataset_(share_object(dataset)),
        warnings_(nb::cast<std::vector<std::string>>(dataset.attr("warnings"))) {}

  std::vector<std::string> get_warnings() const override { return warnings_; }

 private:
  SharedObject dataset_;
  std::vector<std::string> warnings_;
};

template <class T>
std::shared_ptr<const T> read_capsule(const nb::object& capsule) {
  return *static_cast<std::shared_ptr<const T>*>(nb::cast<nb::capsule>(capsule).data());
}

nb::object load_data_code(const CodeReference& code) {
  // The ranks are forked after this code has run, and OpenMP's thread pool does not survive a fork. Each rank
  // sets its thread count later.
  at::set_num_threads(1);
  // A factory must create the same object on all nodes and in every resumed run, also if it splits at random.
  import_attribute("_item_generators", "ItemGenerators")().attr("set_seed")(0);
  return load_code(code, code.read_contents());
}

SourcePtr open_dataset(const CodeReference& code, const std::string& request_json) {
  return call_with_gil([&]() -> SourcePtr {
    const nb::object dataset =
        import_attribute("_trainer_data", "open_dataset")(load_data_code(code), request_json);
    if (!nb::hasattr(dataset, "export_capsule")) return make_collated_source(dataset);
    return std::make_shared<NativeDatasetSource>(read_capsule<Source>(dataset.attr("export_capsule")()),
                                                 dataset);
  });
}

std::shared_ptr<const UserFunction> load_transform(const CodeReference& code) {
  return call_with_gil([&] {
    const nb::object handler =
        import_attribute("_trainer_transform", "load_transform")(load_data_code(code), code.name);
    const auto function = std::make_shared<UserFunction>(
        *read_capsule<UserFunction>(handler.attr("request_queue").attr("export_function_capsule")()));
    std::tie(function->is_random, function->changes_size) =
        nb::cast<std::pair<bool, bool>>(handler.attr("probe_randomness")());
    return function;
  });
}

pid_t fork_interpreter() {
  const nb::gil_scoped_acquire gil;
  PyOS_BeforeFork();
  const pid_t child_pid = fork();
  const int fork_error = errno;
  child_pid == 0 ? PyOS_AfterFork_Child() : PyOS_AfterFork_Parent();
  errno = fork_error;
  return child_pid;
}

}  // namespace

void install_data_functions(PythonBridge& bridge) {
  bridge.open_dataset = open_dataset;
  bridge.load_transform = load_transform;
  set_fork_function(fork_interpreter);
}

}  // namespace headrace::python
