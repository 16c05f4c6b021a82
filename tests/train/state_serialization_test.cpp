#include "train/checkpoint/state_serialization.hpp"

#include <gtest/gtest.h>

#include "core/error.hpp"

namespace headrace {
namespace {

// Every key has a value other than its default. The keys are sorted, as they are when written.
const std::string stored_state =
    R"({"best_files":[{"name":"best.safetensors","value":0.5}],"cursor":{"epoch":1,"position":8},)"
    R"("data":{"channels":1,"class_ids":[2,7],"classes":["cat","dog"],)"
    R"("fields":{"boxes":true,"label":true,"mask":true,"text":true,"vector":true},)"
    R"("inferred_options":"{channels: 6}","splits":["val"],)"
    R"("train":{"fingerprint":18446744073709551615,"probes":[1,2],"sample_probes":[3],"samples":12,)"
    R"("storage_buckets":[4],"storage_kind":"files"},)"
    R"("val":{"fingerprint":5,"probes":[6],"sample_probes":[7],"samples":4,)"
    R"("storage_buckets":[8],"storage_kind":"pack"},)"
    R"("view":{"height":16,"width":32},"view_channels":3},)"
    R"("epoch_losses":{"sums":[["train/loss",1.5]],"weight":2.0},)"
    R"("epoch_times":{"communication":0.1,"compute":0.2,"data":0.3,"evaluation":0.4,"saving":0.5},)"
    R"("epochs":1,"initial_weights_hash":9,"latest":[["val/loss",null]],)"
    R"("line_losses":{"sums":[["train/loss",2.5]],"weight":3.0},"logged_step":3,)"
    R"("monitor":{"best":0.5,"best_epoch":1,"higher_is_better":false,"mark":0.75,"metric":"val/loss","stale":2},)"
    R"("periodic_files":["epoch.safetensors"],"samples":20,"seconds":6.5,"step":5,)"
    R"("untrained":[["val/loss",3.5]]})";

TEST(StateSerialization, TrainerStateRoundTrips) {
  EXPECT_EQ(to_json(parse_trainer_state(stored_state, "")), stored_state);
}

TEST(StateSerialization, RunStatusRoundTrips) {
  const std::string stored_status =
      R"({"best":0.5,"best_epoch":2,"epoch":3,"epochs":4,"headrace_run":1,"metric":"val/top1",)"
      R"("reason":"by max_steps","seconds":1.5,"state":"stopped","step":9})";
  EXPECT_EQ(to_json(parse_run_status(stored_status, "")), stored_status);
}

TEST(StateSerialization, RejectsTrainerStateWithoutRequiredKey) {
  std::string text = stored_state;
  text.replace(text.find("position"), 1, "_");
  EXPECT_THROW(parse_trainer_state(text, ""), InputError);
}

TEST(StateSerialization, PreservesNonUtf8ClassNames) {
  const TrainerState state{.dataset_metadata = {.class_names = {"caf\xe9", "", "dog"}}};
  EXPECT_EQ(parse_trainer_state(to_json(state), "").dataset_metadata.class_names,
            state.dataset_metadata.class_names);
}

}  // namespace
}  // namespace headrace
