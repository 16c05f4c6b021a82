#include "train/logging/metrics_json.hpp"

#include <gtest/gtest.h>

#include <cmath>

namespace headrace {
namespace {

TEST(MetricsJson, WritesIntegralValuesAsIntegersAndNonFiniteValuesAsNull) {
  const Metrics metrics{{"step", 3}, {"lr", 0.5}, {"nan", NAN}, {"inf", -HUGE_VAL}, {"large", 1e300}};
  EXPECT_EQ(dump_json(make_metrics_json(metrics)),
            R"({"step":3,"lr":0.5,"nan":null,"inf":null,"large":1e+300})");
  EXPECT_EQ(dump_json(make_metrics_json({})), "{}");
}

TEST(MetricsJson, RoundTripKeepsOrderAndExactValues) {
  const Metrics metrics{{"z", 0.1 + 0.2}, {"a\"b", 1.0 / 3}, {"m", -7}};
  EXPECT_EQ(parse_metrics(dump_json(make_metrics_json(metrics)), ""), metrics);
}

}  // namespace
}  // namespace headrace
