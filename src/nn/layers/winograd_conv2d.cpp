#include "nn/layers/winograd_conv2d.hpp"

#include <ATen/TensorSubclassLikeUtils.h>
#include <ATen/Version.h>

#include "distributed/torch_pch.hpp"
#include "nn/kernels/cpu/winograd.hpp"
#include "nn/kernels/tensor_utils.hpp"

namespace headrace {
namespace {

using torch::autograd::AutogradContext;
using torch::autograd::variable_list;
using enum WinogradTransform;

// With fewer channels or tiles, the transforms cost more than the products save.
constexpr int64_t min_channel_count = 64;
constexpr int64_t min_tile_count = 128;
constexpr int64_t min_prepared_channel_count = 32;
constexpr int64_t min_prepared_tile_count = 16;

int64_t count_tiles(const at::Tensor& images) {
  return images.size(0) * ((images.size(2) + 1) / 2) * ((images.size(3) + 1) / 2);
}

struct TileRange {
  int64_t first_tile;
  int64_t tile_count;
};

/// Splits the tiles of `images` into ranges whose transforms stay in the cache.
std::vector<TileRange> split_tiles(const at::Tensor& images) {
  const int64_t tile_count = count_tiles(images);
  const int64_t range_count =
      std::max<int64_t>(tile_count / (min_tile_count * std::max(at::get_num_threads(), 2)), 1);
  std::vector<TileRange> ranges;
  for (int64_t index = 0; index < range_count; ++index) {
    const int64_t first_tile = tile_count * index / range_count;
    ranges.push_back({first_tile, tile_count * (index + 1) / range_count - first_tile});
  }
  return ranges;
}

/// Transforms between channels-last `images` and `planes`, which it returns.
at::Tensor transform_tiles(WinogradTransform transform, const at::Tensor& images, int64_t first_tile,
                           at::Tensor planes, bool flips_filters = false,
                           const WinogradEpilogue& epilogue = {}) {
  apply_winograd_transform(transform,
                           {images.data_ptr<float>(), static_cast<int>(images.size(2)),
                            static_cast<int>(images.size(3)), static_cast<int>(images.size(1)), first_tile,
                            planes.size(1), planes.data_ptr<float>(), flips_filters, epilogue});
  return planes;
}

at::Tensor compute_planes(WinogradTransform transform, const at::Tensor& images, TileRange range,
                          bool flips_filters = false) {
  return transform_tiles(transform, images, range.first_tile,
                         images.new_empty({winograd_plane_count, range.tile_count, images.size(1)}),
                         flips_filters);
}

/// `filter_planes` is [16, input channels, output channels].
at::Tensor convolve_tiles(const at::Tensor& images, const at::Tensor& filter_planes, bool flips_filters,
                          const WinogradEpilogue& epilogue = {}) {
  at::Tensor result = at::empty({images.size(0), filter_planes.size(2), images.size(2), images.size(3)},
                                images.options(), at::MemoryFormat::ChannelsLast);
  for (const TileRange range : split_tiles(images)) {
    transform_tiles(output, result, range.first_tile,
                    at::bmm(compute_planes(input, images, range, flips_filters), filter_planes),
                    flips_filters, epilogue);
  }
  return result;
}

at::Tensor compute_weight_gradient(const at::Tensor& images, const at::Tensor& gradient,
                                   const at::Tensor& weight) {
  at::Tensor planes = weight.new_empty({winograd_plane_count, weight.size(0), weight.size(1)});
  for (const TileRange range : split_tiles(images)) {
    planes.baddbmm_(compute_planes(output_gradient, gradient, range).transpose(1, 2),
                    compute_planes(input, images, range), /*beta=*/range.first_tile == 0 ? 0 : 1);
  }
  at::Tensor weight_gradient = allocate_channels_last_like(weight);
  transform_tiles(filter_gradient, weight_gradient, 0, planes);
  return weight_gradient;
}

struct WinogradFunction : torch::autograd::Function<WinogradFunction> {
  static at::Tensor forward(AutogradContext* context, const at::Tensor& images, const at::Tensor& weight) {
    const at::Tensor filter_planes = compute_planes(filter, weight, {0, weight.size(0)});
    context->save_for_backward({images, weight, filter_planes});
    return convolve_tiles(images, filter_planes.transpose(1, 2), /*flips_filters=*/false);
  }

