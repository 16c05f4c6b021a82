#include "nn/custom/torchscript_runtime.hpp"

#include <fmt/ranges.h>
#include <torch/csrc/jit/passes/canonicalize.h>
#include <torch/csrc/jit/passes/inliner.h>
#include <torch/csrc/jit/runtime/graph_iterator.h>
#include <torch/csrc/jit/runtime/interpreter.h>
#include <torch/csrc/jit/serialization/import.h>

#include <set>
#include <sstream>

#include "distributed/torch_pch.hpp"
#include "nn/custom/module_runtime.hpp"
#include "nn/custom/unsupported_error.hpp"

namespace headrace {
namespace {

namespace jit = torch::jit;
namespace aten = c10::aten;
namespace prim = c10::prim;
using Kind = ModuleTensor::Kind;

/// Reports each LibTorch warning once, as Python does. The default C++ handler would repeat it at every step.
struct WarnOnceHandler : c10::WarningHandler {
  void process(const c10::Warning& warning) override {
    if (reported_messages.insert(warning.msg()).second) c10::WarningHandler::process(warning);
  }

  std::set<std::string> reported_messages;
};

std::vector<std::string> split_nonblank_lines(const std::string& text) {
  std::vector<std::string> lines;
  std::istringstream stream(text);
  for (std::string line; std::getline(stream >> std::ws, line);) lines.push_back(line);
  return lines;
}

jit::Module load_archive(const std::string& archive_bytes, const std::string& name) {
  if (!archive_bytes.starts_with("PK\x03\x04") || archive_bytes.find("/constants.pkl") == std::string::npos) {
    fail_input(
        "{} is not a complete module; write one with headrace.save_module(module, FILE), or pass a "
        "weights-only file as backbone.weights",
        name);
  }
  try {
    std::istringstream stream(archive_bytes);
    return jit::load(stream, at::kCPU);
  } catch (const std::exception& error) {
    throw_unsupported_module(
        name, fmt::format("LibTorch cannot load it ({})", split_nonblank_lines(error.what()).at(0)));
  }
}

std::vector<jit::Node*> list_nodes(std::shared_ptr<jit::Graph> graph) {
  std::vector<jit::Node*> nodes;
  jit::DepthFirstGraphNodeIterator iterator(graph);
  while (jit::Node* node = iterator.next()) nodes.push_back(node);
  return nodes;
}

// Batch norm's check for more than one value per channel does not apply to a single rank's slice.
bool is_batch_size_check(const jit::Node& node) {
  if (node.kind() != prim::RaiseException || node.input(0)->node()->kind() != aten::format) return false;
  const auto message = jit::constant_as<std::string>(node.input(0)->node()->input(0));
  return message && message->starts_with("Expected more than 1 value per channel");
}

std::shared_ptr<jit::Graph> get_forward_graph(const jit::Module& module, const std::string& name) {
  const auto forward = module.find_method("forward");
  if (!forward) throw_unsupported_module(name, "it has no forward method");
  if (!module.type()->getForwardHooks().empty() || !module.type()->getForwardPreHooks().empty())
    throw_unsupported_module(name, "it has TorchScript forward hooks; save it with headrace.save_module");
  auto graph = forward->graph()->copy();
  jit::Inline(*graph);
  bool reads_training_flag = false;
  for (jit::Node* node : list_nodes(graph)) {
    reads_training_flag |= node->kind() == prim::GetAttr && node->s(c10::attr::name) == "training";
    const bool is_disabled_dropout =
        node->kind() == aten::dropout && jit::constant_as<bool>(node->input(2)) == false;
    if (!reads_training_flag && (node->kind() == aten::batch_norm || is_disabled_dropout)) {
      throw_unsupported_module(name,
                               "its batch norm or dropout does not depend on self.training, as after "
                               "torch.jit.trace; save the module itself with headrace.save_module");
    }
    // Warning nodes have an ID that differs each time the module is loaded.
    if (node->kind() == aten::warn || is_batch_size_check(*node)) node->destroy();
  }
  return graph;
}

/// Throws Error, or std::bad_alloc, for the interpreter's `report`: a traceback followed by the cause.
[[noreturn]] void throw_interpreter_error(const std::string& report) {
  std::string cause;
  std::string source_location;
  for (const std::string& line :
       split_nonblank_lines(report.substr(0, report.find("\nException raised from")))) {
    const bool is_user_code =
        line.find("/torch/") == std::string::npos && line.find("__torch__") == std::string::npos;
    if (line.starts_with("File ") && is_user_code) source_location = fmt::format(" ({})", line);
    if (cause.empty() && line.starts_with("RuntimeError: ")) cause = line.substr(line.find(' ') + 1);
  }
  if (cause.empty()) cause = split_nonblank_lines(report).back();
  if (cause.find("out of memory") != std::string::npos || cause.find("allocate memory") != std::string::npos)
    throw std::bad_alloc();
  fail("{}{}", cause, source_location);
}

void collect_tensors(const c10::IValue& value, std::vector<at::Tensor>& tensors) {
  if (value.isTensor()) {
    tensors.push_back(value.toTensor());
  } else if (value.isGenericDict()) {
    for (const auto& entry : value.toGenericDict()) collect_tensors(entry.value(), tensors);
  } else if (value.isList() || value.isTuple()) {
    const at::ArrayRef<c10::IValue> items =
        value.isList() ? value.toListRef() : value.toTupleRef().elements().asArrayRef();
    for (const c10::IValue& item : items) collect_tensors(item, tensors);
  }
}

class TorchScriptRuntime : public ModuleRuntime {
 public:
  TorchScriptRuntime(const std::string& archive_bytes, const std::string& name, size_t available_input_count)
      : module_(load_archive(archive_bytes, name)), graph_(get_forward_graph(module_, name)) {
    bind_arguments(name, available_input_count);
    for (const auto& [prefix, submodule] : module_.named_modules()) {
      // A layer that was saved in evaluation mode inside a module in training mode is intentionally frozen.
      if (submodule.hasattr("training") && (submodule.is_training() || !module_.is_training()))
        trained_modules_.push_back(submodule);
    }
    for (const Kind kind : {Kind::parameter, Kind::buffer, Kind::constant}) add_attribute_tensors(kind);
    for (const jit::Node* node : list_nodes(graph_)) {
      if (node->kind() == prim::Constant && node->output()->type()->kind() == c10::TensorType::Kind)
        tensors_.push_back({Kind::constant, {}, node->t(c10::attr::value)});
      if (node->kind() == prim::SetAttr && node->input(0)->type()->is_module())
        throw_unsaved_attribute(name, node->s(c10::attr::name));
    }
    code_ = jit::Code(graph_, "forward");
  }

