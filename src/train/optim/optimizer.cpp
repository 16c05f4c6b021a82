#include "train/optim/optimizer.hpp"

#include "distributed/gradient_reducer.hpp"
#include "distributed/torch_pch.hpp"

namespace headrace {
namespace {

struct WeightDecayOptions {
  double coefficient = 0;
  bool exclude_bias_and_norm = true;

  bool applies_to(const at::Tensor& parameter) const { return parameter.dim() > 1 || !exclude_bias_and_norm; }
};

/// Returns a 1-D view of a dense tensor in memory order. The fused kernels require identical strides in all
/// operands.
at::Tensor make_flat_view(const at::Tensor& tensor) {
  return tensor.detach().as_strided({tensor.numel()}, {1});
}

/// Holds the parameters and their moments in groups: for each learning rate, one with weight decay and one
/// without.
class GroupedOptimizer : public Optimizer {
 protected:
  struct DecayGroup {
    at::Tensor scale_learning_rate(const at::Tensor& learning_rate) const {
      return lr_factor == 1 ? learning_rate : learning_rate * lr_factor;
    }

    double weight_decay = 0;
    double lr_factor = 1;
    std::vector<at::Tensor> weights;
    std::vector<at::Tensor> gradients;
    std::array<std::vector<at::Tensor>, 2> moments;
  };

  GroupedOptimizer(const ParameterSet& parameters, WeightDecayOptions weight_decay, double layer_decay,
                   const std::vector<std::string>& moment_names)
      : groups_(2) {
    for (const auto& [name, parameter] : parameters.named_tensors) {
      const auto entry = parameters.layer_depths.find(name);
      const size_t depth = layer_decay < 1 && entry != parameters.layer_depths.end() ? entry->second : 0;
      groups_.resize(std::max(groups_.size(), 2 * depth + 2));
      DecayGroup& group = groups_[2 * depth + (weight_decay.applies_to(parameter) ? 0 : 1)];
      group.weight_decay = weight_decay.applies_to(parameter) ? weight_decay.coefficient : 0;
      group.lr_factor = std::pow(layer_decay, depth);
      group.weights.push_back(make_flat_view(parameter));
      group.gradients.push_back(make_flat_view(parameter.grad()));
      for (size_t moment_index = 0; moment_index < moment_names.size(); ++moment_index) {
        state_.emplace_back(moment_names[moment_index] + "." + name, at::zeros_like(parameter));
        group.moments[moment_index].push_back(make_flat_view(state_.back().second));
      }
    }
  }

  DecayGroup& get_decayed_group() { return groups_[0]; }

  std::vector<DecayGroup> groups_;
};

struct SgdOptions {
  WeightDecayOptions weight_decay;
  double momentum = 0.9;
  bool nesterov = false;
  double layer_decay = 1;
};

class Sgd : public GroupedOptimizer {
 public:
  Sgd(const ParameterSet& parameters, const SgdOptions& options)
      : GroupedOptimizer(parameters, options.weight_decay, options.layer_decay,
                         std::vector<std::string>(options.momentum > 0 ? 1 : 0, "momentum")),
        options_(options) {}

  void step(const at::Tensor& learning_rate, const std::optional<at::Tensor>& found_inf) override {
    for (const DecayGroup& group : groups_) {
      if (group.weights.empty()) continue;
      at::_fused_sgd_(group.weights, group.gradients, group.moments[0], group.weight_decay, options_.momentum,
                      group.scale_learning_rate(learning_rate),
                      /*dampening=*/0, options_.nesterov, /*maximize=*/false, /*is_first_step=*/false, {},
                      found_inf);
    }
  }

 private:
  SgdOptions options_;
};

/// Implements LARS: SGD on gradients whose L2 norm is scaled, per tensor, to a fraction of the weights' L2
/// norm.
class Lars : public Sgd {
 public:
  Lars(const ParameterSet& parameters, const SgdOptions& options, double eta, bool clips_trust_ratio)
      : Sgd(parameters, options),
        gradient_blocks_(parameters.gradients.view({-1, GradientReducer::block_size})),
        weight_decay_(std::exchange(get_decayed_group().weight_decay, 0)),
        eta_(eta),
        clips_trust_ratio_(clips_trust_ratio) {
    std::vector<int64_t> tensor_indices;
    int64_t scaled_count = 0;
    for (const auto& [name, parameter] : parameters.named_tensors) {
      tensor_indices.insert(tensor_indices.end(), GradientReducer::count_blocks(parameter),
                            options.weight_decay.applies_to(parameter) ? ++scaled_count : 0);
    }
    tensor_indices_ = at::tensor(tensor_indices).to(gradient_blocks_.device());
  }

  void step(const at::Tensor& learning_rate, const std::optional<at::Tensor>& found_inf) override {
    const DecayGroup& group = get_decayed_group();
    const at::Tensor weight_norms = at::stack(at::_foreach_norm(group.weights));
    const at::Tensor gradient_norms = at::stack(at::_foreach_norm(group.gradients));
    at::Tensor trust_ratio = eta_ * weight_norms / (gradient_norms + weight_decay_ * weight_norms + 1e-8);
    if (clips_trust_ratio_)
      trust_ratio = at::where(trust_ratio < learning_rate, trust_ratio / learning_rate, 1);
    trust_ratio = at::where((weight_norms > 0).logical_and(gradient_norms > 0), trust_ratio, 1);

    at::_foreach_add_(group.gradients, group.weights, weight_decay_);
    gradient_blocks_.mul_(
        at::cat({trust_ratio.new_ones({1}), trust_ratio}).index_select(0, tensor_indices_).unsqueeze(1));
    Sgd::step(learning_rate, found_inf);
  }

