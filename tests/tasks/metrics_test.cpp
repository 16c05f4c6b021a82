#include "tasks/metrics.hpp"

#include <gmock/gmock.h>

namespace headrace {
namespace {

TEST(MetricSpec, DeclarationOverridesNamingConventions) {
  const MetricSpecs specs{
      {"gain_loss"}, {"error", MetricDirection::minimize, MetricUnit::fraction}, {"count"}};
  EXPECT_EQ(get_metric_spec(specs, "val/gain_loss").direction, MetricDirection::maximize);
  EXPECT_EQ(get_metric_spec(specs, "train/error").direction, MetricDirection::minimize);
  EXPECT_EQ(get_metric_spec(specs, "val/error").unit, MetricUnit::fraction);
  EXPECT_EQ(get_metric_spec(specs, "val/count/road").unit, MetricUnit::number);
}

TEST(MetricSpec, UndeclaredMetricsFollowNamingConventions) {
  for (const char* name : {"train/loss", "val/box_loss", "val/cer", "val/wer"})
    EXPECT_EQ(get_metric_spec({}, name).direction, MetricDirection::minimize) << name;
  for (const char* name : {"val/top1", "val/power"})
    EXPECT_EQ(get_metric_spec({}, name).direction, MetricDirection::maximize) << name;
  for (const char* name : {"val/top1", "val/cer", "val/iou/road"})
    EXPECT_EQ(get_metric_spec({}, name).unit, MetricUnit::fraction) << name;
  for (const char* name : {"train/loss", "lr"})
    EXPECT_EQ(get_metric_spec({}, name).unit, MetricUnit::number) << name;
}

TEST(MetricSpec, WarnsOnlyForTrainingMeanBelowThreshold) {
  const MetricSpecs specs{
      {.name = "entropy", .low_value_warning = LowValueWarning{0.5, "collapse", "lower lr"}}};
  EXPECT_THAT(format_metric_warnings(specs, {{"train/entropy", 0.25}}),
              testing::ElementsAre("collapse (train/entropy is 0.25); lower lr"));
  EXPECT_THAT(format_metric_warnings(specs, {{"train/entropy", 0.5}, {"val/entropy", 0}}),
              testing::IsEmpty());
  EXPECT_THAT(format_metric_warnings(specs, {{"train/loss", 0}}), testing::IsEmpty());
}

}  // namespace
}  // namespace headrace
