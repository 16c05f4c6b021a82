// The loss operates on one flat list of the local batch's B ground-truth boxes, so an image with many boxes
// adds no padding to the others. Only the search for each box's K candidates and the background loss visit
// all P anchor points.

#include "tasks/detect/loss.hpp"

#include "distributed/torch_pch.hpp"

namespace headrace::detect {
namespace {

constexpr int64_t candidates_per_box = 13;
constexpr double background_weight = 0.75;
constexpr double box_weight = 2.5;
constexpr double dfl_weight = 0.5;
constexpr double eps = 1e-9;
// The lower bound of a small box's IoU at its nearest anchor point. The soft target and the loss weight are
// this IoU, and initial predictions are so much larger than the box that the true one gives no gradient.
constexpr double min_small_box_iou = 0.5;

struct GroundTruth {
  at::Tensor image_indices;  ///< int64 [B]
  at::Tensor labels;         ///< int64 [B]
  at::Tensor coordinates;    ///< [4, B, 1]
};

/// The candidate anchor points of each box. All tensors are [B, K].
struct Assignment {
  at::Tensor anchor_indices;
  at::Tensor flat_indices;   ///< The index among the N x P anchor points of the local batch.
  at::Tensor is_positive;    ///< Whether the anchor point is assigned to this box.
  at::Tensor target_scores;  ///< The soft target, which is also the loss weight. 0 unless positive.
};

// Boxes are [4, ...] here, so that each coordinate is a contiguous plane.
at::Tensor get_top_left(const at::Tensor& boxes) { return boxes.slice(0, 0, 2); }
at::Tensor get_bottom_right(const at::Tensor& boxes) { return boxes.slice(0, 2, 4); }
at::Tensor compute_area(const at::Tensor& sizes) { return sizes[0] * sizes[1]; }

struct IouTerms {
  IouTerms(const at::Tensor& first, const at::Tensor& second) {
    const at::Tensor intersection =
        compute_area((at::minimum(get_bottom_right(first), get_bottom_right(second)) -
                      at::maximum(get_top_left(first), get_top_left(second)))
                         .clamp_min(0));
    union_area = compute_area(get_bottom_right(first) - get_top_left(first)) +
                 (compute_area(get_bottom_right(second) - get_top_left(second)) + eps) - intersection;
    iou = intersection / union_area;
  }

