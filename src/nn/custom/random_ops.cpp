#include <numbers>

#include "core/hash.hpp"
#include "distributed/torch_pch.hpp"
#include "nn/custom/op_overrides.hpp"

namespace headrace {
namespace {

/// Thrown for a tensor whose elements cannot be attributed to samples.
struct NoBatchAxis : std::exception {};

/// The arguments of one call of a random operator.
struct RandomOpArgs {
  /// Returns the argument `name`, or None if the operator has no such argument.
  c10::IValue operator[](std::string_view name) const {
    const std::optional<int> index = op.handle.schema().argumentIndexWithName(name);
    return index ? arguments[*index] : c10::IValue();
  }
  const at::Tensor& get_input() const { return arguments[0].toTensor(); }
  bool is_in_place() const { return op.handle.schema().is_mutable(); }

  /// Returns the dropout probability, or nullopt if the operator has none.
  std::optional<double> get_dropout_probability() const {
    const bool is_dropout = op.handle.schema().name().find("dropout") != std::string::npos;
    for (const char* name : {"dropout", "dropout_p", is_dropout ? "p" : ""}) {
      if (const c10::IValue value = (*this)[name]; value.isDouble()) return value.toDouble();
    }
    return {};
  }
  bool is_stochastic() const {
    const auto is_false = [&](const char* name) { return (*this)[name].isBool() && !(*this)[name].toBool(); };
    return !is_false("train") && !is_false("training") && get_dropout_probability() != 0.0;
  }

  at::Tensor generate_bits(at::IntArrayRef sizes, at::Device device, const at::Tensor& data = {}) const {
    // The number of axes distinguishes layers of one type, so that a loop of varying length shifts few
    // invocation counts.
    const uint64_t op_key = Hasher().add(as_bytes(op.handle.schema().name())).add(sizes.size()).value();
    at::Tensor bits = forward_context.rng.generate_bits(static_cast<int64_t>(op_key), sizes, device, data);
    if (!bits.defined()) throw NoBatchAxis();
    return bits;
  }
  /// Returns uniform float32 values in [0, 1).
  at::Tensor sample_uniform(at::IntArrayRef sizes, at::Device device) const {
    return generate_bits(sizes, device).bitwise_right_shift_(40).to(at::kFloat).mul_(0x1p-24).add_(0.5);
  }
  /// Returns a mask that is 0 for dropped elements and 1 / (1 - p) otherwise. `sizes` must broadcast to the
  /// shape of `input`.
  at::Tensor make_dropout_mask(const at::Tensor& input, at::IntArrayRef sizes) const {
    const double probability = *get_dropout_probability();
    TORCH_CHECK(probability >= 0 && probability <= 1, "the dropout probability is ", probability,
                "; use a value from 0 to 1");
    if (probability == 1) return input.new_zeros({});
    const auto threshold = static_cast<int64_t>((probability - 0.5) * 0x1p64);
    return generate_bits(sizes, input.device(), input)
        .ge(threshold)
        .to(input.scalar_type())
        .mul_(1 / (1 - probability));
  }
  at::Tensor apply_dropout(const at::Tensor& input) const {
    return input * make_dropout_mask(input, input.sizes());
  }

