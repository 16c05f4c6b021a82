#include "distributed/gradient_reducer.hpp"

#include <gtest/gtest.h>

#include "distributed/torch_pch.hpp"

namespace headrace {
namespace {

/// Simulates two ranks with equal gradients, and counts the all-reduce calls.
struct FakeBackend : c10d::Backend {
  struct CompletedWork : c10d::Work {
    bool wait(std::chrono::milliseconds /*timeout*/) override { return true; }
  };

  FakeBackend() : Backend(0, 2) {}

  c10::intrusive_ptr<c10d::Work> allreduce(std::vector<at::Tensor>& tensors,
                                           const c10d::AllreduceOptions& /*options*/) override {
    tensors[0].mul_(2);
    ++call_count;
    return c10::make_intrusive<CompletedWork>();
  }

  int call_count = 0;
};

struct ReducerTest : testing::Test {
  ReducerTest() {
    for (int layer = 0; layer < 8; ++layer) layer_weights.push_back(at::ones({100'003}).requires_grad_());
  }

  at::Tensor compute_loss(at::Tensor value, size_t layer_count) const {
    for (size_t layer = 0; layer < layer_count; ++layer) value = value * layer_weights[layer];
    return value.sum();
  }

  c10::intrusive_ptr<FakeBackend> backend = c10::make_intrusive<FakeBackend>();
  Collectives collectives{backend};
  std::vector<at::Tensor> layer_weights;
  at::Tensor one = at::ones({});
};

TEST_F(ReducerTest, OverlapsAllReduceWithBackwardPass) {
  GradientReducer reducer(layer_weights, collectives);
  int calls_before_first_layer = 0;
  layer_weights[0].register_hook(
      [&](const at::Tensor& /*gradient*/) { calls_before_first_layer = backend->call_count; });
  reducer.backward(compute_loss(one, 8), one, true);
  EXPECT_EQ(calls_before_first_layer, 3);
  EXPECT_EQ(backend->call_count, 4);
}

TEST_F(ReducerTest, ReducesAccumulatedGradientsOnceWithUnusedLayers) {
  GradientReducer reducer(layer_weights, collectives);
  reducer.backward(compute_loss(one, 8), one * 0.25, false);
  EXPECT_EQ(backend->call_count, 0);
  reducer.backward(compute_loss(one, 5), one, true);
  for (size_t layer = 0; layer < layer_weights.size(); ++layer) {
    EXPECT_TRUE((layer_weights[layer].grad() == (layer < 5 ? 2.5 : 0.5)).all().item<bool>()) << layer;
  }
}

}  // namespace
}  // namespace headrace
