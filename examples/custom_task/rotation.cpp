// A custom task that predicts whether an image was rotated by 0, 90, 180 or 270 degrees. It builds the
// `headrace` executable with one additional task, so it supports distributed training, exact resume and every
// other command.
//
//   cmake --install build --prefix PREFIX
//   cmake -S examples/custom_task -B rotation -DCMAKE_PREFIX_PATH=PREFIX && cmake --build rotation
//   rotation/rotation train classify-small 'task={name: rotation}' --nproc 2

#include "cli/program.hpp"
#include "tasks/evaluation.hpp"

namespace {

using namespace headrace;

constexpr int rotation_count = 4;

class RotationTask : public Task {
 public:
  RotationTask(const TaskContext& context, double smoothing)
      : backbone_(register_module("backbone", context.backbone())),
        head_(register_module("head", std::make_shared<Linear>(backbone_->features(), rotation_count))),
        smoothing_(smoothing) {}

  // Returns the loss summed over this rank's samples and divided by the sample count of all ranks.
  Loss loss(const Inputs& inputs) override {
    const auto [logits, labels] = predict_rotations(inputs);
    const at::Tensor loss =
        summed_cross_entropy(logits, labels, smoothing_) / (rotation_count * inputs.global_size);
    return {loss, {{"loss", loss}}};
  }

  Metrics evaluate(Evaluation& evaluation) override {
    const auto count_correct = [&](const Inputs& inputs) {
      const auto [logits, labels] = predict_rotations(inputs);
      return (logits.argmax(1) == labels).sum().view(1);
    };
    return {{"top1", evaluation.mean(1, count_correct)[0] / rotation_count}};
  }

 private:
  // Returns the logits [4N, 4] and the labels [4N] for the four rotations of each of the N images. The images
  // must be square.
  std::pair<at::Tensor, at::Tensor> predict_rotations(const Inputs& inputs) const {
    const at::Tensor& images = inputs.views[0];
    const at::Tensor rotated_images =
        at::cat({images, images.rot90(1, {2, 3}), images.rot90(2, {2, 3}), images.rot90(3, {2, 3})});
    const at::Tensor labels =
        at::arange(rotation_count, images.options().dtype(at::kLong)).repeat_interleave(images.size(0));
    return {head_->forward(backbone_->forward(rotated_images)), labels};
  }

  std::shared_ptr<Backbone> backbone_;
  std::shared_ptr<Linear> head_;
  double smoothing_;
};

TaskPlan make_rotation_plan(Options& options) {
  const double smoothing = options.get<double>("smoothing", 0, "the label smoothing factor", {0, 1});
  return {
      .build = [smoothing](
                   const TaskContext& context) { return std::make_shared<RotationTask>(context, smoothing); },
      .default_views = "[{name: RandomResizedCrop, size: 224}]",
      .watched_metric = "top1"};
}

}  // namespace

int main(int argc, char** argv) {
  tasks().push_back({"rotation", "rotation prediction in multiples of 90 degrees", make_rotation_plan});
  run_program(argc, argv);
}