  std::vector<ModuleTensor> list_tensors() override { return tensors_; }

  std::vector<at::Tensor> forward(bool training, const std::vector<at::Tensor>& inputs) override {
    if (std::exchange(training_, training) != training) {
      for (jit::Module& submodule : trained_modules_) submodule.setattr("training", training);
    }
    jit::Stack stack{module_._ivalue()};
    stack.insert(stack.end(), inputs.begin(), inputs.begin() + input_count_);
    stack.insert(stack.end(), default_arguments_.begin(), default_arguments_.end());
    const c10::WarningUtils::WarningHandlerGuard warning_guard(&warning_handler_);
    try {
      jit::InterpreterState(code_).run(stack);
    } catch (const std::exception& error) {
      throw_interpreter_error(error.what());
    }
    std::vector<at::Tensor> outputs;
    collect_tensors(stack.at(0), outputs);
    return outputs;
  }

  std::string describe_structure() const {
    std::string text =
        jit::Canonicalize(graph_, /*keep_unique_names=*/false)->toString(/*print_source_locations=*/false);
    // Mangled class names contain a counter that depends on the order in which Python compiled the classes.
    for (size_t position = 0; (position = text.find("___torch_mangle_", position)) != std::string::npos;)
      text.erase(position, text.find('.', position) + 1 - position);
    for (const auto& [key, value] : module_.named_attributes()) {
      if (value.isScalar() && !key.ends_with("training")) text += c10::str(key, '=', value, '\n');
    }
    for (const auto& [kind, names, value] : tensors_) {
      text += fmt::format("{} {} {}\n", names, value.sizes().vec(), value.requires_grad());
      const at::Tensor values = value.contiguous();
      if (kind == Kind::constant) text.append(static_cast<const char*>(values.data_ptr()), values.nbytes());
    }
    return text;
  }