 private:
  at::Tensor gradient_blocks_;
  /// The one-based index of each block's tensor, or 0 if the block is not scaled.
  at::Tensor tensor_indices_;
  double weight_decay_;
  double eta_;
  bool clips_trust_ratio_;
};

struct AdamOptions {
  WeightDecayOptions weight_decay;
  std::vector<double> betas;
  double epsilon;
  double layer_decay;
};

class AdamW : public GroupedOptimizer {
 public:
  AdamW(const ParameterSet& parameters, const AdamOptions& options)
      : GroupedOptimizer(parameters, options.weight_decay, options.layer_decay, {"exp_avg", "exp_avg_sq"}),
        options_(options),
        step_count_(at::zeros({}, parameters.gradients.options().dtype(at::kFloat))) {
    state_.emplace_back("steps", step_count_);
  }

  void step(const at::Tensor& learning_rate, const std::optional<at::Tensor>& found_inf) override {
    step_count_.add_(1);
    if (found_inf) step_count_.sub_(*found_inf);
    for (const DecayGroup& group : groups_) {
      if (group.weights.empty()) continue;
      at::_fused_adamw_(group.weights, group.gradients, group.moments[0], group.moments[1], {},
                        std::vector(group.weights.size(), step_count_),
                        group.scale_learning_rate(learning_rate), options_.betas[0], options_.betas[1],
                        group.weight_decay, options_.epsilon, /*amsgrad=*/false,
                        /*maximize=*/false, {}, found_inf);
    }
  }

 private:
  AdamOptions options_;
  at::Tensor step_count_;
};

OptimizerSpec parse_learning_rate(Options& options, double default_value) {
  const double learning_rate =
      options.with_scope(OptionScope::remaining_steps)
          .get<double>("lr", default_value, "the peak learning rate, for updates of 256 samples", {0});
  const std::string lr_scaling =
      options.get_choice("lr_scaling", "linear", {"linear", "sqrt", "none"},
                         "how lr scales with global_batch_size * accumulate / 256");
  return {.learning_rate = learning_rate,
          .lr_scaling_power = lr_scaling == "linear" ? 1
                              : lr_scaling == "sqrt" ? 0.5
                                                     : 0};
}

WeightDecayOptions parse_weight_decay(Options& options, double default_value) {
  return {options.get<double>("weight_decay", default_value, "the weight decay coefficient", {0}),
          options.get<bool>("exclude_bias_and_norm", true,
                            "exclude biases and norm layers from weight decay and LARS scaling")};
}

double parse_layer_decay(Options& options) {
  return options.get<double>(
      "layer_decay", 1, "multiplies the learning rate once for each later layer of the backbone", {0, 1});
}

SgdOptions parse_sgd_options(Options& options) {
  const SgdOptions sgd_options{parse_weight_decay(options, 0),
                               options.get<double>("momentum", 0.9, "the momentum factor", {0, 1}),
                               options.get<bool>("nesterov", false, "use Nesterov momentum")};
  if (sgd_options.nesterov && sgd_options.momentum == 0)
    options.reject_value("nesterov", "it requires momentum greater than 0");
  return sgd_options;
}

OptimizerSpec parse_sgd(Options& options) {
  OptimizerSpec spec = parse_learning_rate(options, 0.1);
  SgdOptions sgd_options = parse_sgd_options(options);
  sgd_options.layer_decay = parse_layer_decay(options);
  spec.build = [sgd_options](const ParameterSet& parameters) {
    return std::make_unique<Sgd>(parameters, sgd_options);
  };
  return spec;
}

OptimizerSpec parse_lars(Options& options) {
  OptimizerSpec spec = parse_learning_rate(options, 0.3);
  const SgdOptions sgd_options = parse_sgd_options(options);
  const double eta = options.get<double>("eta", 0.02, "the trust coefficient", {0});
  const bool clips_trust_ratio =
      options.get<bool>("clip", true, "clip each layer's learning rate to the scheduled one");
  spec.build = [=](const ParameterSet& parameters) {
    return std::make_unique<Lars>(parameters, sgd_options, eta, clips_trust_ratio);
  };
  return spec;
}

OptimizerSpec parse_adamw(Options& options) {
  OptimizerSpec spec = parse_learning_rate(options, 1e-3);
  const AdamOptions adam_options{
      parse_weight_decay(options, 0.01),
      options.get<std::vector<double>>("betas", {0.9, 0.999}, "the decay rates of the two moments", {0, 1}),
      options.get<double>("eps", 1e-8, "added to the denominator", {0}), parse_layer_decay(options)};
  if (adam_options.betas.size() != 2 || std::ranges::max(adam_options.betas) == 1) {
    options.reject_value("betas", "use two values less than 1, such as [0.9, 0.999]");
  }
  spec.build = [adam_options](const ParameterSet& parameters) {
    return std::make_unique<AdamW>(parameters, adam_options);
  };
  return spec;
}

}  // namespace

const Registry<OptimizerSpec>& get_optimizer_registry() {
  static const Registry<OptimizerSpec> registry{
      {"sgd", "stochastic gradient descent with momentum", parse_sgd},
      {"adamw", "Adam with decoupled weight decay", parse_adamw},
      {"lars", "SGD with layer-wise adaptive learning rates, for large batches", parse_lars},
  };
  return registry;
}

std::unique_ptr<Optimizer> make_default_sgd(const ParameterSet& parameters) {
  return std::make_unique<Sgd>(parameters, SgdOptions{});
}

}  // namespace headrace
