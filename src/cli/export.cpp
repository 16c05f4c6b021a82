#include <fmt/format.h>

#include <nlohmann/json.hpp>

#include "cli/model_job.hpp"
#include "cli/overwrite.hpp"
#include "core/error.hpp"
#include "core/json.hpp"
#include "core/text/strings.hpp"
#include "export/onnx_exporter.hpp"
#include "export/pixel_metadata.hpp"
#include "export/weight_exporter.hpp"
#include "serialization/safetensors.hpp"
#include "train/python_bridge.hpp"

namespace headrace {
namespace {

// The protobuf field `producer_name` follows the short `ir_version`.
bool is_onnx_export(std::string_view bytes) {
  return bytes.substr(0, 16).find("\x12\x08headrace") != std::string_view::npos;
}

void check_weights_overwrite(const std::filesystem::path& path) {
  check_overwrite(path, "an export", [&](std::string_view bytes) {
    TensorFile file;
    try {
      file = parse_safetensors(as_bytes(bytes), path);
    } catch (const InputError&) {
      return false;
    }
    if (is_checkpoint(file))
      fail_input("{} is a checkpoint and would be overwritten; choose another path", path.string());
    const auto& metadata = file.metadata;
    return metadata.contains("backbone") && metadata.contains("classes") &&
           metadata.contains("preprocessing");
  });
}

class ExportJob : public ModelJob {
 public:
  ExportJob(const ExportArguments& arguments, const CommonArguments& common_arguments)
      : ModelJob(arguments, common_arguments), arguments_(arguments) {}

  void prepare() override {
    const std::filesystem::path path = arguments_.output_path;
    if (is_onnx()) {
      if (is_python_worker()) get_python_bridge().prepare_tracing();
      return check_overwrite(path, "an ONNX export", is_onnx_export);
    }
    if (arguments_.is_end_to_end) fail_input("--end-to-end applies only to an .onnx file");
    if (!has_extension(arguments_.output_path, "safetensors"))
      fail_input("{} does not end in .safetensors or .onnx; use one of these extensions", path.string());
    check_weights_overwrite(path);
  }

 private:
  bool is_onnx() const { return has_extension(arguments_.output_path, "onnx"); }

  int run_with_model(Session& session) override {
    is_onnx() ? write_onnx(session) : write_weights(session);
    return 0;
  }

  void write_onnx(Session& session) {
    AtomicFile file(arguments_.output_path);
    file.write(export_onnx(session, *console_,
                           arguments_.is_end_to_end ? std::optional(get_thresholds()) : std::nullopt));
    file.commit();
    console_->print_line(fmt::format("wrote {}", arguments_.output_path));
  }

  void write_weights(Session& session) {
    // The names are written as JSON, which is also YAML, so that names such as "007" and "no" stay strings.
    const std::string class_names_json = dump_json(data_.metadata.class_names);
    const nlohmann::ordered_json pixel_format = describe_pixel_format(recipe_->data, data_.metadata);
    const TensorFile file{
        {{"format", "pt"},
         {"backbone", to_inline_yaml(get_backbone_config())},
         {"classes", class_names_json},
         {"channels", dump_json(pixel_format["channels"])},
         {"value_range", dump_json(pixel_format["value_range"])},
         {"preprocessing", to_inline_yaml(describe_evaluation_view(recipe_->data))}},
        export_state_dict(session.model(), arguments_.weight_naming == "timm" ? WeightNaming::timm
                                                                              : WeightNaming::torchvision)};
    write_safetensors(arguments_.output_path, file);
    console_->print_line(fmt::format("wrote {} tensors to {}, under {}'s names", file.tensors.size(),
                                     arguments_.output_path,
                                     is_custom_module() ? "the module" : arguments_.weight_naming));
  }

  bool is_custom_module() const { return has_custom_network(recipe_->resolved); }

  // Omits the path of the pretrained weights, since the exported file is used on other hosts.
  ConfigNode get_backbone_config() const {
    if (is_custom_module()) return ConfigNode::make_scalar("own");
    ConfigNode node = *recipe_->resolved.find("backbone");
    for (const char* key : {"weights", "weights_prefix", "freeze"}) node.erase(key);
    return node;
  }

  const ExportArguments& arguments_;
};

}  // namespace

int run_export_command(const ExportArguments& arguments, CommonArguments common_arguments) {
  common_arguments.overrides.emplace_back("device=cpu");
  ExportJob job(arguments, common_arguments);
  return run_job(job, 1);
}

}  // namespace headrace