  ForwardContext& forward_context;
  const OpOverride& op;
  IValueStack arguments;
};

IValueStack run_dropout(const RandomOpArgs& args) {
  const at::Tensor& input = args.get_input();
  std::vector<int64_t> sizes = input.sizes().vec();
  if (args.op.handle.schema().name().starts_with("aten::feature") && sizes.size() > 2)
    std::fill(sizes.begin() + 2, sizes.end(), 1);
  const at::Tensor mask = args.make_dropout_mask(input, sizes);
  return {args.is_in_place() ? input.mul_(mask) : input * mask};
}

IValueStack run_bernoulli(const RandomOpArgs& args) {
  const at::Tensor& self = args.get_input();
  const at::Tensor uniform = args.sample_uniform(self.sizes(), self.device());
  const c10::IValue p = args["p"];
  const at::Tensor outcomes =
      p.isDouble() ? uniform > 1 - p.toDouble() : uniform > 1 - (p.isTensor() ? p.toTensor() : self);
  return {args.is_in_place() ? self.copy_(outcomes) : outcomes.to(self.scalar_type())};
}

IValueStack run_rand(const RandomOpArgs& args) {
  const bool is_rand_like = args.arguments[0].isTensor();
  const at::TensorOptions default_options = is_rand_like ? args.get_input().options() : at::TensorOptions();
  const std::vector<int64_t> sizes =
      is_rand_like ? args.get_input().sizes().vec() : args.arguments[0].toIntVector();
  at::Tensor values =
      args.sample_uniform(sizes, args["device"].toOptional<at::Device>().value_or(default_options.device()));
  // This is the inverse of the normal CDF, at the center of each of the 2^24 intervals.
  if (args.op.handle.schema().name().starts_with("aten::randn"))
    values.sub_(0.5).add_(0x1p-25).mul_(2).erfinv_().mul_(std::numbers::sqrt2);
  return {
      values.to(args["dtype"].toOptional<at::ScalarType>().value_or(default_options.dtype().toScalarType()))};
}

IValueStack run_attention(const RandomOpArgs& args) {
  const at::Tensor& query = args.get_input();
  at::Tensor value = args["value"].toTensor();
  auto mask = args["attn_mask"].toOptional<at::Tensor>();
  if (mask && mask->scalar_type() == at::kBool)
    mask = at::zeros_like(*mask, query.options()).masked_fill(mask->logical_not(), -INFINITY);
  const bool is_gqa = args["enable_gqa"].toBool();
  // Only the attention weights of this call are used, so one column of `value` is enough.
  const at::Tensor weights = std::get<1>(at::_scaled_dot_product_attention_math(
      query, args["key"].toTensor(), value.narrow(-1, 0, 1), mask, /*dropout_p=*/0,
      args["is_causal"].toBool(),
      /*dropout_mask=*/{}, args["scale"].toOptional<double>(), is_gqa));
  if (is_gqa) value = value.repeat_interleave(query.size(-3) / value.size(-3), -3);
  return {at::matmul(args.apply_dropout(weights), value)};
}

/// Runs a multi-layer RNN one layer at a time, with keyed dropout between the layers.
IValueStack run_rnn(const RandomOpArgs& args) {
  const int64_t layer_count = args["num_layers"].toInt();
  const std::vector<at::Tensor> weights = args["params"].toTensorVector();
  const size_t weights_per_layer = weights.size() / layer_count;
  const bool has_cell_state = args["hx"].isTensorList();
  const std::vector<at::Tensor> initial_states =
      has_cell_state ? args["hx"].toTensorVector() : std::vector{args["hx"].toTensor()};

  at::Tensor sequence = args.get_input();
  std::vector<std::vector<at::Tensor>> final_states(initial_states.size());
  for (int64_t layer_index = 0; layer_index < layer_count; ++layer_index) {
    std::vector<at::Tensor> layer_states = initial_states;
    for (at::Tensor& state : layer_states) state = state.chunk(layer_count)[layer_index];
    const IValueStack results = args.op.run_original(
        {layer_index == 0 ? sequence : args.apply_dropout(sequence),
         has_cell_state ? c10::IValue(layer_states) : c10::IValue(layer_states[0]),
         at::TensorList(weights).slice(layer_index * weights_per_layer, weights_per_layer),
         args["has_biases"], 1, 0.0, args["train"], args["bidirectional"], args["batch_first"]});
    sequence = results[0].toTensor();
    for (size_t state_index = 0; state_index < final_states.size(); ++state_index)
      final_states[state_index].push_back(results[1 + state_index].toTensor());
  }
  IValueStack results{sequence};
  for (const auto& per_layer_states : final_states) results.emplace_back(at::cat(per_layer_states));
  return results;
}

using RandomHandler = IValueStack (*)(const RandomOpArgs&);

const std::map<std::string, RandomHandler>& get_random_handlers() {
  static const std::map<std::string, RandomHandler> handlers{
      {"aten::dropout", run_dropout},
      {"aten::dropout_", run_dropout},
      {"aten::feature_dropout", run_dropout},
      {"aten::feature_dropout_", run_dropout},
      {"aten::bernoulli", run_bernoulli},
      {"aten::bernoulli.p", run_bernoulli},
      {"aten::bernoulli_.float", run_bernoulli},
      {"aten::bernoulli_.Tensor", run_bernoulli},
      {"aten::rand", run_rand},
      {"aten::rand_like", run_rand},
      {"aten::randn", run_rand},
      {"aten::randn_like", run_rand},
      {"aten::scaled_dot_product_attention", run_attention},
      {"aten::lstm.input", run_rnn},
      {"aten::gru.input", run_rnn},
      {"aten::rnn_tanh.input", run_rnn},
      {"aten::rnn_relu.input", run_rnn},
  };
  return handlers;
}

}  // namespace

std::vector<std::string> list_random_operators() {
  std::vector<std::string> names;
  for (const auto& [name, handler] : get_random_handlers()) names.push_back(name);
  return names;
}

IValueStack run_random_op(ForwardContext& forward_context, const OpOverride& op, IValueStack arguments) {
  RandomOpArgs args{forward_context, op, std::move(arguments)};
  if (forward_context.mode == ForwardContext::Mode::evaluation || !args.is_stochastic() ||
      !args["generator"].isNone())
    return op.run_original(std::move(args.arguments));
  try {
    return get_random_handlers().at(c10::toString(op.handle.operator_name()))(args);
  } catch (const NoBatchAxis&) {
    return op.run_original(std::move(args.arguments));
  }
}

}  // namespace headrace