  at::Tensor union_area;
  at::Tensor iou;
};

at::Tensor compute_giou(const at::Tensor& first, const at::Tensor& second) {
  const IouTerms terms(first, second);
  const at::Tensor enclosing_area =
      compute_area(at::maximum(get_bottom_right(first), get_bottom_right(second)) -
                   at::minimum(get_top_left(first), get_top_left(second))) +
      eps;
  return terms.iou - (enclosing_area - terms.union_area) / enclosing_area;
}

struct Candidates {
  at::Tensor anchor_indices;
  at::Tensor alignments;  ///< Class score x IoU^6, or 0 for an anchor point that the box cannot use.
  at::Tensor ious;
  at::Tensor is_reserved;  ///< Whether the box is small, and this is its nearest anchor point.
};

/// Returns the K anchor points with the highest alignment for each box, as [B, K]. A box can use the anchor
/// points inside it. A small box, whose shorter side is at most the finest stride, may contain none, so it
/// also uses the point of the finest level that is nearest to its center.
Candidates find_candidates(const HeadOutputs& outputs, const GroundTruth& ground_truth) {
  const NoAutocastGuard no_autocast;
  const at::Tensor predicted_boxes =
      decode_boxes(outputs.distance_logits, outputs.anchor_points).permute({2, 0, 1}).contiguous();
  const at::Tensor centers = outputs.anchor_points.slice(1, 0, 2).t().contiguous().unsqueeze(1);
  const int64_t anchor_count = outputs.anchor_points.size(0);
  const at::Tensor strides = outputs.anchor_points.select(1, 2);
  const at::Tensor finest_stride = strides.amin(0);
  const at::Tensor is_coarse = strides > finest_stride;
  // Chunks bound memory use, and on a CPU they fit in the cache.
  const int64_t chunk_size =
      std::max<int64_t>(1, (predicted_boxes.is_cuda() ? 1 << 23 : 1 << 16) / anchor_count);
  std::vector<at::Tensor> anchor_indices;
  std::vector<at::Tensor> alignments;
  std::vector<at::Tensor> ious;
  std::vector<at::Tensor> reserved_flags;
  for (int64_t chunk_start = 0; chunk_start == 0 || chunk_start < ground_truth.image_indices.numel();
       chunk_start += chunk_size) {
    const at::Tensor image_indices =
        ground_truth.image_indices.slice(0, chunk_start, chunk_start + chunk_size);
    const at::Tensor labels = ground_truth.labels.slice(0, chunk_start, chunk_start + chunk_size);
    const at::Tensor coordinates = ground_truth.coordinates.slice(1, chunk_start, chunk_start + chunk_size);
    const at::Tensor iou = IouTerms(predicted_boxes.index_select(1, image_indices), coordinates).iou;
    const at::Tensor margins =
        at::minimum(centers - get_top_left(coordinates), get_bottom_right(coordinates) - centers);
    const at::Tensor is_eligible = at::minimum(margins[0], margins[1]).gt_(0);
    const at::Tensor shorter_sides = (get_bottom_right(coordinates) - get_top_left(coordinates)).amin(0);
    const at::Tensor is_small = (shorter_sides > 0).logical_and_(shorter_sides <= finest_stride);
    // The sum of the margins is a constant minus the L1 distance to the box center.
    const at::Tensor nearest_indices =
        (margins[0] + margins[1]).masked_fill_(is_coarse, -INFINITY).argmax(1, true);
    const at::Tensor small_box_mask = is_small.to(iou.scalar_type());
    is_eligible.scatter_reduce_(1, nearest_indices, small_box_mask, "amax");
    iou.scatter_reduce_(1, nearest_indices, small_box_mask * min_small_box_iou, "amax");
    const at::Tensor scores =
        no_autocast(outputs.class_logits.transpose(1, 2).index({image_indices, labels})).sigmoid_();
    const auto [top_alignments, top_indices] = iou.pow(3)
                                                   .square_()
                                                   .mul_(scores)
                                                   .mul_(is_eligible)
                                                   .topk(std::min(candidates_per_box, anchor_count), 1);
    anchor_indices.push_back(top_indices);
    alignments.push_back(top_alignments);
    ious.push_back(iou.gather(1, top_indices));
    reserved_flags.push_back((top_indices == nearest_indices).logical_and_(is_small));
  }
  return {at::cat(anchor_indices), at::cat(alignments), at::cat(ious), at::cat(reserved_flags)};
}

Assignment assign_targets(const HeadOutputs& outputs, const GroundTruth& ground_truth) {
  const at::NoGradGuard no_grad;
  const auto [anchor_indices, alignments, ious, is_reserved] = find_candidates(outputs, ground_truth);
  const at::Tensor flat_indices =
      ground_truth.image_indices.unsqueeze(1) * outputs.anchor_points.size(0) + anchor_indices;

  // An anchor point that is a candidate of several boxes is assigned to a small box that reserves it, and
  // otherwise to the box with the highest IoU. Ties go to the first box.
  at::Tensor is_positive = alignments > 0;
  const int64_t box_count = ground_truth.image_indices.numel();
  for (const at::Tensor& priority :
       {ious + is_reserved, at::arange(box_count, 0, -1, flat_indices.options()).unsqueeze(1)}) {
    const at::Tensor masked_priorities = priority * is_positive;
    const at::Tensor max_priorities =
        masked_priorities.new_zeros({outputs.class_logits.size(0) * outputs.class_logits.size(1)})
            .scatter_reduce_(0, flat_indices.flatten(), masked_priorities.flatten(), "amax");
    is_positive = is_positive.logical_and(masked_priorities == max_priorities.take(flat_indices));
  }

  const at::Tensor positive_alignments = alignments * is_positive;
  return {
      anchor_indices, flat_indices, is_positive,
      positive_alignments / (positive_alignments.amax(1, true) + eps) * (ious * is_positive).amax(1, true)};
}

/// Reduces the B x K candidates to `max_count` rows of one, which include all positive ones. Each anchor
/// point is positive at most once, so their count bounds the memory of the loss, with shapes that do not
/// depend on the data.
void keep_positive_candidates(GroundTruth& ground_truth, Assignment& assignment, int64_t max_count) {
  if (assignment.is_positive.numel() <= max_count) return;
  const at::Tensor indices = assignment.is_positive.flatten()
                                 .to(at::kByte)
                                 .argsort(/*stable=*/true, 0, /*descending=*/true)
                                 .slice(0, 0, max_count);
  const at::Tensor box_indices = indices.div(assignment.is_positive.size(1), "floor");
  ground_truth = {ground_truth.image_indices.index_select(0, box_indices),
                  ground_truth.labels.index_select(0, box_indices),
                  ground_truth.coordinates.index_select(1, box_indices)};
  for (at::Tensor* tensor : {&assignment.anchor_indices, &assignment.flat_indices, &assignment.is_positive,
                             &assignment.target_scores})
    *tensor = tensor->take(indices).unsqueeze(1);
}

/// Returns the rows of `tensor` that `indices` [B, K] selects.
at::Tensor gather_rows(const at::Tensor& tensor, const at::Tensor& indices) {
  return tensor.index_select(0, indices.flatten()).unflatten(0, indices.sizes());
}

/// Computes the background loss for all logits, and then replaces the terms of the positive anchor points.
at::Tensor compute_varifocal_loss(const at::Tensor& logits, const GroundTruth& ground_truth,
                                  const Assignment& assignment) {
  const auto compute_background_loss = [](const at::Tensor& logit) {
    const at::Tensor score = logit.sigmoid();
    return score * score * at::softplus(logit);
  };
  const at::Tensor target_logits = gather_rows(
      logits.flatten(), assignment.flat_indices * logits.size(2) + ground_truth.labels.unsqueeze(1));
  const at::Tensor foreground_loss =
      assignment.target_scores * (at::softplus(target_logits) - target_logits * assignment.target_scores);
  return background_weight * (compute_background_loss(logits).sum() -
                              (compute_background_loss(target_logits) * assignment.is_positive).sum()) +
         foreground_loss.sum();
}

/// Returns, for `distance_logits` [B, K, 4, bins] at `anchor_points` [B, K, 3], the cross-entropy with the
/// two bins around the target distance, averaged over the four edges. The distance is clamped to 0 where the
/// anchor point is outside its box.
at::Tensor compute_distribution_focal_loss(const at::Tensor& distance_logits, const at::Tensor& anchor_points,
                                           const at::Tensor& coordinates) {
  const at::Tensor centers = anchor_points.permute({2, 0, 1}).slice(0, 0, 2);
  const at::Tensor distances =
      (at::cat({centers - get_top_left(coordinates), get_bottom_right(coordinates) - centers})
           .permute({1, 2, 0}) /
       anchor_points.slice(2, 2, 3))
          .clamp(0, distance_logits.size(3) - 1.01);
  const at::Tensor bin_weights =
      (1 - (distances.unsqueeze(3) - at::arange(distance_logits.size(3), distance_logits.options())).abs_())
          .clamp_min_(0);
  return (bin_weights * distance_logits.log_softmax(3)).sum({2, 3}) / -4;
}

}  // namespace

Loss compute_detection_loss(const HeadOutputs& outputs, const at::Tensor& boxes, Collectives& collectives) {
  const NoAutocastGuard no_autocast;
  // Padding rows index image 0, which an empty local batch lacks.
  const at::Tensor box_rows = outputs.class_logits.size(0) > 0 ? boxes : boxes.slice(0, 0, 0);
  GroundTruth ground_truth{box_rows.select(1, 0).to(at::kLong), box_rows.select(1, 1).to(at::kLong),
                           box_rows.slice(1, 2, 6).t().unsqueeze(2).to(outputs.anchor_points.scalar_type())};
  Assignment assignment = assign_targets(outputs, ground_truth);
  keep_positive_candidates(ground_truth, assignment,
                           outputs.class_logits.size(0) * outputs.class_logits.size(1));
  const at::Tensor normalizer = assignment.target_scores.sum();
  collectives.all_reduce_in_place(normalizer.view(1));
  normalizer.clamp_min_(1);

  const at::Tensor distance_logits =
      no_autocast(gather_rows(outputs.distance_logits.flatten(0, 1), assignment.flat_indices));
  const at::Tensor anchor_points = gather_rows(outputs.anchor_points, assignment.anchor_indices);
  const auto compute_weighted_mean = [&](const at::Tensor& losses) {
    return (losses * assignment.target_scores).sum() / normalizer;
  };
  const at::Tensor class_loss =
      compute_varifocal_loss(no_autocast(outputs.class_logits), ground_truth, assignment) / normalizer;
  const at::Tensor box_loss =
      box_weight *
      compute_weighted_mean(1 - compute_giou(decode_boxes(distance_logits, anchor_points).permute({2, 0, 1}),
                                             ground_truth.coordinates));
  const at::Tensor dfl_loss = dfl_weight * compute_weighted_mean(compute_distribution_focal_loss(
                                               distance_logits, anchor_points, ground_truth.coordinates));
  const at::Tensor loss = class_loss + box_loss + dfl_loss;
  return {loss, {{"loss", loss}, {"class_loss", class_loss}, {"box_loss", box_loss}, {"dfl_loss", dfl_loss}}};
}

}  // namespace headrace::detect
