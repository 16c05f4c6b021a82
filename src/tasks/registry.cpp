#include "core/error.hpp"
#include "distributed/torch_pch.hpp"
#include "tasks/classify/vector_task.hpp"
#include "tasks/detect/detect.hpp"
#include "tasks/segment/segment.hpp"
#include "tasks/ssl/method.hpp"

namespace headrace {

Registry<TaskPlan>& tasks() {
  using namespace ssl;
  static Registry<TaskPlan> registry{
      {"classify", "image classification with cross-entropy loss", make_classification_plan},
      {"multilabel", "any number of classes per image, with binary cross-entropy loss", make_multilabel_plan},
      {"regress", "regression of one or more numbers per image", make_regression_plan},
      {"text", "text-line recognition with CTC loss", make_text_recognition_plan},
      {"detect", "object detection with the neck and head of YOLO-NAS", make_detection_plan},
      {"segment", "semantic segmentation with DeepLabV3+ or U-Net", make_segmentation_plan},
      {"simclr", "contrastive loss on two views, with in-batch negatives", make_simclr_plan},
      {"simsiam", "predicts one view from the other, without negatives", make_simsiam_plan},
      {"byol", "predicts a momentum teacher's embedding of the other view", make_byol_plan},
      {"mocov2plus", "contrasts a momentum teacher's keys with a queue", make_mocov2plus_plan},
      {"mocov3", "contrasts a momentum teacher's keys within the batch", make_mocov3_plan},
      {"barlow_twins", "drives the two views' cross-correlation matrix to the identity",
       make_barlow_twins_plan},
      {"vicreg", "variance, invariance and covariance regularization", make_vicreg_plan},
      {"nnclr", "contrasts nearest neighbors from a queue", make_nnclr_plan},
      {"swav", "swapped prediction of prototype assignments; supports multi-crop", make_swav_plan},
      {"dino", "self-distillation from a momentum teacher; supports multi-crop", make_dino_plan},
      {"supcon", "supervised contrastive loss; requires labels", make_supcon_plan},
      {"trip", "triplet and logistic losses, with in-batch negatives", make_trip_plan},
      {"nnbyol", "BYOL with nearest neighbors from a queue as the targets", make_nnbyol_plan},
      {"nnsiam", "SimSiam with nearest neighbors from a queue as the targets", make_nnsiam_plan},
      {"ressl", "matches a momentum teacher's similarities to a queue", make_ressl_plan},
      {"vibcreg", "VICReg with correlations, and whitening by IterNorm", make_vibcreg_plan},
      {"wmse", "minimizes the distance of whitened embeddings; supports more than two views", make_wmse_plan},
      {"deepclusterv2", "predicts the k-means clusters of the previous epoch's embeddings",
       make_deepclusterv2_plan},
      {"all4one", "contrasts nearest neighbors and their centroids, and decorrelates the dimensions",
       make_all4one_plan},
      {"mae", "a masked autoencoder, for vision transformers", make_mae_plan},
      {"dinov2", "DINO with iBOT's patch loss and KoLeo, for vision transformers; supports multi-crop",
       make_dinov2_plan},
      {"distill", "matches the features of the frozen network in the recipe's `teacher` section",
       make_distillation_plan},
  };
  return registry;
}

Prediction Task::predict(const Inputs& /*inputs*/) {
  fail_input("this run's task makes no predictions; use `headrace export`");
}

std::vector<std::pair<std::string, at::Tensor>> Task::outputs(const Inputs& inputs) {
  const Prediction prediction = predict(inputs);
  std::vector<std::pair<std::string, at::Tensor>> named_outputs;
  if (prediction.embeddings.defined()) named_outputs.emplace_back("embeddings", prediction.embeddings);
  if (prediction.logits.defined()) named_outputs.emplace_back("logits", prediction.logits);
  if (!prediction.logits.defined() && prediction.values.defined())
    named_outputs.emplace_back("values", prediction.values);
  return named_outputs;
}

}  // namespace headrace