 private:
  void bind_arguments(const std::string& name, size_t available_input_count) {
    const std::vector<c10::Argument> arguments =
        module_.get_method("forward").function().getSchema().arguments();
    for (size_t index = 1; index < arguments.size(); ++index) {
      const c10::Argument& argument = arguments[index];
      if (index <= available_input_count && c10::TensorType::get()->isSubtypeOf(*argument.type()) &&
          (index == 1 || !argument.default_value() || argument.name() == "widths")) {
        ++input_count_;
      } else if (index > 1 && argument.default_value()) {
        default_arguments_.push_back(*argument.default_value());
      } else {
        throw_unsupported_module(
            name,
            fmt::format("its forward needs the argument {}, which this task does not pass", argument.name()));
      }
    }
  }

  // Returns the entry of `value`. A tied tensor is loaded as several tensors with one storage, which share
  // one entry.
  ModuleTensor& find_or_add_tensor(Kind kind, const at::Tensor& value) {
    const auto tensor = std::ranges::find_if(
        tensors_, [&](const ModuleTensor& other) { return other.value.is_set_to(value); });
    return tensor != tensors_.end() ? *tensor : tensors_.emplace_back(ModuleTensor{kind, {}, value});
  }

  void add_attribute_tensors(Kind kind) {
    for (const auto& [prefix, submodule] : module_.named_modules()) {
      const auto type = submodule.type();
      for (size_t slot = 0; slot < type->numAttributes(); ++slot) {
        if (kind != (type->is_parameter(slot) ? Kind::parameter
                     : type->is_buffer(slot)  ? Kind::buffer
                                              : Kind::constant))
          continue;
        const c10::IValue attribute = submodule._ivalue()->getSlot(slot);
        if (attribute.isTensor()) {
          ModuleTensor& tensor = find_or_add_tensor(kind, attribute.toTensor());
          submodule._ivalue()->setSlot(slot, tensor.value);
          if (kind != Kind::constant)
            tensor.names.push_back((prefix.empty() ? "" : prefix + ".") + type->getAttributeName(slot));
        }
        // A recurrent layer, for example, also refers to its parameters through a list.
        for (size_t i = 0; attribute.isList() && i < attribute.toList().size(); ++i) {
          if (const c10::IValue item = attribute.toList().get(i); item.isTensor())
            attribute.toList().set(i, find_or_add_tensor(kind, item.toTensor()).value);
        }
      }
    }
  }

  jit::Module module_;
  std::shared_ptr<jit::Graph> graph_;
  jit::Code code_;
  ptrdiff_t input_count_ = 0;
  jit::Stack default_arguments_;
  std::vector<jit::Module> trained_modules_;
  std::optional<bool> training_;
  std::vector<ModuleTensor> tensors_;
  WarnOnceHandler warning_handler_;
};

}  // namespace

std::unique_ptr<ModuleRuntime> load_torchscript_module(const std::string& archive_bytes,
                                                       const std::string& name,
                                                       size_t available_input_count) {
  return std::make_unique<TorchScriptRuntime>(archive_bytes, name, available_input_count);
}

std::string describe_torchscript_structure(const std::string& archive_bytes, const std::string& name) {
  return TorchScriptRuntime(archive_bytes, name, /*available_input_count=*/2).describe_structure();
}

}  // namespace headrace
