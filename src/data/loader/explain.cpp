#include "data/loader/explain.hpp"

#include <nlohmann/json.hpp>

#include "core/error.hpp"
#include "core/json.hpp"

namespace headrace {

std::string explain_sample(const LoaderContext& context, Cursor cursor) {
  if (cursor.epoch < 0 || cursor.position < 0 || cursor.position >= context.sampler.position_count()) {
    fail_input("epoch {}, position {} is out of range; use an epoch of 0 or more and a position from 0 to {}",
               cursor.epoch, cursor.position, context.sampler.position_count() - 1);
  }
  std::vector<std::vector<SampledParameters>> parameters_by_view;
  int64_t index = 0;
  const auto decode_sample = [&](PlannedSample& sample, PlanInputs& inputs) {
    // Only decoding detects whether the sample is corrupt and is replaced by a substitute.
    if (context.options.on_error == OnError::skip)
      sample.plans.front().for_each_source_plan([&](const Plan& plan) { inputs.get_pixels(plan); });
    index = sample.index;
  };
  SamplePlanner(context).visit_sample(cursor, decode_sample, &parameters_by_view);

  using Json = nlohmann::ordered_json;
  Json result{{"index", index}, {"name", context.source->get_sample_name(index)}};
  for (const std::vector<SampledParameters>& view_parameters : parameters_by_view) {
    Json& view_json = result["views"].emplace_back(Json::array());
    for (const SampledParameters& transform_parameters : view_parameters) {
      Json& transform_json = view_json.emplace_back(Json{{"name", transform_parameters.transform_name}});
      for (const auto& [key, value] : transform_parameters.parameters)
        transform_json[std::string(key)] =
            std::visit([](auto alternative) { return Json(alternative); }, value);
    }
  }
  return dump_json(result);
}

}  // namespace headrace
