#include "nn/layers/lstm.hpp"

#include "distributed/torch_pch.hpp"

namespace headrace {
namespace {

/// Adding this value to a gate's input makes the gate exactly 0.
constexpr double closed_gate_input = -1e4;

/// Suppresses cuDNN's warning, issued at each call, that it copies the weights into one buffer. `forward`
/// rebuilds the weights at each call anyway.
struct SilentWarningHandler : c10::WarningHandler {
  void process(const c10::Warning& /*warning*/) override {}
};

}  // namespace

BidirectionalLstm::BidirectionalLstm(int64_t input_size, int64_t hidden_size) : hidden_size_(hidden_size) {
  for (const char* suffix : {"_l0", "_l0_reverse"}) {
    const auto add_parameter = [&](const std::string& name, at::IntArrayRef shape) {
      return register_parameter(name + suffix, at::empty(shape));
    };
    directions_.push_back({add_parameter("weight_ih", {4 * hidden_size, input_size}),
                           add_parameter("weight_hh", {4 * hidden_size, hidden_size}),
                           add_parameter("bias_ih", {4 * hidden_size}),
                           add_parameter("bias_hh", {4 * hidden_size})});
  }
}

void BidirectionalLstm::reset_parameters(PhiloxGenerator generator) {
  const double bound = 1 / std::sqrt(hidden_size_);
  for (const at::Tensor& tensor : parameters())
    std::generate_n(tensor.data_ptr<float>(), tensor.numel(),
                    [&] { return generator.sample_uniform(-bound, bound); });
}

// The padding mask is an extra input feature whose weights close all gates. The state is then 0 throughout
// the padding and passes no gradient, so the reverse direction starts from zero at each sequence's true end.
at::Tensor BidirectionalLstm::forward(const at::Tensor& input, const at::Tensor& padding_mask) const {
  const NoAutocastGuard no_autocast;
  at::Tensor sequences = no_autocast(input);
  sequences = at::cat({sequences, padding_mask.unsqueeze(2).to(sequences.scalar_type())}, 2);
  // A rank without samples must use the weights in the same order as the other ranks, but no LSTM backend
  // accepts an empty batch.
  const bool is_empty = sequences.size(1) == 0;
  if (is_empty) sequences = at::constant_pad_nd(sequences, {0, 0, 0, 1});

  std::vector<at::Tensor> weights;
  for (const DirectionWeights& direction : directions_) {
    weights.insert(
        weights.end(),
        {at::cat({direction.input_weight, sequences.new_full({4 * hidden_size_, 1}, closed_gate_input)}, 1),
         direction.hidden_weight, direction.input_bias, direction.hidden_bias});
  }
  const at::Tensor initial_state = sequences.new_zeros({2, sequences.size(1), hidden_size_});
  SilentWarningHandler warning_handler;
  const c10::WarningUtils::WarningHandlerGuard guard(&warning_handler);
  const at::Tensor output = std::get<0>(at::lstm(sequences, {initial_state, initial_state}, weights,
                                                 /*has_biases=*/true, /*num_layers=*/1, /*dropout=*/0,
                                                 /*train=*/at::GradMode::is_enabled(), /*bidirectional=*/true,
                                                 /*batch_first=*/false));
  return is_empty ? output.slice(1, 0, 0) : output;
}

}  // namespace headrace