  static variable_list backward(AutogradContext* context, const variable_list& gradients) {
    const variable_list saved_tensors = context->get_saved_variables();
    const at::Tensor gradient = make_channels_last(gradients[0]);
    // With create_graph=True, the gradients must be differentiable.
    if (at::GradMode::is_enabled()) {
      const auto [input_gradient, weight_gradient, unused] = at::convolution_backward(
          gradient, saved_tensors[0], saved_tensors[1], std::nullopt, {1, 1}, {1, 1}, {1, 1},
          /*transposed=*/false, {0, 0}, /*groups=*/1, {true, true, false});
      return {input_gradient, weight_gradient};
    }
    const c10::impl::ExcludeDispatchKeyGuard no_autocast(c10::autocast_dispatch_keyset);
    return {context->needs_input_grad(0) ? convolve_tiles(gradient, saved_tensors[2], /*flips_filters=*/true)
                                         : at::Tensor(),
            context->needs_input_grad(1)
                ? compute_weight_gradient(saved_tensors[0], gradient, saved_tensors[1])
                : at::Tensor()};
  }
};

}  // namespace

bool can_use_winograd(const Conv2dOptions& options, const at::Tensor& input, bool has_prepared_filters) {
  // With AVX-512, oneDNN's convolutions may use twice the vector width of the BLAS library's products.
  static const bool is_faster_on_this_cpu = at::get_cpu_capability() == "AVX2";
  const auto is_supported_count = [&](int64_t channel_count) {
    return channel_count >= (has_prepared_filters ? min_prepared_channel_count : min_channel_count) &&
           channel_count % winograd_channel_multiple == 0;
  };
  return is_faster_on_this_cpu && input.is_cpu() && input.scalar_type() == at::kFloat &&
         get_compute_dtype(input) == at::kFloat && !at::isTensorSubclassLike(input) &&
         options.kernel_size == 3 && options.stride == 1 && options.padding == 1 && options.dilation == 1 &&
         options.groups == 1 && is_supported_count(options.in_channels) &&
         is_supported_count(options.out_channels) && input.dim() == 4 &&
         input.size(1) == options.in_channels && std::min(input.size(2), input.size(3)) >= 4 &&
         count_tiles(input) >= (has_prepared_filters ? min_prepared_tile_count : min_tile_count);
}

at::Tensor convolve_winograd(const at::Tensor& input, const at::Tensor& weight) {
  return WinogradFunction::apply(make_channels_last(input), make_channels_last(weight));
}

at::Tensor prepare_winograd_filters(const at::Tensor& weight) {
  return compute_planes(filter, make_channels_last(weight), {0, weight.size(0)}).transpose(1, 2).contiguous();
}

at::Tensor convolve_prepared_winograd(const at::Tensor& input, const at::Tensor& filters,
                                      const at::Tensor& bias, const at::Tensor& residual, bool has_relu) {
  const at::Tensor dense_bias = bias.defined() ? bias.contiguous() : filters.new_zeros({filters.size(2)});
  const at::Tensor dense_residual = residual.defined() ? make_channels_last(residual) : residual;
  TORCH_CHECK(!residual.defined() || (residual.sizes() == at::IntArrayRef{input.size(0), filters.size(2),
                                                                          input.size(2), input.size(3)}),
              "the residual has the shape ", residual.sizes(), ", which differs from the output's");
  return convolve_tiles(make_channels_last(input), filters, /*flips_filters=*/false,
                        {dense_bias.data_ptr<float>(),
                         residual.defined() ? dense_residual.data_ptr<float>() : nullptr, has_relu});
}

}  // namespace headrace
