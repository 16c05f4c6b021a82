// All4One: combines NNCLR's loss, the same loss on a transformer's summary of several neighbors, and a loss
// that decorrelates the dimensions, all against a momentum teacher.

#include "core/error.hpp"
#include "distributed/torch_pch.hpp"
#include "tasks/ssl/method.hpp"

namespace headrace::ssl {
namespace {

constexpr int64_t neighbor_count = 5;
constexpr int64_t head_count = 8;
constexpr int encoder_depth = 3;

/// A post-norm layer, like torch.nn.TransformerEncoderLayer without dropout.
class EncoderLayer : public torch::nn::Module {
 public:
  EncoderLayer(const LayerContext& layer_context, int width)
      : qkv_(register_module("qkv", std::make_shared<Linear>(width, 3 * width))),
        projection_(register_module("proj", std::make_shared<Linear>(width, width))),
        norm1_(register_module("norm1", std::make_shared<LayerNorm>(layer_context, width))),
        mlp_(register_module(
            "mlp", std::make_shared<Mlp>(layer_context, width, std::vector{2 * width, width}, MlpOptions()))),
        norm2_(register_module("norm2", std::make_shared<LayerNorm>(layer_context, width))) {}

  /// Returns the outputs of the first `output_count` tokens.
  at::Tensor forward(const at::Tensor& tokens, int64_t output_count) const {
    const at::Tensor hidden = norm1_->forward(
        tokens.narrow(1, 0, output_count) +
        projection_->forward(compute_self_attention(qkv_->forward(tokens), head_count, output_count)));
    return norm2_->forward(hidden + mlp_->forward(hidden));
  }

 private:
  std::shared_ptr<Linear> qkv_;
  std::shared_ptr<Linear> projection_;
  std::shared_ptr<LayerNorm> norm1_;
  std::shared_ptr<Mlp> mlp_;
  std::shared_ptr<LayerNorm> norm2_;
};

/// Returns [neighbor_count, width]. As in solo-learn, the sinusoids run along the dimensions, and a
/// neighbor's rank selects their frequency and phase.
at::Tensor make_rank_embedding(int64_t width, const at::TensorOptions& options) {
  constexpr int64_t frequency_count = (neighbor_count + 1) / 2;
  const at::Tensor angles =
      at::outer((at::arange(frequency_count, options) * (-std::log(10000) / frequency_count)).exp(),
                at::arange(width, options));
  return at::stack({angles.sin(), angles.cos()}, 1).flatten(0, 1).narrow(0, 0, neighbor_count);
}

/// Returns the RMS errors of the diagonal and off-diagonal cross-correlations of two views, summed.
at::Tensor compute_correlation_loss(const at::Tensor& embeddings, const at::Tensor& teacher_embeddings) {
  const at::Tensor student = l2_normalize(embeddings.mT()).mT().flip(0);
  const at::Tensor teacher = l2_normalize(teacher_embeddings.mT()).mT();
  const at::Tensor diagonals = (student * teacher).sum(1);
  const at::Tensor off_diagonal_sum =
      compute_squared_product_norm(teacher, student) - diagonals.square().sum();
  return (diagonals - 1).square().mean().sqrt() +
         (off_diagonal_sum / (diagonals.numel() * (diagonals.size(1) - 1))).sqrt();
}

class All4One : public Method {
 public:
  struct Settings {
    explicit Settings(Options& options)
        : ssl_options(options, {2048, 2048, 256},
                      {.use_batch_norm = true, .output_norm = MlpOptions::OutputNorm::batch_norm}),
          predictor_widths(parse_layer_widths(options, "predictor", {4096})),
          temperature(parse_temperature(options, 0.2)),
          queue_size(EmbeddingQueue::parse_capacity(options, 98304, neighbor_count)),
          momentum_schedule(options, 0.99, 1),
          encoder_lr_factor(options.get<double>("encoder_lr_factor", 0.1,
                                                "multiplies optimizer.lr for the transformer", {0})) {}

