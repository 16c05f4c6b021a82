#include "cli/model_job.hpp"
#include "cli/writers/prediction_writer.hpp"
#include "core/error.hpp"
#include "core/url.hpp"
#include "data/sources/common/directory_scan.hpp"
#include "data/sources/file_source.hpp"
#include "data/sources/pixel_format.hpp"
#include "data/sources/registry.hpp"

namespace headrace {
namespace {

namespace fs = std::filesystem;

std::vector<SourcePtr> open_prediction_sources(const std::vector<std::string>& paths,
                                               const SourceOptions& options) {
  std::vector<SourcePtr> sources;
  std::vector<std::string> image_paths;
  const auto flush_files = [&] {
    if (!image_paths.empty())
      sources.push_back(apply_pixel_format(make_file_source(std::exchange(image_paths, {}), {}), options));
  };
  for (const std::string& path : paths) {
    if (fs::is_regular_file(path) && has_image_extension(path)) {
      image_paths.push_back(path);
      continue;
    }
    flush_files();
    sources.push_back(open_images(path, options));
  }
  flush_files();
  return sources;
}

class PredictJob : public ModelJob {
 public:
  PredictJob(const PredictArguments& arguments, const CommonArguments& common_arguments)
      : ModelJob(arguments, common_arguments), request_{arguments, data_.metadata} {}

  void prepare() override {
    SourceOptions options = make_prediction_source_options(recipe_->data, data_.metadata);
    request_.thresholds = get_thresholds();
    options.split = request_.arguments.split;
    request_.sources = open_prediction_sources(request_.arguments.paths, options);
    request_.input_paths = request_.arguments.paths;
    for (const OptionSchema& schema : recipe_->data.options.get_schemas()) {
      if (schema.traits.is_path) request_.input_paths.push_back(recipe_->resolved["data"][schema.key].text);
    }
    if (request_.sources.empty())
      fail_input("there is nothing to predict; pass images, directories or datasets");
  }

 private:
  std::unique_ptr<PredictionWriter> make_writer() const {
    switch (recipe_->engine.task.prediction_type) {
      case PredictionType::text:
        return make_text_writer(request_);
      case PredictionType::boxes:
        return make_box_writer(request_);
      case PredictionType::masks:
        return make_mask_writer(request_);
      case PredictionType::labels:
      case PredictionType::multiple_labels:
      case PredictionType::values:
        break;
    }
    return make_label_writer(request_, recipe_->engine.task.prediction_type);
  }

  int run_with_model(Session& session) override {
    if (request_.arguments.top_k > 1 && recipe_->engine.task.prediction_type != PredictionType::labels)
      fail_input("--top-k applies only to a model that predicts one label per image; remove it");
    const auto writer = make_writer();
    for (const SourcePtr& source : request_.sources) console_->print_warnings(source->get_warnings());
    const int64_t total_count = request_.count_samples();
    int64_t completed_count = 0;
    for (const SourcePtr& source : request_.sources) {
      const int64_t index_offset = completed_count;
      predict_batches(session.model(), *session.make_prediction_loader(source),
                      [&](const PredictionBatch& batch) {
                        if (request_.arguments.output_path.empty()) console_->clear_progress();
                        writer->write(batch, *source, index_offset);
                        completed_count += std::ssize(batch.indices);
                        console_->show_progress("predicting", completed_count, total_count);
                      });
    }
    console_->clear_progress();
    const std::string contents = writer->finish();
    if (const std::string& path = request_.arguments.output_path; !path.empty())
      console_->print_line(fmt::format("wrote {}: {}, for {} image{}", path, contents, total_count,
                                       total_count == 1 ? "" : "s"));
    return 0;
  }

  PredictionRequest request_;
};

}  // namespace

int64_t PredictionRequest::count_samples() const {
  int64_t total_count = 0;
  for (const SourcePtr& source : sources) total_count += source->size();
  return total_count;
}

int run_predict_command(const PredictArguments& arguments, CommonArguments common_arguments) {
  PredictArguments job_arguments = arguments;
  job_arguments.paths.clear();
  for (const std::string& argument : arguments.paths) {
    (argument.find('=') != std::string::npos && !fs::exists(argument) && !is_url(argument)
         ? common_arguments.overrides
         : job_arguments.paths)
        .push_back(argument);
  }
  PredictJob job(job_arguments, common_arguments);
  return run_job(job, 1);
}

}  // namespace headrace
