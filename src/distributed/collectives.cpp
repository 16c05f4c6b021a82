#include "distributed/collectives.hpp"

#include "core/experimental.hpp"
#include "distributed/torch_pch.hpp"

namespace headrace {
namespace {

using torch::autograd::AutogradContext;
using torch::autograd::variable_list;

at::Tensor all_reduce_copy(Collectives& collectives, const at::Tensor& tensor) {
  at::Tensor copy = tensor.clone(at::MemoryFormat::Contiguous);
  collectives.all_reduce_in_place(copy);
  return copy;
}

struct AllReduceFunction : torch::autograd::Function<AllReduceFunction> {
  static at::Tensor forward(AutogradContext* context, const at::Tensor& tensor, Collectives* collectives) {
    SavedValue<Collectives*>::save(context, collectives);
    return all_reduce_copy(*collectives, tensor);
  }

  static variable_list backward(AutogradContext* context, const variable_list& gradients) {
    return {all_reduce_copy(*SavedValue<Collectives*>::load(context), gradients[0]), {}};
  }
};

}  // namespace

c10::intrusive_ptr<c10d::Work> Collectives::all_reduce_async(const at::Tensor& tensor) {
  std::vector tensors{tensor};
  return backend_->allreduce(tensors);
}

void Collectives::wait(c10d::Work& work) {
  const auto start = std::chrono::steady_clock::now();
  work.wait();
  wait_time_ += std::chrono::steady_clock::now() - start;
}

void Collectives::all_reduce_in_place(const at::Tensor& tensor) {
  if (is_single_process()) return;
  std::vector tensors{tensor};
  // NCCL enqueues a synchronous all-reduce on the current stream, and then returns no work to wait for.
  if (const auto work = backend_->allreduce(tensors, {.asyncOp = !is_experimental_cuda_enabled()}))
    wait(*work);
}

at::Tensor Collectives::all_reduce(const at::Tensor& tensor) {
  return is_single_process() ? tensor : AllReduceFunction::apply(tensor, this);
}

at::Tensor Collectives::all_gather(const at::Tensor& slice, int64_t axis, int64_t offset,
                                   int64_t global_size) {
  if (is_single_process()) return slice;
  // Each slice is zero-padded to `global_size`, so the all-reduce is exact and needs no exchange of sizes.
  const auto make_zeros = [&](int64_t length) {
    std::vector<int64_t> shape = slice.sizes().vec();
    shape[axis] = length;
    return slice.new_zeros(shape);
  };
  return all_reduce(
      at::cat({make_zeros(offset), slice, make_zeros(global_size - offset - slice.size(axis))}, axis));
}

}  // namespace headrace