    SslOptions ssl_options;
    std::vector<int> predictor_widths;
    double temperature;
    int queue_size;
    MomentumSchedule momentum_schedule;
    double encoder_lr_factor;
  };

  All4One(const TaskContext& context, const Settings& settings)
      : Method(context, settings.ssl_options),
        settings_(settings),
        predictor_(add_predictor(context, settings.predictor_widths)),
        centroid_predictor_(add_predictor(context, settings.predictor_widths, "centroid_predictor")),
        queue_(add_queue(settings.queue_size)) {
    if (get_embedding_dim() % head_count != 0)
      fail_input("the embedding dimension is {}; end task.projector with a multiple of {}",
                 get_embedding_dim(), head_count);
    const auto encoder = register_module("encoder", std::make_shared<Module>());
    for (int index = 0; index < encoder_depth; ++index) {
      encoder_layers_.push_back(encoder->register_module(
          std::to_string(index), std::make_shared<EncoderLayer>(context.layer_context, get_embedding_dim())));
    }
    add_teacher(context, settings.momentum_schedule);
  }

  std::vector<ParamGroupSpec> get_param_groups() const override {
    std::vector<ParamGroupSpec> groups = Method::get_param_groups();
    groups.push_back(
        {.module_name = "encoder", .state_prefix = "encoder.", .lr_factor = settings_.encoder_lr_factor});
    return groups;
  }

 private:
  at::Tensor compute_objective(const at::Tensor& embeddings, const LocalBatch& local_batch) override {
    constexpr double centroid_temperature = 0.1;
    constexpr double correlation_weight = 5;
    const at::Tensor keys = l2_normalize(compute_teacher_embeddings(local_batch));
    const at::Tensor neighbors = queue_->find_neighbors_and_enqueue(keys, local_batch, neighbor_count);
    const at::Tensor neighbor_loss = local_batch.compute_info_nce(
        neighbors.select(2, 0), l2_normalize(local_batch.forward_head(*predictor_, embeddings)),
        settings_.temperature);

    // The student's sequence starts with its prediction, and omits the last neighbor.
    const at::Tensor student_sequences = at::cat(
        {local_batch.forward_head(*centroid_predictor_, embeddings).unsqueeze(2), neighbors.slice(2, 0, -1)},
        2);
    const std::vector<at::Tensor> centroids =
        compute_centroids(at::cat({neighbors, student_sequences}), local_batch).chunk(2);
    const at::Tensor centroid_loss =
        local_batch.compute_info_nce(centroids[0], centroids[1], centroid_temperature);

    const at::Tensor correlation_loss = local_batch.scale_by_batch_fraction(
        compute_correlation_loss(local_batch.all_gather(embeddings), local_batch.all_gather(keys)));
    return (neighbor_loss + centroid_loss + correlation_weight * correlation_loss) / 2;
  }

  /// Maps `sequences` [views, N, neighbor_count, D] to L2-normalized [views, N, D].
  at::Tensor compute_centroids(const at::Tensor& sequences, const LocalBatch& local_batch) const {
    at::Tensor tokens =
        sequences.flatten(0, 1) + make_rank_embedding(get_embedding_dim(), sequences.options());
    for (const auto& layer : encoder_layers_)
      tokens = local_batch.run_with_autocast(
          [&] { return layer->forward(tokens, layer == encoder_layers_.back() ? 1 : neighbor_count); });
    return l2_normalize(local_batch.to_full_precision(tokens))
        .view({sequences.size(0), sequences.size(1), get_embedding_dim()});
  }

  Settings settings_;
  std::shared_ptr<Mlp> predictor_;
  std::shared_ptr<Mlp> centroid_predictor_;
  std::shared_ptr<EmbeddingQueue> queue_;
  std::vector<std::shared_ptr<EncoderLayer>> encoder_layers_;
};

}  // namespace

TaskPlan make_all4one_plan(Options& options) { return make_method_plan<All4One>(options); }

}  // namespace headrace::ssl
